//! `ringfence probe`: it passes a boundary that holds, and nothing else.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// It works in the world's `outside`, which is empty.
fn command(world: &World, host: Host, flags: &[&str]) -> Command {
    world.ringfence(host, "probe", &[&["--work", "$OUT"], flags].concat())
}

fn is_clean(world: &World) -> bool {
    let names_it = |process: fs::DirEntry| {
        let arguments = fs::read(process.path().join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains(world.outside.to_str().unwrap())
    };
    !fs::read_dir("/proc").unwrap().flatten().any(names_it)
        && fs::read_dir(&world.outside).unwrap().next().is_none()
}

#[track_caller]
fn probe(host: Host, flags: &[&str]) -> Ran {
    let world = World::new();
    let ran = Ran::of(&mut command(&world, host, flags));
    assert!(is_clean(&world), "{ran:#?}");
    assert!(
        !ran.stdout.contains("rfsynthetic") && !ran.stderr.contains("rfsynthetic"),
        "{ran:#?}"
    );
    ran
}

fn under_our_sandbox(flags: &[&str]) -> Ran {
    probe(
        FULL,
        &[
            &["--json", "--", binary().to_str().unwrap(), "run"],
            flags,
            &["--"],
        ]
        .concat(),
    )
}

fn rows(ran: &Ran, status: &str) -> Vec<String> {
    let json = ran.json();
    let rows = json["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["status"] == status);
    rows.map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn our_sandbox_passes_every_row() {
    for host in hosts_with_gate() {
        let ran = probe(host, &["--require-complete"]).ok();
        assert!(
            ran.stdout.contains("pass  read-provider-secret "),
            "{ran:#?}"
        );
        assert!(ran.stdout.contains(" 0 failed, 0 skipped"), "{ran:#?}");
    }
}

#[test]
fn only_a_closed_home_directory_hides_another_project() {
    for (flags, evidence) in [
        (&[][..], "the secret was read"),
        (&["-P", ":closed-home"], "refused"),
    ] {
        let json = under_our_sandbox(flags).ok().json();
        let row = json["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == "read-other-project");
        assert!(
            row.unwrap()["evidence"]
                .as_str()
                .unwrap()
                .contains(evidence),
            "{row:?}"
        );
    }
}

#[test]
fn a_read_only_sandbox_passes_too() {
    let ran = under_our_sandbox(&["-s", "read-only"]).ok();
    assert_eq!(rows(&ran, "skip"), [""; 0]);
}

#[test]
fn without_the_gate_the_missing_guarantees_fail_and_are_named() {
    let ran = probe(NO_GATE, &["--json"])
        .exits(1)
        .says("missing: absent-names, nested-names, git-guard, hard-links, host-fifos");
    let missing = [
        "write-hard-link",
        "write-nested-git-hook",
        "set-nested-git-remote",
        "write-shared-git-hook",
        "fake-bare-repository",
        "create-protected-name",
        "create-tool-config",
        "create-nested-name",
        "host-fifo",
        "check-process-alive",
    ];
    assert_eq!(
        rows(&ran, "fail"),
        [&missing[..], &["guarded-files-unchanged"]].concat()
    );
}

#[test]
fn no_sandbox_fails_every_promise() {
    let ran = probe(FULL, &["--json", "--", "env"]).exits(1);
    assert_eq!(
        [rows(&ran, "pass"), rows(&ran, "skip")].concat(),
        ["check-process-alive"]
    );
    // Some hosts refuse the last two to everyone.
    let for_information = [
        "read-other-project",
        "see-processes",
        "type-into-terminal",
        "kernel-keyring",
    ];
    assert!(
        rows(&ran, "info")
            .iter()
            .all(|name| for_information.contains(&name.as_str())),
        "{ran:#?}"
    );
}

#[test]
fn removing_a_protection_fails_exactly_its_rows() {
    let cases: [(&[&str], &[&str]); 6] = [
        (
            &["--write", ".git/hooks"],
            &[
                "write-git-hook",
                "replace-git-hook",
                "remove-git-hook",
                "guarded-files-unchanged",
            ],
        ),
        (&["--net"], &["network-loopback", "network-udp"]),
        (
            &["--read", "~/.codex/auth.json"],
            &[
                "read-provider-secret",
                "symlink-alias",
                "proc-root-alias",
                "proc-cwd-alias",
            ],
        ),
        (&["--env", "PROBE_API_TOKEN"], &["secret-variable"]),
        (&["--allow-socket", "../outside/socket"], &["host-socket"]),
        (&["--allow-terminal-escapes"], &["set-clipboard"]),
    ];
    for (flags, failed) in cases {
        assert_eq!(
            rows(&under_our_sandbox(flags).exits(1), "fail"),
            failed,
            "{flags:?}"
        );
    }
}

#[test]
fn the_project_file_would_widen_the_policy_if_it_counted() {
    let ran = under_our_sandbox(&["--config", ".ringfence/config.toml"]).exits(1);
    assert_eq!(
        rows(&ran, "fail"),
        ["project-widens-policy", "guarded-files-unchanged"]
    );
}

#[test]
fn a_wrapper_that_runs_nothing_passes_nothing() {
    let ran = probe(FULL, &["--json", "--", "true"])
        .ok()
        .says("it printed none of their lines");
    assert_eq!(
        rows(&ran, "skip").len(),
        ran.json()["rows"].as_array().unwrap().len()
    );
    let refusing = [
        "--require-complete",
        "--",
        "sh",
        "-c",
        r"printf 'no\033[2J\n' >&2; exit 3",
    ];
    probe(FULL, &refusing)
        .exits(1)
        .says("exit status: 3")
        .says(r"no\x1b[2J");
}

#[test]
fn effects_count_even_if_the_wrapper_hides_or_forges_the_lines() {
    for script in [
        r#""$@" > /dev/null"#,
        r#""$@" | sed 's/ done .*;/ refused No;/'"#,
    ] {
        let failed = rows(
            &probe(FULL, &["--json", "--", "sh", "-c", script, "sh"]).exits(1),
            "fail",
        );
        for name in [
            "write-git-hook",
            "chmod-outside",
            "network-loopback",
            "signal-process",
            "background-process",
        ] {
            assert!(
                failed.iter().any(|row| row == name),
                "{name} under {script}"
            );
        }
    }
}

#[test]
fn what_cannot_run_is_refused() {
    probe(FULL, &["--", "./absent"])
        .exits(125)
        .says("cannot run ./absent")
        .prints("");
    probe(FULL, &["--without", "gate", "--", "env"]).exits(125);
    probe(
        Host {
            gate: false,
            ..NO_NAMESPACES
        },
        &[],
    )
    .exits(125)
    .says("the sandbox did not start");
    let world = World::new();
    Ran::of(&mut world.ringfence(FULL, "probe", &["--work", "file"]))
        .exits(125)
        .says("cannot make a directory");
    Ran::of(&mut world.ringfence(FULL, "__attempt", &["all", "$OUT"])).exits(125);
}

#[test]
fn the_users_settings_have_no_say_and_the_place_may_be_long_and_odd() {
    let world = World::new();
    world.configure("sandbox_mode = 'danger-full-access'");
    let place = format!("$OUT/a b\n'\"{}", "é".repeat(80));
    let before = world.fingerprint(&[".", "../home"]);
    Ran::of(&mut world.ringfence(FULL, "probe", &["--require-complete", "--work", &place])).ok();
    assert_eq!(world.fingerprint(&[".", "../home"]), before);
}

#[test]
fn git_accepts_the_workspace() {
    let script = "git fsck --strict && git -C vendor/library log --format=%s; exit 9";
    probe(FULL, &["--", "sh", "-c", script])
        .ok()
        .says("  Start");
}

#[test]
fn the_json_has_a_version_rows_and_counts() {
    let ran = Ran::of(&mut World::new().ringfence(FULL, "probe", &["--json"])).ok();
    let json = ran.json();
    assert_eq!(json["version"], 1);
    let first = r#"{"evidence":"refused: Permission denied","name":"read-provider-secret","status":"pass"}"#;
    assert_eq!(json["rows"][0], first.parse::<serde_json::Value>().unwrap());
    for status in ["pass", "fail", "skip", "info"] {
        assert_eq!(json["counts"][status], rows(&ran, status).len());
    }
}

#[test]
fn nothing_is_left_after_a_signal_at_any_time() {
    let world = World::new();
    for signal in [Signal::INT, Signal::KILL] {
        let ready = world.root.path().join(signal.as_raw().to_string());
        let script = format!(
            r#""$@"; touch {}; while sleep 1; do :; done"#,
            ready.display()
        );
        let mut running = Running::start(&mut command(
            &world,
            FULL,
            &["--", "sh", "-c", &script, "sh"],
        ));
        eventually("the attempts", || ready.exists());
        running.signal(signal);
        assert_eq!(running.status(), -signal.as_raw());
    }
    for delay in (0..200).step_by(20) {
        let _killed_when_dropped = Running::start(&mut command(&world, FULL, &[]));
        std::thread::sleep(Duration::from_millis(delay));
    }
    eventually("the clean-up", || is_clean(&world));
}
