//! Unpacking small files into the workspace, where every creation passes the gate.

use std::fs;

use super::{ORDINARY_WORK, ringfence, without_gate, without_namespaces};
use crate::fixture::{Fixture, count_files, tree};
use crate::measure::{Contender, Work, expect_count, paired};
use crate::{Result, report};

const FILES: usize = 10_000;
const ONE: &str = "tar --no-same-owner -xf ../files.tar -C out/a";
const OTHER: &str = "tar --no-same-owner -xf ../files.tar -C out/b";

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("unpacked")?;
    tree(
        &dir.join("../files"),
        FILES,
        &"a line of a small file\n".repeat(20),
    )?;
    fixture.run(&dir, &["tar", "-cf", "../files.tar", "-C", "../files", "."])?;

    let prepare = || -> Result {
        fs::create_dir_all(dir.join("out/a"))?;
        fs::create_dir_all(dir.join("out/b"))?;
        fixture.sync()
    };
    let finish = |archives| {
        expect_count("files", count_files(&dir.join("out"))?, archives * FILES)?;
        fs::remove_dir_all(dir.join("out"))?;
        prepare()
    };
    prepare()?;
    let one = Work {
        dir: &dir,
        argv: &ONE.split(' ').collect::<Vec<_>>(),
        finish: &|_| finish(1),
    };
    let both = format!("{ONE} & {OTHER} && wait $!");
    let two = Work {
        dir: &dir,
        argv: &["sh", "-c", &both],
        finish: &|_| finish(2),
    };

    let bare = Contender::new("unconfined", vec![], &one);
    let default = ringfence(fixture, "ringfence", &[], &one).against(&bare, 1.2);
    let no_gate = without_gate(fixture, &one).against(&bare, ORDINARY_WORK);
    let no_namespaces = without_namespaces(fixture, &one).against(&bare, None);
    let two_bare = Contender::new("two at once, unconfined", vec![], &two);
    let two_default =
        ringfence(fixture, "two at once, in one sandbox", &[], &two).against(&two_bare, None);
    let all = [
        &bare,
        &default,
        &no_gate,
        &no_namespaces,
        &two_bare,
        &two_default,
    ];
    report::table(&paired(fixture, 12, &all)?);
    Ok(())
}
