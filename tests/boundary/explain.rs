//! `explain` says what the kernel then does.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

const DIRS: [&str; 8] = [
    ".",
    "a",
    "a/b",
    ".claude",
    "../out",
    "../out/a",
    "../out/a/b",
    "../home/.ssh",
];
const OTHER_FILES: [&str; 6] = [
    "link",
    "a/x.env",
    ".envrc",
    ".git/hooks/update",
    "sub/.git/hooks/update",
    "../out/a/.mcp.json",
];

fn rule() -> impl Strategy<Value = [String; 2]> {
    let path = (
        prop::sample::select(&DIRS[1..]),
        prop::sample::select(&["", "", "/f"][..]),
    )
        .prop_map(|(dir, file)| format!("{dir}{file}"));
    let by_path = (
        prop::sample::select(&["--read", "--write", "--deny"][..]),
        path,
    )
        .prop_map(|(flag, path)| [flag.to_owned(), path]);
    let other =
        prop::sample::select(&[["--deny", "**/*.env"], ["--deny", "*/f"], ["--read", "."]][..]);
    prop_oneof![4 => by_path, 1 => other.prop_map(|rule| rule.map(str::to_owned))]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 60, failure_persistence: None, max_shrink_iters: 30, ..Default::default() })]

    #[test]
    fn explain_and_the_kernel_agree(rules in prop::collection::vec(rule(), 0..5), host in prop::sample::select(all_hosts()), under_tmp: bool) {
        let world = World::at(if under_tmp { "/tmp" } else { "/var/tmp" }, "work");
        let prepare = format!("for d in {}; do mkdir -p $d; touch $d/f; done; touch a/x.env; ln -s ../out/a/f link; git init -q sub", DIRS.join(" "));
        world.host(&prepare).ok();
        let mut flags: Vec<&str> = rules.iter().flatten().map(String::as_str).collect();
        flags.extend((!host.gate).then_some("--deny-snapshot"));
        let files: Vec<String> = DIRS.iter().map(|dir| format!("{dir}/f")).chain(OTHER_FILES.map(Into::into)).collect();

        let mut expected = String::new();
        for file in &files {
            let verdict = Ran::of(world.ringfence(host, "explain", &flags).args(["--json", file])).ok().json();
            let exists = world.workspace.join(file).exists();
            expected += &format!("{file} {} {}\n", exists && verdict["read"] == true, verdict["write"]);
        }
        let sizes = || files.iter().map(|file| world.workspace.join(file).metadata().map(|file| file.len()).ok());
        let before: Vec<_> = sizes().collect();
        let script = format!(
            "for f in {0}; do cat $f >&2 && echo true || echo false; done; for f in {0}; do echo $f >> $f || :; done",
            files.join(" "),
        );
        let reads = world.run(host, &flags, &script).ok().stdout;
        // A write counts only if it reached the host's file, and not one in the sandbox's own `/tmp`.
        let writes = sizes().zip(before).map(|(after, before)| after != before);
        let results = files.iter().zip(reads.lines().zip(writes));
        let actual: String = results.map(|(file, (read, write))| format!("{file} {read} {write}\n")).collect();
        prop_assert_eq!(actual, expected);
    }
}

#[test]
fn the_policy_is_listed_with_each_rules_file_and_line() {
    let world = World::new();
    world.configure("default_permissions = 'p'\n\n[permissions.p]\nextends = ':workspace'\n[permissions.p.filesystem]\n'$OUT' = 'write'");
    let explain = |arguments| Ran::of(&mut world.ringfence(FULL, "explain", arguments)).ok();
    let has_line = |text: &str, parts: &[&str]| {
        text.lines()
            .any(|line| parts.iter().all(|part| line.contains(part)))
    };
    let text = explain(&["--deny", "**/.env"]).stdout;
    assert!(
        has_line(&text, &["policy", " p ", "config.toml:1"])
            && has_line(&text, &["write", "/out ", "config.toml:6"]),
        "{text}"
    );
    assert!(
        has_line(&text, &["deny", "**/.env", "--deny"]) && has_line(&text, &["reads", "gated"]),
        "{text}"
    );
    assert!(has_line(
        &explain(&["$OUT/new"]).stdout,
        &["origin", "config.toml:6"]
    ));
    let json = explain(&["--json"]).json();
    assert_eq!(
        (&json["version"], &json["enforcement"]["gated_reads"]),
        (&1.into(), &false.into())
    );
}

#[test]
fn a_verdict_is_what_the_command_would_really_get() {
    let world = World::new();
    world.configure("default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nfilesystem = { '$OUT/absent' = 'write' }");
    let may = |host, access, path| {
        Ran::of(&mut world.ringfence(host, "explain", &["--json", path]))
            .ok()
            .json()[access]
            == true
    };
    assert!(!may(FULL, "read", "~/.ssh/id"));
    assert!(!may(FULL, "write", "$OUT/absent"));
    world.run(FULL, &[], "mkdir $OUT/absent").fails();
    assert!(!may(FULL, "write", ".GIT") && may(NO_GATE, "write", ".GIT"));
    world.run(NO_GATE, &[], "mkdir .GIT").ok();
    world
        .run(FULL, &["--write", ".ringfence/config.toml"], "true")
        .ok()
        .says("ignored, because it is Ringfence's own");
}

#[test]
fn the_plan_for_macos_shows_its_profile_and_what_it_lacks() {
    let world = World::new();
    let explain = |flags: &[&str]| {
        Ran::of(&mut world.ringfence(FULL, "explain", &[&["--platform", "macos"], flags].concat()))
    };
    let text = explain(&["--deny", "**/.env"]).ok().stdout;
    assert!(
        text.contains("(deny default)")
            && text.contains("git-guard")
            && text.contains("[eE][nN][vV]"),
        "{text}"
    );
    let plan = explain(&["--json", "--allow-host", "example.com"])
        .ok()
        .json();
    assert!(
        plan["seatbelt"]["parameters"]
            .as_array()
            .unwrap()
            .contains(&plan["workspace"]),
        "{plan:#}"
    );
    let guarantees = plan["enforcement"]["guarantees"].as_array().unwrap();
    assert!(
        guarantees
            .iter()
            .any(|row| row["name"] == "transparent-network" && row["status"] == "missing")
    );
    assert!(guarantees.iter().all(|row| row["promise"] != ""));
    explain(&["--git", "commit"])
        .exits(125)
        .says("Seatbelt cannot");
    assert!(
        Ran::of(&mut world.ringfence(FULL, "explain", &["--json"]))
            .ok()
            .json()["seatbelt"]
            .is_null()
    );
}
