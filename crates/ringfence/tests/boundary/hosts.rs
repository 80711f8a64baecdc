//! Hosts that refuse a part, and `doctor`.

use serde_json::Value;

use crate::world::*;

fn missing(doctor: &Value) -> Vec<&str> {
    let all = doctor["enforcement"]["guarantees"].as_array().unwrap().iter();
    all.filter(|guarantee| guarantee["status"] == "missing")
        .map(|guarantee| guarantee["name"].as_str().unwrap())
        .collect()
}

#[test]
fn this_host_has_everything_that_the_tests_rely_on() {
    let doctor = Ran::of(&mut World::new().ringfence(FULL, "doctor", &["--json"])).ok().json();
    assert_eq!(missing(&doctor), [""; 0], "{doctor:#}");
}

#[test]
fn doctor_names_what_is_missing_and_the_remedy() {
    let world = World::new();
    let doctor = |host| Ran::of(&mut world.ringfence(host, "doctor", &["--json"])).ok().json();
    assert_eq!(missing(&doctor(DOCKER)), ["last-resort-clean-up", "own-view"]);
    assert!(missing(&doctor(NO_GATE)).contains(&"absent-names"));
    assert!(missing(&doctor(Host { abi: Some(6), ..NO_GATE })).contains(&"host-sockets"));
    let text = Ran::of(&mut world.ringfence(DOCKER, "doctor", &[])).ok().stdout;
    assert!(text.contains("MISSING") && text.contains("allows user namespaces"), "{text}");
}

/// Covering a part of `/proc`, in a mount namespace of the test's own, also makes a new one unmountable.
#[test]
fn doctor_prints_the_apparmor_profile_where_that_is_the_cause() {
    let script = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        $RINGFENCE run -- touch made; $RINGFENCE doctor";
    let ran = Ran::of(World::new().program("unshare").args(["-Urm", "bash", "-ec", script]))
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
    let busy = world.host("python3 -S $PROGRAMS/host_filter.py listener $RINGFENCE run -- touch made").ok();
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
    world.run(Host { gate: false, ..DOCKER }, &[], "touch ran").exits(125).says("neither namespaces");
    world.run(Host { abi: Some(0), ..FULL }, &[], "touch ran").exits(125).says("Landlock");
    world.run(FULL, &[], "$RINGFENCE run -- touch ran").exits(125);
    world.host("test ! -e ran").ok();
}

#[test]
fn a_written_rule_that_needs_the_gate_refuses_without_it() {
    let world = World::new();
    for flags in [["--git", "commit"], ["--deny", "**/.env"], ["--deny", "absent"]] {
        world.run(NO_GATE, &flags, "touch ran").exits(125).says("needs the gate").says(flags[1]);
    }
    world.host("test ! -e ran").ok();
}
