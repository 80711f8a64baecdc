//! `--timeout`, `--memory`, `--pids` and `--device`.

use crate::support::*;

/// Hides the host's cgroups in a mount namespace of the test's own, so that sampling takes over.
fn without_cgroups(world: &World, arguments: &str) -> Ran {
    let script =
        format!("mount -t tmpfs none /sys/fs/cgroup; $RINGFENCE run --timeout 5m {arguments}");
    Ran::of(
        world
            .program("unshare")
            .args(["-Urm", "bash", "-ec", &script]),
    )
}

#[test]
fn a_time_out_is_named_even_if_the_command_stops_itself() {
    let world = World::new();
    for host in MAIN_HOSTS {
        for script in [
            "trap '' TERM; sleep 600",
            "kill -STOP $$",
            "mkfifo f$RANDOM$RANDOM; echo > f[0-9]*; rm f[0-9]*",
        ] {
            world
                .run(host, &["--timeout", "300ms"], script)
                .exits(124)
                .says("reached its --timeout limit");
            world.host("rm -f f[0-9]*").ok();
        }
    }
}

#[test]
fn a_memory_limit_fires_and_is_named() {
    let world = World::new();
    let hog = |seconds| {
        format!("python3 -Sc 'import time; data = b\"x\" * (200 << 20); time.sleep({seconds})'")
    };
    for host in MAIN_HOSTS {
        world.run(host, &["--memory", "1G"], &hog(0)).ok();
        world
            .run(host, &["--memory", "64M"], &hog(60))
            .exits(137)
            .says("reached its --memory limit");
    }
    without_cgroups(&world, &format!("--memory 1G -- {}", hog(0)))
        .ok()
        .says("sampling enforces --memory");
    without_cgroups(&world, &format!("--memory 64M -- {}", hog(60)))
        .exits(137)
        .says("reached its --memory limit");
}

/// With no cgroup, a tmpfs on `/tmp` and `/dev/shm`, and System V objects that end with the test.
fn sampled(world: &World, before: &str, arguments: &str) -> Ran {
    let script = format!(
        "for dir in /sys/fs/cgroup /tmp /dev/shm; do mount -t tmpfs none $dir; done; {before}
        $RINGFENCE run --timeout 5m {arguments}"
    );
    Ran::of(
        world
            .program("unshare")
            .args(["-Urmi", "bash", "-ec", &script]),
    )
}

const HOLD: &str = "python3 -S $PROGRAMS/hold_memory.py";

#[test]
fn sampling_counts_memory_in_files_and_segments_once() {
    let world = World::new();
    for flag in ["", "--without namespaces"] {
        let hold = |limit, what: &str| {
            sampled(
                &world,
                "",
                &format!("{flag} --memory {limit} -- {HOLD} {what}"),
            )
        };
        for kind in ["/tmp", "/dev/shm", "deleted", "memfd", "segment"] {
            hold("64M", &format!("{kind} written 60"))
                .exits(137)
                .says("reached its --memory limit");
            let ran = hold("150M", &format!("{kind} mapped 0.15"))
                .ok()
                .says("sampling enforces --memory");
            assert!(!ran.stderr.contains("reached"), "{ran:#?}");
        }
        hold("150M", "memfd copied 60")
            .exits(137)
            .says("reached its --memory limit");
    }
}

#[test]
fn sampling_leaves_out_the_hosts_shared_memory() {
    let world = World::new();
    let before = format!("{HOLD} /dev/shm written 0; {HOLD} segment written 0");
    for flag in ["", "--without namespaces"] {
        let script = "sh -c 'truncate -s 1G /tmp/sparse; sleep 0.15'";
        let ran = sampled(&world, &before, &format!("{flag} --memory 64M -- {script}")).ok();
        assert!(!ran.stderr.contains("reached"), "{ran:#?}");
    }
}

/// Before Linux 6.4 the only other way to it is a file that init cannot open. The filter kills whoever asks.
#[test]
fn sampling_does_not_ask_the_kernel_for_the_auxiliary_vector() {
    let filtered = |command: &str| {
        let script = format!(
            "mount -t tmpfs none /sys/fs/cgroup; python3 -S $PROGRAMS/host_filter.py no-auxv {command}"
        );
        Ran::of(
            World::new()
                .program("unshare")
                .args(["-Urm", "bash", "-ec", &script]),
        )
    };
    filtered(
        "/usr/bin/python3 -Sc 'import ctypes; ctypes.CDLL(None).prctl(0x41555856, 0, 0, 0, 0)'",
    )
    .fails();
    filtered("$RINGFENCE run --memory 1G -- sleep 0.2")
        .ok()
        .says("sampling enforces --memory");
}

#[test]
fn a_limit_on_processes_fires_and_is_named() {
    let world = World::new();
    let spawn = |count, seconds| {
        format!(
            "python3 -Sc 'import subprocess as s; [c.wait() for c in [s.Popen([\"sleep\", \"{seconds}\"]) for _ in range({count})]]'"
        )
    };
    for host in MAIN_HOSTS {
        world.run(host, &["--pids", "10"], &spawn(4, 0)).ok();
        world
            .run(host, &["--pids", "10"], &spawn(60, 60))
            .fails()
            .says("reached its --pids limit");
    }
    without_cgroups(&world, &format!("--pids 10 -- {}", spawn(4, 0)))
        .ok()
        .says("sampling enforces --pids");
    without_cgroups(&world, &format!("--pids 10 -- {}", spawn(60, 60)))
        .fails()
        .says("reached its --pids limit");
}

#[test]
fn a_device_needs_its_grant() {
    let world = World::prepared("touch $OUT/gpu");
    // A harmless device under another name, in a mount namespace of the test's own.
    let run = |flags: &str| {
        let script = format!(
            "mount --bind /dev/zero $OUT/gpu; $RINGFENCE run {flags} -- bash -ec 'echo > $OUT/gpu; head -c2 $OUT/gpu'"
        );
        Ran::of(
            world
                .program("unshare")
                .args(["-Urm", "bash", "-ec", &script]),
        )
    };
    for flag in ["", "--without gate", "--without namespaces"] {
        run(&format!("{flag} --device $OUT/gpu"))
            .ok()
            .prints("\0\0");
        run(&format!("{flag} --write $OUT")).fails();
    }
    world
        .run(FULL, &["--device", "$OUT/gpu"], "true")
        .exits(125)
        .says("is not a device");
}
