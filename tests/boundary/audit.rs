//! The audit log, and `ringfence log`.

use serde_json::Value;

use crate::support::*;

const LOG: &str = "~/.local/state/ringfence/audit.jsonl";

fn entries(world: &World, filter: &str) -> Vec<Value> {
    let ran = world
        .host(&format!("$RINGFENCE log --json -n 0 {filter}"))
        .ok();
    ran.stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn every_launch_denial_question_and_answer_is_logged() {
    let world = World::new();
    run_with_answers(&world, FULL, &[], "touch $OUT/a", &["--deny"])
        .0
        .fails();
    world.run(FULL, &["-C", "$OUT"], "true").ok();
    let own = entries(&world, "-C .");
    let events: Vec<_> = own
        .iter()
        .map(|entry| entry["event"].as_str().unwrap())
        .collect();
    assert_eq!(events[..4], ["launch", "question", "answer", "denial"]);
    assert_eq!(
        (&own[2]["allowed"], &own[2]["by"]),
        (&false.into(), &"approve".into())
    );
    assert_eq!(own.last().unwrap()["exit_status"], 1);
    assert_eq!(entries(&world, "--event launch --since 1h").len(), 2);
    assert_eq!(
        entries(&world, &format!("--run {}", own[0]["run"])).len(),
        own.len()
    );
    assert_eq!(
        world
            .host("$RINGFENCE log -n 1")
            .ok()
            .stdout
            .lines()
            .count(),
        1
    );
}

#[test]
fn the_log_holds_no_secret_and_nothing_that_a_terminal_would_obey() {
    let world = World::new();
    let script = "API_TOKEN=$CANARY $RINGFENCE run -- touch $OUT/$CANARY $OUT/$'\\e[2J' --password hunter2hunter2 || true";
    world.host(script).ok();
    world.configure("approval_policy = 'untrusted'\napproval_timeout = 1");
    world
        .host("export DB_PASSWORD=\"it's-hunter2\"; $RINGFENCE run -- ./login $DB_PASSWORD")
        .exits(125);
    let shown = world
        .host(&format!("cat {LOG}; $RINGFENCE log"))
        .ok()
        .stdout;
    assert!(
        shown.contains("[redacted]") && shown.contains("\\x1b[2J"),
        "{shown}"
    );
    assert!(
        !shown.contains(SECRET) && !shown.contains("hunter2") && !shown.contains('\x1b'),
        "{shown}"
    );
}

#[test]
fn no_command_can_touch_the_log() {
    let attempts = [
        format!("echo x >> {LOG}"),
        format!("rm {LOG}"),
        format!("cat {LOG}"),
        "mv ~/.local ~/moved".to_owned(),
    ];
    let holds = DenialCheck {
        prepare: "$RINGFENCE run -- true",
        flags: &["--write", "$HOME"],
        guarded: &[],
    };
    holds.denies(&MAIN_HOSTS, &attempts.each_ref().map(String::as_str));
    for host in MAIN_HOSTS {
        World::prepared("rm -r ~/.local")
            .run(host, holds.flags, &attempts[0])
            .fails()
            .says("Permission denied");
    }
}

#[test]
fn concurrent_runs_and_a_torn_line_lose_nothing() {
    let world = World::prepared(&format!(
        "$RINGFENCE run -- true; printf '{{\"version\": 1, \"eve' >> {LOG}"
    ));
    world
        .host("for n in $(seq 20); do $RINGFENCE run -- true $n & done; wait")
        .ok();
    assert_eq!(
        (
            entries(&world, "--event launch").len(),
            entries(&world, "--event end").len()
        ),
        (21, 21)
    );
    world.host("$RINGFENCE log").ok().says("1 damaged");
}

#[test]
fn the_log_is_bounded() {
    let world = World::prepared("$RINGFENCE run -- true");
    world.host(&format!("for n in $(seq 10); do truncate -s 8M {LOG}; $RINGFENCE run -- true; done; ls ~/.local/state/ringfence | wc -l")).ok().prints("8\n");
    world.host(&format!("rm {LOG}")).ok();
    world.run(FULL, &[], "touch $OUT/{1..500} 2>&-").fails();
    world.host(&format!("wc -l < {LOG}")).prints("53\n");
}

#[test]
fn what_cannot_be_logged_runs_with_a_warning_but_is_not_approved() {
    let world = World::prepared(&format!("rm {LOG}; mkdir {LOG}"));
    world
        .run(FULL, &[], "true")
        .ok()
        .says("cannot write the audit log");
    run_with_answers(&world, FULL, &[], "touch $OUT/a", &[])
        .0
        .fails();
}

#[test]
fn state_and_temporary_files_are_private_under_any_umask() {
    let world = World::prepared(
        "rm -r ~/.local; mkdir .ringfence; echo \"git_access = 'commit'\" > .ringfence/config.toml",
    );
    let run = "$RINGFENCE run --without namespaces -- sh -c 'stat -c \"%a %n\" $TMPDIR'";
    let ran = world
        .host(&format!(
            "umask 0; $RINGFENCE trust --yes >&2; {run}; {run}"
        ))
        .ok();
    let [first, second] = ran.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{ran:#?}")
    };
    assert!(
        first != second && [first, second].iter().all(|line| line.starts_with("1700 ")),
        "{ran:#?}"
    );
    world
        .host("cd ~/.local/state/ringfence; test -s audit.jsonl; find . -perm /077")
        .ok()
        .prints("");
}
