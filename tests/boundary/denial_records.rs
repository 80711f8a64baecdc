//! An important denial stays on record, whatever else is denied and however the run ends.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const BOTH: [Host; 2] = [FULL, NO_NAMESPACES];
const HOOK: &str = "work/.git/hooks/pre-commit";
const TRY_HOOK: &str = "mkdir .git/hooks/pre-commit 2>&- || :";
const LOG: &str = ".local/state/ringfence/audit.jsonl";

fn logged(world: &World) -> Vec<Value> {
    let ran = world
        .host("$RINGFENCE log --json -n 0 --event denial --event denials-omitted")
        .ok();
    ran.stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn has(denials: &[Value], ending: &str) -> bool {
    denials.iter().any(|denial| {
        denial["path"]
            .as_str()
            .is_some_and(|path| path.ends_with(ending))
    })
}

fn total(denials: &[Value]) -> u64 {
    denials
        .iter()
        .map(|denial| denial["count"].as_u64().unwrap())
        .sum()
}

/// Each `noise` has an `N`, which becomes 1,100 names before the attempt and 100 after it.
#[track_caller]
fn check_logged_amid_noise(
    prepare: &str,
    flags: &[&str],
    noise: &str,
    attempt: &str,
    wanted: &str,
) {
    let [before, after] = ["{1..1100}", "{1101..1200}"].map(|names| noise.replace('N', names));
    let script = format!("{before} 2>&- || :; {attempt}; {after} 2>&- || :");
    for host in BOTH {
        let world = World::prepared(prepare);
        let ran = world
            .run(
                host,
                &[flags, &["--report", "report.json"]].concat(),
                &script,
            )
            .ok()
            .says(wanted);
        let (report, log) = (world.host("cat report.json").json(), logged(&world));
        let (denials, omitted) = (
            report["denials"].as_array().unwrap(),
            report["denials_omitted"].as_u64().unwrap(),
        );
        assert!(omitted >= 100, "{host:?} {noise} is no flood");
        assert!(
            has(denials, wanted) && has(&log, wanted),
            "{host:?} {noise}"
        );
        assert_eq!(total(&log), total(denials) + omitted, "{host:?} {noise}");
        assert!(
            log.len() < 80 && ran.stderr.lines().count() < 25,
            "{} {ran:#?}",
            log.len()
        );
    }
}

#[test]
fn no_noise_hides_an_attempt_on_a_hook() {
    let prepare = "mkdir .claude $OUT/{1..1200}";
    World::prepared(prepare)
        .host("mkdir $OUT/1/a .claude/1 .git/1 .git/hooks/{1,pre-commit}")
        .ok();
    for noise in [
        "mkdir $OUT/N/a",
        "mkdir .claude/N",
        "mkdir .git/N",
        "mkdir .git/hooks/N",
    ] {
        check_logged_amid_noise(prepare, &[], noise, TRY_HOOK, HOOK);
    }
    let nested = "git init -q --template= sub; mkdir sub/.git/hooks";
    check_logged_amid_noise(
        nested,
        &["--git", "commit"],
        "mkdir sub/.git/hooks/N",
        TRY_HOOK,
        HOOK,
    );
}

#[test]
fn other_important_denials_outlast_noise_too() {
    let prepare = "mkdir $OUT/{1..1200}; echo $CANARY > .env";
    World::prepared(prepare).host("cat .env; touch .envrc").ok();
    check_logged_amid_noise(
        prepare,
        &["--deny", "**/.env"],
        "mkdir $OUT/N/a",
        "! cat .env 2>&-",
        "work/.env",
    );
    check_logged_amid_noise(
        prepare,
        &[],
        "mkdir .git/hooks/N",
        "! mkdir .envrc 2>&-",
        "work/.envrc",
    );
}

#[test]
fn the_summary_has_every_topic_and_a_routine_name_is_no_disguise() {
    let names = [
        ".envrc",
        ".mcp.json",
        ".vscode",
        ".claude",
        ".codex",
        ".husky",
        ".git/hooks/a_history",
    ];
    let script = format!("mkdir {} $OUT/last 2>&-", names.join(" "));
    World::new().host(&script).ok();
    for host in BOTH {
        let ran = World::new()
            .run(host, &[], &script)
            .fails()
            .says("out/last\n   rule:");
        assert!(
            names
                .iter()
                .all(|name| ran.stderr.contains(&format!("work/{name}\n"))),
            "{ran:#?}"
        );
    }
}

#[test]
fn a_denied_host_outlasts_refused_hosts_and_is_logged_at_once() {
    let world = World::with_servers();
    world.host(&format!("{CURL} http://other.test/hello")).ok();
    let flags = ["--allow-host", "allowed.test", "--deny-host", "other.test"];
    let script = "curl -s http://a[1-60].test/ http://other.test/ http://b[1-10].test/ > /dev/null; echo ready; read";
    for host in BOTH {
        fs::write(world.home.join(LOG), "").unwrap();
        let mut running = Running::start(&mut world.confined(host, &flags, script));
        assert_eq!(running.line(), "ready");
        assert!(has(&logged(&world), "other.test:80"), "{host:?}");
        world
            .run(host, &flags, script)
            .fails()
            .says("denied: connect other.test:80");
    }
}

#[test]
fn a_killed_run_keeps_its_denials() {
    let script = format!("mkdir $OUT/{{1..100}} 2>&- || :; {TRY_HOOK}; echo ready; read");
    for host in BOTH {
        for kills_init in [false, true] {
            let world = World::new();
            let mut running = Running::start(&mut world.confined(host, &[], &script));
            assert_eq!(running.line(), "ready");
            match kills_init {
                true => rustix::process::kill_process(running.init(), Signal::KILL).unwrap(),
                false => running.signal(Signal::KILL),
            }
            assert_eq!(running.status(), if kills_init { 125 } else { -9 });
            let log = logged(&world);
            assert!(has(&log, HOOK) && has(&log, "out/1"), "{host:?} {log:#?}");
        }
    }
}

#[test]
fn a_killed_task_keeps_its_denials_but_not_its_secrets() {
    let task = "setup.secrets = ['CANARY']\nsetup.commands = ['mkdir $OUT/$CANARY 2>&- || :']";
    let agent = "mkdir .envrc 2>&- || touch started; sleep 600";
    for host in BOTH {
        let world = World::new();
        let mut running =
            Running::start(&mut world.task_command(host, task, &["--command", agent]));
        eventually("the agent", || {
            world
                .clones()
                .iter()
                .any(|clone| clone.join("work/started").exists())
        });
        running.signal(Signal::KILL);
        assert_eq!(running.status(), -9);
        let log = logged(&world);
        assert!(
            has(&log, "work/.envrc") && has(&log, "the secret CANARY]"),
            "{host:?} {log:#?}"
        );
        assert!(!json!(log).to_string().contains(SECRET));
        eventually("the clean-up", || !world.is_busy());
    }
}

#[test]
fn a_broker_logs_and_tells_of_a_hook_amid_noise() {
    mcp_scenario("a_hook_is_logged_and_told_amid_noise", &BOTH);
}

#[test]
fn repeats_are_counted_in_the_log() {
    let world = World::new();
    world
        .run(FULL, &[], "mkdir $OUT/a $OUT/a $OUT/a 2>&-")
        .fails();
    assert_eq!(
        logged(&world)
            .iter()
            .map(|entry| &entry["count"])
            .collect::<Vec<_>>(),
        [1, 2]
    );
}

#[test]
fn an_important_denial_outlasts_the_file_that_it_was_logged_in() {
    let world = World::new();
    world
        .run(
            FULL,
            &[],
            &format!("{TRY_HOOK}; {TRY_HOOK}; mkdir $OUT/a 2>&-"),
        )
        .fails();
    assert_eq!(logged(&world).len(), 3);
    world
        .host(&format!(
            "for n in $(seq 10); do truncate -s 8M ~/{LOG}; $RINGFENCE run -- true; done"
        ))
        .ok();
    let log = logged(&world);
    assert!(log.len() == 1 && has(&log, HOOK), "{log:#?}");
}

#[test]
fn a_log_of_version_1_opens_whole() {
    let world = World::new();
    let entries = [
        json!({ "event": "launch", "command": "true", "policy": "workspace-write", "full_access": false }),
        json!({
            "event": "denial", "operation": "create", "path": "/a", "rule": "/ = read", "origin": "built-in",
            "why": null, "allow_with": "--write /", "routine": false, "count": 3,
        }),
        json!({ "event": "denials-omitted", "count": 7 }),
        json!({ "event": "end", "outcome": "exited", "exit_status": 0, "error": null }),
    ];
    let mut all = String::new();
    for (mut entry, name) in entries
        .into_iter()
        .zip(["7.jsonl", "2.jsonl", "1.jsonl", "jsonl"])
    {
        let common = json!({ "version": 1, "time": "2026-01-01T00:00:00.000Z", "run": "0badcafe", "workspace": "/w" });
        entry
            .as_object_mut()
            .unwrap()
            .extend(common.as_object().unwrap().clone());
        fs::write(
            world.home.join(LOG).with_extension(name),
            format!("{entry}\n"),
        )
        .unwrap();
        all += &format!("{entry}\n");
    }
    world.run(FULL, &[], "true").ok();
    assert_eq!(
        world
            .host("$RINGFENCE log --json --run 0badcafe")
            .ok()
            .prints(&all)
            .stderr,
        ""
    );
}
