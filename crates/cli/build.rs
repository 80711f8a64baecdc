//! Links the binary statically where the host has a static C library: loading shared libraries is
//! a large part of a short launch.
//!
//! `-C target-feature=+crt-static` would do, but only from a config file that `cargo install --git`
//! ignores, and it fails outright on hosts without `libc.a`.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

/// Stand-ins that the linker finds first, and that name the static libraries instead.
const LIBRARIES: [(&str, &str); 7] = [
    ("libc.so", "GROUP(libc.a libgcc.a libgcc_eh.a)"),
    ("libgcc_s.so", "INPUT(libgcc_eh.a)"),
    ("libdl.so", "INPUT(libdl.a)"),
    ("libm.so", "INPUT(libm.a)"),
    ("libpthread.so", "INPUT(libpthread.a)"),
    ("librt.so", "INPUT(librt.a)"),
    ("libutil.so", "INPUT(libutil.a)"),
];

/// The C compiler that links the target, if it is one whose libraries can be asked for.
fn linker(target: &str) -> Option<String> {
    let is_native = env::var("HOST").is_ok_and(|host| host == target);
    let cross = || {
        env::var("RUSTC_LINKER")
            .ok()
            .filter(|linker| linker.ends_with("-linux-gnu-gcc"))
    };
    if is_native {
        Some("cc".to_owned())
    } else {
        cross()
    }
}

fn exists(linker: &str, file: &str) -> bool {
    let output = Command::new(linker)
        .arg(format!("-print-file-name={file}"))
        .output();
    output
        .is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let target = variable("TARGET");
    let has_libraries = |linker: String| {
        ["libc.a", "libgcc_eh.a", "rcrt1.o"]
            .iter()
            .all(|file| exists(&linker, file))
    };
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if target.ends_with("-linux-gnu") && !is_static && linker(&target).is_some_and(has_libraries) {
        let dir = variable("OUT_DIR");
        LIBRARIES
            .iter()
            .try_for_each(|(name, script)| fs::write(Path::new(&dir).join(name), script))?;
        println!("cargo::rustc-link-arg-bins=-L{dir}");
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    Ok(())
}
