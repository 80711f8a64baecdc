//! How soon a task whose set-up is cached reaches its agent, in a large repository.

use std::fs;
use std::process::Output;

use crate::fixture::{Fixture, count_files, write};
use crate::measure::{Contender, Work, expect_count, paired};
use crate::{Result, report};

const FILES: usize = 50_000;
const INSTALLED: usize = 2_000;
/// Prints the seconds from its own start to the time that the command's output names after `at`.
const UNTIL: &str = r#"set -eo pipefail; start=$EPOCHREALTIME; said=$("$@" 2>&1); echo "$said" >&2
    end=${said##*| at }; echo "$(( ${end:0:10}${end:11:6} - ${start/./} ))e-6""#;

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("large")?;
    for file in 0..FILES {
        let path = format!("package{}/module{}/file{file}.txt", file / 1000, file / 50);
        write(dir.join(path), format!("line of file {file}\n").repeat(40))?;
    }
    fixture.run(
        &dir,
        &[
            "sh",
            "-ec",
            "git add -A; git -c gc.auto=0 commit -qm all; git repack -adq",
        ],
    )?;
    let task = format!(
        "setup.commands = ['for n in $(seq {}); do mkdir -p installed/$n; seq 10000 | split -l 200 - installed/$n/; done']
        agent.command = 'echo at $EPOCHREALTIME; echo files $(find package* installed -type f | wc -l)'",
        INSTALLED / 50
    );
    write(dir.join(".ringfence/task.toml"), task)?;
    let ringfence = fixture.settings.ringfence.as_str();
    let with = |flags: &'static [&'static str]| {
        [&["bash", "-c", UNTIL, "bash", ringfence, "task"], flags].concat()
    };
    let (usual, gated) = (with(&[]), with(&["--without", "namespaces"]));
    fixture.run(&dir, &usual)?;
    fixture.run(&dir, &gated)?;

    let cloned = |_: &Output| {
        fs::remove_dir_all(dir.join("../copy/.git"))?;
        expect_count("files", count_files(&dir.join("../copy"))?, FILES)?;
        fs::remove_dir_all(dir.join("../copy"))?;
        fixture.sync()
    };
    let prepared = |output: &Output| {
        let said = String::from_utf8_lossy(&output.stderr);
        let signs = [
            "set-up is cached".to_owned(),
            format!("files {}\n", FILES + INSTALLED),
        ];
        expect_count(
            "signs of a cached set-up",
            signs.iter().filter(|sign| said.contains(*sign)).count(),
            2,
        )?;
        fixture.sync()
    };
    let clone = Work {
        dir: &dir,
        argv: &["git", "clone", "--quiet", ".", "../copy"],
        finish: &cloned,
    };
    let [usual, gated] = [&usual, &gated].map(|argv| Work {
        dir: &dir,
        argv,
        finish: &prepared,
    });
    let bare = Contender::new("`git clone`", vec![], &clone);
    let default = Contender::new("ringfence", vec![], &usual)
        .self_timed()
        .against(&bare, 1.0);
    let no_namespaces = Contender::new("ringfence `--without namespaces`", vec![], &gated)
        .self_timed()
        .against(&bare, None)
        .once_in(4);
    report::table(&paired(fixture, 8, &[&bare, &default, &no_namespaces])?);
    Ok(())
}
