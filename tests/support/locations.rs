//! Where the binary, the source tree and the installed tools are. `scripts/test` passes these
//! paths in the environment, because it moves everything where an ordinary user can reach it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Ran;

pub fn binary() -> PathBuf {
    match env::var_os("RINGFENCE_BINARY") {
        Some(path) => path.into(),
        None => env!("CARGO_BIN_EXE_ringfence").into(),
    }
}

pub fn source_tree() -> PathBuf {
    match env::var_os("RINGFENCE_SOURCE") {
        Some(path) => path.into(),
        None => Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."),
    }
}

pub fn programs() -> PathBuf {
    source_tree().join("tests/support/programs")
}

/// The pinned copy of `codex`, `claude` or `mcp_sdk` that `scripts/test` installs.
pub fn installed(tool: &str) -> String {
    let variable = format!("RINGFENCE_{}", tool.to_uppercase());
    env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set; use scripts/test"))
}

/// A shell assignment that puts a Rust toolchain on `PATH`.
pub fn rust_toolchain() -> String {
    let sysroot = env::var("RINGFENCE_SYSROOT").unwrap_or_else(|_| {
        let printed = Ran::of(Command::new("rustc").args(["--print", "sysroot"])).ok();
        printed.stdout.trim().to_owned()
    });
    format!("PATH={sysroot}/bin:$PATH")
}
