//! Hosts that refuse a part, and `doctor`.

use serde_json::Value;

use crate::support::*;

fn missing(doctor: &Value) -> Vec<&str> {
    let all = doctor["enforcement"]["guarantees"]
        .as_array()
        .unwrap()
        .iter();
    all.filter(|guarantee| guarantee["status"] == "missing")
        .map(|guarantee| guarantee["name"].as_str().unwrap())
        .collect()
}

#[test]
fn this_host_has_everything_that_the_tests_rely_on() {
    let doctor = Ran::of(&mut World::new().ringfence(FULL, "doctor", &["--json"]))
        .ok()
        .json();
    assert_eq!(missing(&doctor), [""; 0], "{doctor:#}");
}

#[test]
fn doctor_names_what_is_missing_and_the_remedy() {
    let world = World::new();
    let doctor = |host| {
        Ran::of(&mut world.ringfence(host, "doctor", &["--json"]))
            .ok()
            .json()
    };
    assert_eq!(
        missing(&doctor(DOCKER)),
        ["last-resort-clean-up", "own-view"]
    );
    assert!(missing(&doctor(NO_GATE)).contains(&"absent-names"));
    assert!(missing(&doctor(NO_GATE.with_abi(6))).contains(&"host-sockets"));
    let text = Ran::of(&mut world.ringfence(DOCKER, "doctor", &[]))
        .ok()
        .stdout;
    assert!(
        text.contains("MISSING") && text.contains("allows user namespaces"),
        "{text}"
    );
}

/// Covering a part of `/proc`, in a mount namespace of the test's own, also makes a new one unmountable.
#[test]
fn doctor_prints_the_apparmor_profile_where_that_is_the_cause() {
    let script = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        $RINGFENCE run -- touch made; $RINGFENCE doctor";
    let ran = Ran::of(
        World::new()
            .program("unshare")
            .args(["-Urm", "bash", "-ec", script]),
    )
    .ok()
    .says("cannot mount /proc");
    let profile = format!(
        "profile ringfence \"{}\" flags=(unconfined) {{\n  userns,",
        binary().canonicalize().unwrap().display()
    );
    assert!(ran.stdout.contains(&profile), "{ran:#?}");
}

#[test]
fn a_missing_part_is_said_once_in_one_line() {
    let world = World::new();
    let busy = world
        .host("python3 -S $PROGRAMS/host_filter.py listener $RINGFENCE run -- touch made")
        .ok();
    for (ran, cause) in [
        (busy, "no gate: cannot install a seccomp listener"),
        (world.run(DOCKER, &[], "touch made").ok(), "no namespaces"),
    ] {
        assert_eq!(ran.says(cause).stderr.lines().count(), 1);
    }
}

#[test]
fn with_neither_part_or_without_landlock_nothing_runs() {
    let world = World::new();
    world
        .run(
            Host {
                gate: false,
                ..DOCKER
            },
            &[],
            "touch ran",
        )
        .exits(125)
        .says("neither namespaces");
    world
        .run(FULL.with_abi(0), &[], "touch ran")
        .exits(125)
        .says("Landlock");
    world
        .run(FULL, &[], "$RINGFENCE run -- touch ran")
        .exits(125);
    world.host("test ! -e ran").ok();
}

#[test]
fn a_written_rule_that_needs_the_gate_refuses_without_it() {
    let world = World::new();
    for flags in [
        ["--git", "commit"],
        ["--deny", "**/.env"],
        ["--deny", "absent"],
    ] {
        world
            .run(NO_GATE, &flags, "touch ran")
            .exits(125)
            .says("needs the gate")
            .says(flags[1]);
    }
    world.host("test ! -e ran").ok();
}

/// Runs `script` where the kernel claims that release.
fn with_release(world: &World, release: &str, script: &str) -> Ran {
    let script = format!(
        "echo {release} > release; mount --bind release /proc/sys/kernel/osrelease; {script}"
    );
    Ran::of(
        world
            .program("unshare")
            .args(["-Urm", "bash", "-ec", &script]),
    )
}

#[test]
fn doctor_recognises_wsl2_and_wsl1_is_pointed_to_it() {
    let world = World::new();
    let platform = |release| {
        with_release(&world, release, "$RINGFENCE doctor --json")
            .ok()
            .json()["platform"]
            .clone()
    };
    assert_eq!(
        [
            platform("6.6.87.2-microsoft-standard-WSL2"),
            platform("6.1.0-13-amd64")
        ],
        ["wsl2", "linux"]
    );
    let run = "RINGFENCE_MAX_LANDLOCK_ABI=0 $RINGFENCE run -- touch ran";
    with_release(&world, "4.4.0-19041-Microsoft", run)
        .exits(125)
        .says("this is WSL1")
        .says("use WSL2");
    world.host("test ! -e ran").ok();
}

/// Mirrored networking refuses the gate, and WSL2's kernels have ABI 3. Each new terminal adds such a socket.
#[test]
fn wsl2s_interop_socket_is_unreachable_even_if_it_is_made_later() {
    let script = r#"mount -t tmpfs none /run; mkdir /run/WSL
        export CALL='import socket; socket.socket(socket.AF_UNIX).connect("/run/WSL/8_interop"); print("reached")'
        for without in "" --without=namespaces --without=gate; do
            rm -f started listening /run/WSL/*
            RINGFENCE_MAX_LANDLOCK_ABI=3 $RINGFENCE run $without -- bash -c 'touch started
                until [ -e listening ]; do sleep .02; done; python3 -Sc "$CALL" || echo refused' &
            until [ -e started ] || ! kill -0 $!; do sleep .02; done
            python3 -Sc 'import os, socket, sys, time
server = socket.socket(socket.AF_UNIX); server.bind("/run/WSL/8_interop"); server.listen()
open("listening", "w")
while os.path.exists("/proc/%s/cwd" % sys.argv[1]): time.sleep(.02)
exec(os.environ["CALL"])' $!
        done"#;
    let ran = Ran::of(
        World::new()
            .program("unshare")
            .args(["-Urm", "bash", "-ec", script]),
    )
    .ok();
    assert_eq!(ran.stdout, "refused\nreached\n".repeat(3), "{ran:#?}");
}
