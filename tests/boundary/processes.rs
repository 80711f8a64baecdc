//! Privileges, exit status, signals and clean-up.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn the_command_has_no_privileges() {
    let world = World::new();
    for host in all_hosts() {
        let status = world
            .run(
                host,
                &[],
                "grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | uniq",
            )
            .ok();
        status.prints("0000000000000000\n1\n2\n");
    }
    DenialCheck::default().denies(&all_hosts(), &["unshare -U true"]);
}

fn errno_of(call: &str) -> String {
    format!(
        "python3 -Sc \"import ctypes as c, errno; l = c.CDLL(None, use_errno=True); print(l.syscall({call}) < 0 and errno.errorcode[c.get_errno()])\""
    )
}

#[test]
fn other_ways_into_the_kernel_are_closed() {
    let world = World::new();
    // io_uring_setup, clone3 and fsopen have these numbers on every architecture.
    for call in [
        "425, 1, c.create_string_buffer(120)",
        "435, 0, 0",
        "430, b'tmpfs', 0",
    ] {
        assert_ne!(
            world.host(&errno_of(call)).ok().stdout,
            "ENOSYS\n",
            "{call}"
        );
        for host in MAIN_HOSTS {
            world
                .run(host, &[], &errno_of(call))
                .ok()
                .prints("ENOSYS\n");
        }
    }
    DenialCheck::default().denies(
        &MAIN_HOSTS,
        &["python3 -Sc 'import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)'"],
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_32_bit_entry_point_is_closed() {
    let prepare = r#"echo 'int main(void) { int r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return r < 0; }' | cc -xc - -o getpid"#;
    DenialCheck {
        prepare,
        ..DenialCheck::default()
    }
    .denies(&MAIN_HOSTS, &["./getpid"]);
}

#[test]
fn a_landlock_layer_that_the_gate_would_bypass_is_unsupported() {
    let (world, version) = (World::new(), errno_of("444, 0, 0, 1"));
    world.run(NO_GATE, &[], &version).ok().prints("False\n");
    world.run(FULL, &[], &version).ok().prints("ENOTSUP\n");
}

#[test]
fn the_exit_status_passes_through() {
    let world = World::prepared("echo 'exit 9' > script; cp script plain; chmod +x script");
    for host in MAIN_HOSTS {
        for (script, status) in [
            ("exit 0", 0),
            ("exit 42", 42),
            ("kill -TERM $$", 143),
            ("kill -SEGV $$", 139),
        ] {
            world.run(host, &[], script).exits(status);
        }
        let run = |program| Ran::of(world.ringfence(host, "run", &["--"]).arg(program));
        run("./script").exits(9);
        run("./plain").exits(126).says("./plain: cannot execute");
        run("no\x1bsuch")
            .exits(127)
            .says("no\\x1bsuch: command not found");
    }
    assert_eq!(world.run(FULL, &[], "true").ok().stderr, "");
}

#[test]
fn signals_to_the_launcher_reach_the_command() {
    let world = World::new();
    for host in MAIN_HOSTS {
        for (signal, name) in [
            (Signal::TERM, "TERM"),
            (Signal::INT, "INT"),
            (Signal::HUP, "HUP"),
            (Signal::USR1, "USR1"),
        ] {
            let script = format!(
                "exec python3 -Suc \"import signal as s, sys; w = [s.SIG{name}]; s.pthread_sigmask(s.SIG_BLOCK, w); print('ready'); s.sigwait(w); sys.exit(7)\""
            );
            let mut running = Running::start(&mut world.confined(host, &[], &script));
            assert_eq!(running.line(), "ready");
            running.signal(signal);
            assert_eq!(running.line(), "");
            assert_eq!(running.status(), 7);
        }
    }
}

#[test]
fn an_outside_process_cannot_be_touched() {
    let world = World::new();
    let mut command = world.shell("trap : USR1 IO; echo ready; while read; do :; done");
    let mut outsider = Running::start(std::os::unix::process::CommandExt::process_group(
        &mut command,
        0,
    ));
    assert_eq!(outsider.line(), "ready");
    let pid = outsider.child.id();
    for attempt in [
        format!("kill -USR1 {pid}"),
        format!("kill -USR1 -- -{pid}"),
        format!(
            "python3 -Sc 'import os, signal; signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGUSR1)'"
        ),
        format!("prlimit --pid {pid} --core=0:0"),
        format!("renice -n 19 -p {pid}"),
        format!("taskset -p 1 {pid}"),
        format!(
            "python3 -Sc 'import ctypes; raise SystemExit(ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0))'"
        ),
    ] {
        for host in all_hosts() {
            world.run(host, &[], &attempt).fails();
        }
        world.host(&attempt).ok();
    }
}

#[test]
fn init_cannot_be_signalled_or_traced() {
    let world = World::new();
    for host in all_hosts() {
        world
            .run(
                host,
                &[],
                "kill -STOP $PPID || :; kill -KILL $PPID || :; touch new; cat file",
            )
            .ok()
            .prints("one\n");
        let seize = |pid| {
            format!(
                "python3 -Sc \"import ctypes; raise SystemExit(ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0))\"; :"
            )
        };
        world.run(host, &[], &seize("$PPID")).fails();
        world
            .run(host, &[], &format!("sleep 60 & {}", seize("$!")))
            .ok();
    }
}

/// Each holds the output pipe, so the end of that pipe means that all have gone.
const BACKGROUND_PROCESSES: &str = "sleep 600 & setsid sleep 600 & (setsid bash -c 'trap \"\" TERM HUP; (sleep 600 &); sleep 600' &); echo ready; read";

#[test]
fn nothing_outlives_the_command_the_launcher_or_init() {
    let world = World::new();
    for host in all_hosts() {
        for (ending, status) in [("command", 0), ("launcher", -9), ("init", 125)] {
            let mut running = Running::start(
                world
                    .confined(host, &[], BACKGROUND_PROCESSES)
                    .stderr(std::process::Stdio::null()),
            );
            assert_eq!(running.line(), "ready");
            match ending {
                "command" => running.proceed(),
                "launcher" => running.signal(Signal::KILL),
                _ => rustix::process::kill_process(running.init(), Signal::KILL).unwrap(),
            }
            assert_eq!(running.line(), "");
            assert_eq!(running.status(), status, "{host:?} {ending}");
        }
    }
}

#[test]
fn a_killed_runs_temporary_directory_is_swept_later() {
    let world = World::new();
    let mut running = Running::start(&mut world.confined(NO_NAMESPACES, &[], "echo $TMPDIR; read"));
    let dir = running.line();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    world.run(NO_NAMESPACES, &[], "true").ok();
    assert!(
        std::fs::exists(&dir).unwrap(),
        "a directory in use was swept"
    );
    let init = running.init();
    running.signal(Signal::STOP);
    rustix::process::kill_process(init, Signal::KILL).unwrap();
    running.signal(Signal::KILL);
    eventually("the sweep", || {
        world.run(NO_NAMESPACES, &[], "true").ok();
        !std::fs::exists(&dir).unwrap()
    });
}

#[test]
fn an_administrators_calls_fail_as_for_an_ordinary_user() {
    // These arguments would change nothing even with the right to.
    for call in [
        "chroot(b'/')",
        "sethostname(None, -1)",
        "setdomainname(None, -1)",
    ] {
        let script = errno_of("").replace("syscall()", call);
        World::new().run(FULL, &[], &script).ok().prints("EPERM\n");
    }
}
