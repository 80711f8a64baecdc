//! Refuses a platform that has no back end, with a reason in place of a thousand compiler errors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !matches!(
        std::env::var("CARGO_CFG_TARGET_OS").as_deref(),
        Ok("linux" | "macos")
    ) {
        println!(
            "cargo::error=Ringfence runs only on Linux and macOS. On Windows, install and run it inside WSL2."
        );
    }
}
