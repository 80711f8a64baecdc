# shellcheck shell=bash disable=SC2034

# The pinned programs that tests and benchmarks run beside Ringfence.
codex_version=0.177.3
claude_version=2.1.358
srt_version=0.0.84
mcp_sdk_version=2.4.1

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
peers=$target/peers

# Each argument is an npm package with its version.
install_peers() {
    local package
    for package in "$@"; do
        npm ls --prefix "$peers" "$package" &>/dev/null ||
            npm install --prefix "$peers" --save-exact --ignore-scripts --no-audit --no-fund "$package"
    done
}

codex_binary() {
    realpath -e "$peers"/node_modules/@openai/codex-linux-*/vendor/*/bin/codex
}

claude_binary() {
    realpath -e "$peers"/node_modules/@anthropic-ai/claude-code-linux-*/claude
}
