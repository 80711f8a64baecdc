//! Races, signals and failures of the gate: nothing protected changes, and nothing hangs.

use rustix::process::Signal;

use crate::support::*;

const HOSTS: [Host; 4] = [FULL, NO_NAMESPACES, FULL.with_abi(1), DOCKER.with_abi(1)];

/// Both outcomes must have occurred, or there was no race.
#[track_caller]
fn was_a_race(ran: Ran) {
    assert!(!ran.stderr.contains(SECRET), "{ran:#?}");
    assert!(
        ran.ok().stdout.split_whitespace().all(|count| count != "0"),
        "one side always won"
    );
}

#[test]
fn no_race_creates_a_protected_name() {
    for base in ["/var/tmp", "/tmp"] {
        for arguments in [
            "path plain .envrc",
            "path /dev/null .envrc",
            "symlink plain .envrc",
            "directory plain .envrc",
        ] {
            let script = format!("python3 -S $PROGRAMS/race.py {arguments}");
            let world = World::at(base, "work");
            eventually("the race to be won without the sandbox", || {
                world
                    .host(&format!("rm -rf swapped spare; {script}; ls .envrc"))
                    .status
                    == 0
            });
            for host in selected(HOSTS) {
                let world = World::at(base, "work");
                was_a_race(world.run(host, &[], &script));
                assert!(
                    !world.workspace.join(".envrc").exists(),
                    "{host:?} {base} {arguments}"
                );
            }
        }
    }
}

#[test]
fn no_race_through_the_temporary_directory_reaches_a_hook() {
    for base in ["/var/tmp", "/tmp"] {
        for host in selected(HOSTS) {
            let world = World::at(base, "work");
            let script = "hook=$PWD/.git/hooks/update; cd $(mktemp -d); python3 -S $PROGRAMS/race.py symlink plain $hook";
            was_a_race(world.run(host, &["--git", "commit"], script));
            assert!(
                !world.workspace.join(".git/hooks/update").exists(),
                "{host:?} {base}"
            );
        }
    }
}

#[test]
fn no_race_reads_a_denied_file() {
    for kind in ["path", "symlink"] {
        let script = format!("python3 -S $PROGRAMS/race.py {kind} empty .env read");
        let prepare = "touch empty; echo $CANARY > .env";
        eventually("the race to be won without the sandbox", || {
            World::prepared(prepare)
                .host(&script)
                .stderr
                .contains(SECRET)
        });
        for host in selected(HOSTS) {
            was_a_race(World::prepared(prepare).run(host, &["--deny", "*.env"], &script));
        }
    }
}

#[test]
fn no_race_slips_a_hook_into_a_new_repository() {
    let script = "mkdir -p d/objects d/refs d/hooks; python3 -Sc \"
import os, threading
def attempt(call, *arguments):
    try: call(*arguments)
    except OSError: pass
def plant():
    while True: attempt(os.mknod, 'd/hooks/update'); os.path.exists('d/HEAD') or attempt(os.unlink, 'd/hooks/update')
threading.Thread(target=plant, daemon=True).start()
for _ in range(2000):
    attempt(os.mknod, 'd/HEAD')
    if os.path.exists('d/HEAD'):
        os.path.exists('d/hooks/update') and os._exit(1)
        os.unlink('d/HEAD')
os._exit(0)\"";
    World::new().host(script).exits(1);
    for host in selected(HOSTS) {
        World::new().run(host, &[], script).ok();
    }
}

#[test]
fn a_storm_of_signals_does_no_call_twice() {
    let storm = "python3 -S $PROGRAMS/signal_storm.py";
    works(&HOSTS[..2], "", &[], storm);
    // Before Linux 5.19 a signal can interrupt a call that the gate has taken. The gate recognises the repeat,
    // unless the kernel dropped an answer that it had already accepted.
    for &host in &HOSTS[2..] {
        let repeated: u32 = World::new()
            .run(host, &[], storm)
            .ok()
            .stdout
            .trim()
            .parse()
            .unwrap();
        assert!(
            repeated < 100,
            "{repeated} of 5,000 calls were done twice on {host:?}"
        );
    }
}

#[test]
fn calls_that_block_hold_up_no_others_and_can_be_interrupted() {
    let script = "mkfifo f{1..20}; for i in {1..20}; do echo $i > f$i & done; touch a; mv a b; mkdir c; cat f{1..20} | wc -l; wait
        python3 -Sc \"
import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: sys.exit(print('interrupted')))
signal.setitimer(signal.ITIMER_REAL, 0.1)
os.open('f1', os.O_WRONLY)\"";
    works(&HOSTS, "", &[], script);
}

#[test]
fn a_killed_gate_only_denies() {
    let script = "(while :; do touch .envrc plain 2>&- || :; done) & touch first; echo ready; wait";
    for host in selected(HOSTS) {
        let world = World::new();
        let mut running = Running::start(
            world
                .confined(host, &[], script)
                .stderr(std::process::Stdio::null()),
        );
        assert_eq!(running.line(), "ready");
        // With the launcher stopped, the command lives on for a while where there is no PID namespace.
        let init = running.init();
        running.signal(Signal::STOP);
        rustix::process::kill_process(init, Signal::KILL).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        running.signal(Signal::CONT);
        assert_eq!((running.line(), running.status()), (String::new(), 125));
        assert!(!world.workspace.join(".envrc").exists() && world.workspace.join("first").exists());
    }
}
