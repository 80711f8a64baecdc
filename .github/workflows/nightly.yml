name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    # The kernels for QEMU and CPython's tests are Debian 12's packages. The tests make namespaces and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The checkout belongs to the runner's user, and the container runs as root.
      - run: git config --global --add safe.directory '*'
      # The tests need user namespaces, which this throwaway machine refuses by default.
      - run: echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: rustup component add clippy && rustup target add aarch64-apple-darwin
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - run: GOBIN=/usr/local/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - run: scripts/full
        env:
          CARGO_INCREMENTAL: 0
