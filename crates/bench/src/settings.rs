//! The command line, and the paths that `scripts/bench` passes in the environment.

use std::env;
use std::num::NonZeroUsize;

use crate::Result;
use crate::cases::{self, Case};

pub struct Settings {
    pub cases: Vec<Case>,
    pub rounds: Option<NonZeroUsize>,
    pub scratch: String,
    pub ringfence: String,
    pub codex: String,
    pub claude: String,
    pub node: String,
    pub srt: String,
    pub sandlock: String,
    pub nono: String,
    pub sysroot: String,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let mut cases = Vec::new();
        let mut rounds = None;
        let mut args = env::args().skip(1);
        while let Some(arg) = args.next() {
            if arg == "--rounds" {
                let count = args.next().and_then(|count| count.parse().ok());
                rounds = Some(count.ok_or("--rounds takes a positive number")?);
            } else {
                cases.push(case(&arg)?);
            }
        }
        Ok(Self {
            cases: if cases.is_empty() {
                cases::ALL.to_vec()
            } else {
                cases
            },
            rounds,
            scratch: path("BENCH_SCRATCH")?,
            ringfence: path("BENCH_RINGFENCE")?,
            codex: path("BENCH_CODEX")?,
            claude: path("BENCH_CLAUDE")?,
            node: path("BENCH_NODE")?,
            srt: path("BENCH_SRT")?,
            sandlock: path("BENCH_SANDLOCK")?,
            nono: path("BENCH_NONO")?,
            sysroot: path("BENCH_SYSROOT")?,
        })
    }
}

fn case(wanted: &str) -> Result<Case> {
    cases::ALL
        .into_iter()
        .find(|(name, _)| *name == wanted)
        .ok_or_else(|| {
            let names = cases::ALL.map(|(name, _)| name).join("|");
            format!("unexpected `{wanted}`\nusage: scripts/bench [--rounds N] [{names}]...").into()
        })
}

fn path(variable: &str) -> Result<String> {
    let path =
        env::var(variable).map_err(|error| format!("{variable}: {error}; use scripts/bench"))?;
    std::fs::metadata(&path).map_err(|error| format!("{variable}={path}: {error}"))?;
    Ok(path)
}
