//! What is measured, and the targets.

mod broker;
mod build;
mod memory;
mod network;
mod replay;
mod review;
mod search;
mod startup;
mod suite;
mod task;
mod unpack;

use std::path::Path;

use crate::fixture::{Fixture, words};
use crate::measure::{Contender, Work, paired};
use crate::{Result, report};

pub type Case = (&'static str, fn(&Fixture) -> Result);

pub const ALL: [Case; 12] = [
    ("startup", startup::against_peers),
    ("replay", replay::run),
    ("memory", memory::run),
    ("large-repository", startup::in_large_repository),
    ("build", build::run),
    ("tests", suite::run),
    ("search", search::run),
    ("unpack", unpack::run),
    ("network", network::run),
    ("broker", broker::run),
    ("review", review::run),
    ("task", task::run),
];

/// Ordinary work under the default profile, as a multiple of the same work unconfined.
const ORDINARY_WORK: f64 = 1.05;

fn against_unconfined(fixture: &Fixture, work: &Work) -> Result {
    let bare = Contender::new("unconfined", vec![], work);
    let default = ringfence(fixture, "ringfence", &[], work).against(&bare, ORDINARY_WORK);
    let no_namespaces = without_namespaces(fixture, work).against(&bare, None);
    report::table(&paired(fixture, 6, &[&bare, &default, &no_namespaces])?);
    Ok(())
}

fn ringfence<'a>(
    fixture: &Fixture,
    name: &'a str,
    flags: &[&str],
    work: &'a Work,
) -> Contender<'a> {
    Contender::new(name, fixture.ringfence(flags), work)
}

fn without_gate<'a>(fixture: &Fixture, work: &'a Work) -> Contender<'a> {
    ringfence(
        fixture,
        "ringfence `--without gate`",
        &["--without", "gate"],
        work,
    )
}

fn without_namespaces<'a>(fixture: &Fixture, work: &'a Work) -> Contender<'a> {
    ringfence(
        fixture,
        "ringfence `--without namespaces`",
        &["--without", "namespaces"],
        work,
    )
}

/// A glob that matched nothing would be cheap for the wrong reason.
fn check_env_is_denied(fixture: &Fixture, dir: &Path, flags: &[&str]) -> Result {
    crate::fixture::write(dir.join("service/.env"), "canary")?;
    let reads = |flags| -> Result<bool> {
        let argv = [fixture.ringfence(flags), words(&["cat", "service/.env"])].concat();
        Ok(fixture.command(dir, &argv)?.output()?.stdout == b"canary")
    };
    if reads(&[])? && !reads(flags)? {
        return Ok(());
    }
    Err(format!(
        "service/.env should be readable by default, and not with {}",
        flags.join(" ")
    )
    .into())
}
