//! Ringfence's benchmark. Start it with `scripts/bench`, which supplies the peers, a scratch directory and
//! a network namespace. Tables go to stdout as Markdown, progress to stderr.

mod cases;
mod fixture;
mod mcp;
mod measure;
mod report;
mod sandboxes;
mod settings;
mod web;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::time::Instant;

use fixture::Fixture;
use settings::Settings;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result {
    let settings = Settings::read()?;
    println!(
        "Linux {}, {} CPUs, run as {}.",
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        std::thread::available_parallelism()?,
        if fs::metadata("/proc/self")?.uid() == 0 {
            "root"
        } else {
            "an ordinary user"
        },
    );
    for (name, case) in &settings.cases {
        let started = Instant::now();
        println!("\n### {name}\n");
        let fixture = Fixture::new(&settings, name)?;
        case(&fixture).map_err(|error| format!("{name}: {error}"))?;
        eprintln!("{name} took {:.0?}", started.elapsed());
    }
    Ok(())
}
