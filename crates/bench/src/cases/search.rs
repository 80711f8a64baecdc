//! A ripgrep search, which does little but open and read files.

use std::process::Output;

use super::{ORDINARY_WORK, check_env_is_denied, ringfence, without_namespaces};
use crate::fixture::{Fixture, tree};
use crate::measure::{Contender, Work, expect_count, paired};
use crate::{Result, report};

const FILES: usize = 100_000;
const MATCHES: usize = 100;

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("sources")?;
    let (glob, snapshot) = (
        ["--deny", "**/.env"],
        ["--deny", "**/.env", "--deny-snapshot"],
    );
    check_env_is_denied(fixture, &dir, &glob)?;
    check_env_is_denied(fixture, &dir, &snapshot)?;
    let text = "let total = items.iter().map(price).sum();\n".repeat(190);
    tree(&dir.join("vendor"), FILES - MATCHES, &text)?;
    tree(&dir.join("src"), MATCHES, &(text + "fn find_needle() {}\n"))?;

    let finish = |output: &Output| {
        expect_count(
            "matches",
            String::from_utf8_lossy(&output.stdout).lines().count(),
            MATCHES,
        )
    };
    let work = Work {
        dir: &dir,
        argv: &["rg", r"fn \w+_needle", "."],
        finish: &finish,
    };
    let bare = Contender::new("unconfined", vec![], &work);
    let default = ringfence(fixture, "ringfence", &[], &work).against(&bare, ORDINARY_WORK);
    let no_namespaces = without_namespaces(fixture, &work)
        .against(&bare, None)
        .once_in(5);
    let gated = ringfence(fixture, "one deny glob (gated reads)", &glob, &work)
        .against(&bare, None)
        .once_in(5);
    let snapshot = ringfence(
        fixture,
        "one deny glob, `--deny-snapshot`",
        &snapshot,
        &work,
    )
    .against(&bare, None);
    report::table(&paired(
        fixture,
        10,
        &[&bare, &default, &no_namespaces, &gated, &snapshot],
    )?);
    Ok(())
}
