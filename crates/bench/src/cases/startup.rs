//! The time that `true` takes.

use std::path::Path;

use super::{check_env_is_denied, ringfence, without_gate, without_namespaces};
use crate::fixture::{Fixture, tree};
use crate::measure::{Contender, Work, paired};
use crate::sandboxes::Sandbox::{
    self, Bubblewrap, Codex, Nono, NonoAlone, Sandlock, SandlockAlone, Srt,
};
use crate::{Result, report};

const ROUNDS: usize = 50;
const OF_BUBBLEWRAP: f64 = 0.5;

const GLOBS: [&str; 15] = [
    "**/.env",
    "**/.env.*",
    "**/*.pem",
    "**/*.key",
    "**/*.p12",
    "**/*.pfx",
    "**/*.keystore",
    "**/*.tfstate",
    "**/*.tfvars",
    "**/id_rsa*",
    "**/id_ed25519*",
    "**/.netrc",
    "**/.pypirc",
    "**/credentials.json",
    "**/secrets/**",
];

pub fn against_peers(fixture: &Fixture) -> Result {
    let dir = fixture.repository("empty")?;
    let work = run_true(&dir);
    let bubblewrap = peer(fixture, Bubblewrap, &work)?;
    let other = |sandbox| Result::Ok(peer(fixture, sandbox, &work)?.against(&bubblewrap, None));
    let (codex, srt) = (other(Codex)?, other(Srt)?.once_in(10));
    let others = [Sandlock, SandlockAlone, Nono, NonoAlone]
        .into_iter()
        .map(other)
        .collect::<Result<Vec<_>>>()?;
    let bare = Contender::new("unconfined", vec![], &work).against(&bubblewrap, None);
    let default = peer(fixture, Sandbox::Ringfence, &work)?
        .against(&bubblewrap, OF_BUBBLEWRAP)
        .against(&codex, 0.1);
    let no_gate = without_gate(fixture, &work).against(&bubblewrap, None);
    let no_namespaces = without_namespaces(fixture, &work).against(&bubblewrap, None);
    let mut all = vec![&bare, &bubblewrap, &codex, &srt];
    all.extend(others.iter().chain([&default, &no_gate, &no_namespaces]));
    report::table(&paired(fixture, ROUNDS, &all)?);
    Ok(())
}

pub fn in_large_repository(fixture: &Fixture) -> Result {
    let (empty_dir, large_dir) = (fixture.repository("empty")?, fixture.repository("large")?);
    let globs: Vec<&str> = GLOBS
        .into_iter()
        .flat_map(|glob| ["--deny", glob])
        .collect();
    let snapshot = [&globs[..], &["--deny-snapshot"]].concat();
    check_env_is_denied(fixture, &large_dir, &globs)?;
    check_env_is_denied(fixture, &large_dir, &snapshot)?;
    tree(&large_dir, 300_000, "")?;

    let (in_empty, in_large) = (run_true(&empty_dir), run_true(&large_dir));
    let bubblewrap = peer(fixture, Bubblewrap, &in_large)?;
    let plain =
        ringfence(fixture, "empty, no globs", &[], &in_empty).against(&bubblewrap, OF_BUBBLEWRAP);
    let empty = ringfence(fixture, "empty, 15 globs", &globs, &in_empty)
        .against(&bubblewrap, OF_BUBBLEWRAP);
    let large = ringfence(fixture, "300,000 files, 15 globs", &globs, &in_large)
        .against(&empty, 1.1)
        .against(&bubblewrap, OF_BUBBLEWRAP);
    let snapshot = ringfence(
        fixture,
        "300,000 files, 15 globs, `--deny-snapshot`",
        &snapshot,
        &in_large,
    )
    .against(&empty, None)
    .once_in(10);
    report::table(&paired(
        fixture,
        ROUNDS,
        &[&bubblewrap, &plain, &empty, &large, &snapshot],
    )?);
    Ok(())
}

pub fn run_true(dir: &Path) -> Work<'_> {
    Work {
        dir,
        argv: &["true"],
        finish: &|_| Ok(()),
    }
}

fn peer<'a>(fixture: &Fixture, sandbox: Sandbox, work: &'a Work) -> Result<Contender<'a>> {
    Ok(Contender::new(
        sandbox.name(),
        sandbox.wrapper(fixture, work.dir)?,
        work,
    ))
}
