//! Links the binary statically on Linux with glibc. Loading the shared C libraries adds about
//! 0.3 ms to each start of a program, and a whole launch takes only a few milliseconds.
//! docs/dev/testing.md has the measurement.
//!
//! The usual way, `-C target-feature=+crt-static`, cannot be set from a manifest or a build script.
//! It needs `.cargo/config.toml`, and `cargo install` reads a project's copy of that file only with
//! `--path`. So this script makes the linker resolve the standard library's `-lc` and the like to
//! the static archives.
//!
//! If the archives are missing, the build fails and names `RINGFENCE_LINK=dynamic`. A warning would
//! not be seen: Cargo hides those of a package from git or a registry, and pip hides all.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

/// Each is a linker script under the name of a shared library, and names the static archives that
/// replace it. Their directory comes before the system's on the linker's search path.
const LINKER_SCRIPTS: [(&str, &str); 7] = [
    ("libc.so", "GROUP(libc.a libgcc.a libgcc_eh.a)"),
    ("libgcc_s.so", "INPUT(libgcc_eh.a)"),
    ("libdl.so", "INPUT(libdl.a)"),
    ("libm.so", "INPUT(libm.a)"),
    ("libpthread.so", "INPUT(libpthread.a)"),
    ("librt.so", "INPUT(librt.a)"),
    ("libutil.so", "INPUT(libutil.a)"),
];

/// What a static, position-independent executable needs from the C toolchain.
const REQUIRED_FILES: [&str; 3] = ["libc.a", "libgcc_eh.a", "rcrt1.o"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=RINGFENCE_LINK");
    match variable("RINGFENCE_LINK").as_str() {
        "" | "static" => link_statically(),
        "dynamic" => Ok(()),
        other => {
            println!("cargo::error=RINGFENCE_LINK must be `static` or `dynamic`, not {other:?}.");
            Ok(())
        }
    }
}

fn link_statically() -> io::Result<()> {
    let is_glibc = variable("TARGET").ends_with("-linux-gnu");
    let is_already_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if !is_glibc || is_already_static {
        return Ok(());
    }

    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned());
    for file in REQUIRED_FILES {
        if !linker_finds(&linker, file) {
            println!(
                "cargo::error=Ringfence is linked statically, but `{linker}` cannot find {file}. \
                 Install the static C library (libc6-dev on Debian, glibc-static on Fedora), or \
                 set RINGFENCE_LINK=dynamic for a binary that starts a little more slowly."
            );
            return Ok(());
        }
    }

    let dir = variable("OUT_DIR");
    for (name, script) in LINKER_SCRIPTS {
        fs::write(Path::new(&dir).join(name), script)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{dir}");
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}

/// A C compiler prints the absolute path of a file that it finds, and otherwise the bare name.
fn linker_finds(linker: &str, file: &str) -> bool {
    let Ok(output) = Command::new(linker)
        .arg(format!("-print-file-name={file}"))
        .output()
    else {
        return false;
    };
    Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute()
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
