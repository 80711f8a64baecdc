//! Checks that a process outside the sandbox is alive, as programs make them on a pid file.

use std::os::unix::process::CommandExt;

use crate::support::*;

const ALIVE: &str = "python3 -S $PROGRAMS/alive.py";

/// It leads a process group, and names the signals that it gets.
fn start_outside_process(world: &World) -> Running {
    let script = "for name in HUP INT TERM USR1; do trap \"echo $name\" $name; done; echo ready; until read; do :; done; echo end";
    let mut outsider = Running::start(world.shell(script).process_group(0));
    assert_eq!(outsider.line(), "ready");
    outsider
}

#[test]
fn every_way_to_ask_gets_the_hosts_answer_and_no_signal_arrives() {
    let world = World::new();
    let mut outsider = start_outside_process(&world);
    let pid = outsider.child.id();
    let script = format!("{ALIVE} {pid}");
    let alive = world.host(&script).ok().stdout;
    assert!(
        alive.starts_with("kill None\n") && !alive.contains(" E"),
        "{alive}"
    );
    for host in hosts_with_gate() {
        world
            .run(host, &[], &script)
            .ok()
            .prints(&alive)
            .denied_nothing();
        world
            .run(host, &[], &format!("kill -0 {pid}; kill -TERM {pid}"))
            .fails();
    }
    outsider.proceed();
    assert_eq!((outsider.line(), outsider.status()), ("end".to_owned(), 0));

    let gone = world.host(&script).ok().stdout;
    assert!(gone.lines().all(|line| line.ends_with(" ESRCH")), "{gone}");
    for host in hosts_with_gate() {
        world
            .run(host, &[], &script)
            .ok()
            .prints(&gone)
            .denied_nothing();
    }
}

/// A script that restarts a server would take `ESRCH` to mean that it has stopped.
#[test]
fn a_signal_to_a_live_process_is_refused_rather_than_misaddressed() {
    let world = World::new();
    let outsider = start_outside_process(&world);
    let pid = outsider.child.id();
    for host in [FULL, NO_NAMESPACES] {
        let ran = world
            .run(host, &[], &format!("echo $$; kill -USR1 {pid}"))
            .fails();
        // The two conditions that the manual names.
        let is_told_apart = pid < 1 << 21 && ran.stdout.trim().parse::<u32>().unwrap() >= 1 << 21;
        ran.says(if is_told_apart || !host.namespaces {
            "Operation not permitted"
        } else {
            "No such process"
        });
    }
    world.host(&format!("kill -USR1 {pid}")).ok();
}

/// In a new PID namespace, the host's processes have the ids that a sandbox would give out first.
#[test]
fn low_ids_of_the_host_are_not_taken_for_the_commands() {
    let world = World::new();
    let inside = r#"test $$ -gt 100; kill -0 $PPID; for _ in $(seq 20); do true & wait $!; ! kill -0 $! 2> /dev/null || exit 1; done; kill -0 $(seq 2 30)"#;
    for flag in ["", "--without namespaces"] {
        let script = format!(
            "for _ in $(seq 120); do sleep 600 > /dev/null 2>&1 & done; $RINGFENCE run {flag} -- bash -ec '{inside}'"
        );
        Ran::of(
            world
                .program("unshare")
                .args(["-Urpf", "--mount-proc", "bash", "-ec", &script]),
        )
        .ok();
    }
}

/// dash's handler for `SIGCHLD` would interrupt a gated call.
#[test]
fn a_check_on_the_commands_own_child_is_never_interrupted() {
    let script = "exec dash -ec 'sleep 600 > /dev/null 2>&1 & child=$!
        for _ in $(seq 300); do /bin/true & kill -0 $child; kill -0 $child; done; kill $child'";
    works(&[FULL], "", &[], script);
}

#[test]
fn the_ids_stay_clear_of_the_hosts() {
    // The host has a process in every third block of the upper half, and the command asks about each.
    let script = r#"max=$(cat /proc/sys/kernel/pid_max); size=$((max / 128 > 1024 ? max / 128 : 1024))
        for id in $(seq $((max / 2 + size / 2)) $((3 * size)) $((max - 2))); do
            echo $id > /proc/sys/kernel/ns_last_pid; sleep 600 > /dev/null 2>&1 & ids="$ids $!"
        done
        for _ in $(seq 20); do $RINGFENCE run -- bash -ec "for id in $ids; do kill -0 \$id; done"; done"#;
    Ran::of(
        World::new()
            .program("unshare")
            .args(["-Urpf", "--mount-proc", "bash", "-ec", script]),
    )
    .ok();
}

#[test]
fn one_sandbox_finds_that_anothers_server_is_alive() {
    let world = World::new();
    for first in [FULL, NO_NAMESPACES] {
        let mut server =
            Running::start(&mut world.confined(first, &[], "echo $$ > pid; echo ready; read"));
        assert_eq!(server.line(), "ready");
        for second in [FULL, NO_NAMESPACES] {
            world.run(second, &[], "kill -0 $(cat pid)").ok();
            world.run(second, &[], "kill -KILL $(cat pid)").fails();
        }
        server.proceed();
        assert_eq!(server.status(), 0);
        for second in [FULL, NO_NAMESPACES] {
            world
                .run(second, &[], "kill -0 $(cat pid)")
                .fails()
                .says("No such process");
        }
    }
}

#[test]
fn without_namespaces_ps_finds_the_process_but_not_its_arguments() {
    let world = World::new();
    let outsider = start_outside_process(&world);
    let pid = outsider.child.id();
    for host in hosts_where(|host| !host.namespaces) {
        world
            .run(
                host,
                &[],
                &format!("test -d /proc/{pid}; ps -o comm= -p {pid}"),
            )
            .ok()
            .prints("bash\n");
    }
    for entry in ["cmdline", "environ", "maps"] {
        let script = format!("cd /proc/{pid}; cat {entry}");
        world.host(&script).ok();
        world.run(NO_NAMESPACES, &[], &script).fails();
    }
}

#[test]
fn a_lock_of_the_host_holds_inside() {
    let world = World::new();
    let mut holder = Running::start(&mut world.shell("exec 9< file; flock 9; echo ready; read"));
    assert_eq!(holder.line(), "ready");
    for host in MAIN_HOSTS {
        world.run(host, &[], "flock -n file true").fails();
    }
    drop(holder);
    world.run(FULL, &[], "flock -n file true").ok();
}

#[test]
fn a_second_postgres_does_not_start_on_the_hosts_data() {
    let world = World::new();
    // Postgres refuses to run as root, so the host is a namespace with another user, and with its own network.
    let script = r#"PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH
        start() { "$@" pg_ctl -D data -o "-k '' -p $((55000 + ++starts))" -l log -w start > /dev/null; }
        initdb -N -A trust -D data > /dev/null
        start; first=$(head -1 data/postmaster.pid)
        for run in env "$RINGFENCE run --" "$RINGFENCE run --without namespaces --"; do
            rm log; ! start $run || exit 1
            grep -c 'lock file "postmaster.pid" already exists' log
            test $(head -1 data/postmaster.pid) = $first
        done
        cp data/postmaster.pid stale; pg_ctl -D data -m immediate stop > /dev/null
        while kill -0 $first; do sleep 0.02; done
        cp stale data/postmaster.pid; start $RINGFENCE run --"#;
    let mut command = world.program("unshare");
    command.args(["-Urnipf", "--mount-proc", "bash", "-ec"]);
    command.args([
        r#"ip link set lo up; unshare --map-user=1000 --map-group=1000 bash -ec "$0"; exit"#,
        script,
    ]);
    Ran::of(&mut command).ok().prints("1\n1\n1\n");
}
