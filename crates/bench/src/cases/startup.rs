//! The time that `true` takes.

use std::fs;
use std::path::Path;

use super::{check_env_is_denied, ringfence, without_gate, without_namespaces};
use crate::fixture::{Fixture, tree, words};
use crate::measure::{Contender, Work, paired};
use crate::{Result, report};

const ROUNDS: usize = 50;
const OF_BUBBLEWRAP: f64 = 0.8;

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
    let work = nothing(&dir);
    let bubblewrap = peer(fixture, "bubblewrap", bubblewrap(&dir), &work)?;
    let codex = words(&[&fixture.settings.codex, "sandbox", "-P", ":workspace", "--"]);
    let codex = peer(fixture, "codex sandbox", codex, &work)?.against(&bubblewrap, None);
    let srt = peer(fixture, "srt", srt(fixture, &[])?, &work)?.against(&bubblewrap, None).once_in(10);
    let bare = Contender::new("unconfined", vec![], &work).against(&bubblewrap, None);
    let default =
        ringfence(fixture, "ringfence", &[], &work).against(&bubblewrap, OF_BUBBLEWRAP).against(&codex, 0.1);
    let no_gate = without_gate(fixture, &work).against(&bubblewrap, None);
    let no_namespaces = without_namespaces(fixture, &work).against(&bubblewrap, None);
    let all = [&bare, &bubblewrap, &codex, &srt, &default, &no_gate, &no_namespaces];
    report::table(&paired(fixture, ROUNDS, &all)?);
    Ok(())
}

pub fn in_large_repository(fixture: &Fixture) -> Result {
    let (empty_dir, large_dir) = (fixture.repository("empty")?, fixture.repository("large")?);
    let globs: Vec<&str> = GLOBS.into_iter().flat_map(|glob| ["--deny", glob]).collect();
    let snapshot = [&globs[..], &["--deny-snapshot"]].concat();
    check_env_is_denied(fixture, &large_dir, &globs)?;
    check_env_is_denied(fixture, &large_dir, &snapshot)?;
    tree(&large_dir, 300_000, "")?;

    let (in_empty, in_large) = (nothing(&empty_dir), nothing(&large_dir));
    let bubblewrap = peer(fixture, "bubblewrap", bubblewrap(&large_dir), &in_large)?;
    let plain = ringfence(fixture, "empty, no globs", &[], &in_empty).against(&bubblewrap, OF_BUBBLEWRAP);
    let empty = ringfence(fixture, "empty, 15 globs", &globs, &in_empty).against(&bubblewrap, OF_BUBBLEWRAP);
    let large = ringfence(fixture, "300,000 files, 15 globs", &globs, &in_large)
        .against(&empty, 1.1)
        .against(&bubblewrap, OF_BUBBLEWRAP);
    let snapshot = ringfence(fixture, "300,000 files, 15 globs, `--deny-snapshot`", &snapshot, &in_large)
        .against(&empty, None)
        .once_in(10);
    report::table(&paired(fixture, ROUNDS, &[&bubblewrap, &plain, &empty, &large, &snapshot])?);
    Ok(())
}

pub fn nothing(dir: &Path) -> Work<'_> {
    Work { dir, argv: &["true"], finish: &|_| Ok(()) }
}

/// `true` leaves no trace, so first see that the peer does run the command it is given.
fn peer<'a>(fixture: &Fixture, name: &'a str, wrapper: Vec<String>, work: &'a Work) -> Result<Contender<'a>> {
    let touch = [wrapper.clone(), words(&["touch", "proof"])].concat();
    fixture.run(work.dir, &touch).map_err(|error| format!("{name}: {error}"))?;
    fs::remove_file(work.dir.join("proof")).map_err(|_| format!("{name} did not run its command"))?;
    Ok(Contender::new(name, wrapper, work))
}

fn bubblewrap(dir: &Path) -> Vec<String> {
    let fixed = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";
    let (dir, git) = (dir.display().to_string(), dir.join(".git").display().to_string());
    fixed.split(' ').chain(["--bind", &dir, &dir, "--ro-bind", &git, &git]).map(String::from).collect()
}

pub fn srt(fixture: &Fixture, hosts: &[&str]) -> Result<Vec<String>> {
    let file = fixture.home.join("srt.json");
    let files = r#""filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}"#;
    fs::write(
        &file,
        format!(r#"{{"network": {{"allowedDomains": {hosts:?}, "deniedDomains": []}}, {files}}}"#),
    )?;
    // srt leaves sockets behind in its temporary directory.
    let tmpdir = format!("TMPDIR={}", fixture.settings.scratch);
    let (node, srt) = (&fixture.settings.node, &fixture.settings.srt);
    Ok(words(&["env", &tmpdir, node, srt, "-s", &file.display().to_string(), "--"]))
}
