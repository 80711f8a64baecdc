# Reviews each pull request, those from forks too. Copy it to .github/workflows/.
name: review

# This trigger has secrets, so nothing of the pull request may be checked out or run outside `ringfence review`.
on: pull_request_target

permissions:
  contents: read

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # It holds OPENAI_API_KEY. Give it required reviewers, or anyone can spend your credit.
    environment: review
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
      HEAD: ${{ github.event.pull_request.head.sha }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Fetch the change, without checking it out
        env:
          GH_TOKEN: ${{ github.token }}
        run: git -c 'credential.helper=!gh auth git-credential' fetch --no-tags --no-recurse-submodules origin "$HEAD"

      - name: Install Ringfence and Codex
        working-directory: ${{ runner.temp }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --git https://example.com/ringfence.git --rev COMMIT ringfence-cli
          npm install --global --ignore-scripts @openai/codex@0.177.3

      - name: Sign in
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: printenv OPENAI_API_KEY | codex login --with-api-key

      - name: Review
        run: |
          ringfence review --base "$BASE" "$HEAD" --harness codex --format sarif > "$RUNNER_TEMP/review.sarif"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: review
          path: ${{ runner.temp }}/review.sarif
