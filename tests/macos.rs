//! Drives the macOS back end: on a Mac, and on Linux under `scripts/macos imitate`, where nothing is confined.
#![cfg(any(target_os = "macos", imitate_macos))]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

struct World(tempfile::TempDir);

impl World {
    fn unproved() -> Self {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        ["home", "work/.git"]
            .iter()
            .for_each(|name| fs::create_dir_all(dir.path().join(name)).unwrap());
        Self(dir)
    }

    /// The imitation cannot pass the probe. Its `sandbox-exec` keeps the record that the probe gives its own launch.
    fn new() -> Self {
        let world = Self::unproved();
        if cfg!(imitate_macos) {
            let state = world.0.path().join("home/.local/state/ringfence");
            fs::create_dir_all(&state)
                .and_then(|()| fs::copy("/run/hosts.json", state.join("hosts.json")))
                .unwrap();
        }
        world
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringfence"));
        command
            .args(arguments)
            .current_dir(self.0.path().join("work"))
            .env_clear();
        command
            .env("HOME", self.0.path().join("home"))
            .env("PATH", "/usr/bin:/bin")
            .env("A_TOKEN", "secret");
        command
    }

    fn run(&self, flags: &[&str], script: &str) -> Output {
        self.command(&[&["run"], flags, &["--", "bash", "-c", script]].concat())
            .output()
            .unwrap()
    }
}

#[track_caller]
fn expect(output: &Output, status: i32, stdout: &str) {
    assert_eq!(
        (
            output.status.code(),
            &*String::from_utf8_lossy(&output.stdout)
        ),
        (Some(status), stdout),
        "{output:?}"
    );
}

#[test]
fn the_first_launch_runs_the_probe_and_obeys_it() {
    let world = World::unproved();
    let (first, second) = (world.run(&[], "echo ran"), world.run(&[], "echo ran"));
    let has_probed =
        |output: &Output| String::from_utf8_lossy(&output.stderr).contains("probing the sandbox");
    let doctor: Value = serde_json::from_slice(
        &world
            .command(&["doctor", "--json"])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let seen = (
        has_probed(&first),
        has_probed(&second),
        doctor["proof"]["time"].is_string(),
    );
    if cfg!(imitate_macos) {
        expect(&first, 125, "");
        assert!(
            String::from_utf8_lossy(&first.stderr).contains("read-ssh-key"),
            "{first:?}"
        );
        expect(&world.command(&["mcp"]).output().unwrap(), 125, "");
        assert_eq!(seen, (true, true, false));
    } else {
        expect(&first, 0, "ran\n");
        assert_eq!(seen, (true, false, true));
    }
    assert_eq!(doctor["platform"], "macos");
}

#[test]
fn statuses_variables_and_limits_are_as_on_linux() {
    let world = World::new();
    expect(
        &world.run(
            &["--env", "B=2"],
            "echo $A_TOKEN$B; touch $TMPDIR/a made; exit 3",
        ),
        3,
        "2\n",
    );
    expect(
        &world
            .command(&["run", "--", "no-such-program"])
            .output()
            .unwrap(),
        127,
        "",
    );
    expect(&world.run(&[], "kill -TERM $$"), 143, "");
    expect(&world.run(&["--timeout", "1s"], "sleep 60"), 124, "");
    expect(
        &world.run(
            &["--pids", "4"],
            "for n in 1 2 3 4 5 6 7 8; do sleep 60 & done; wait",
        ),
        137,
        "",
    );
    expect(&world.run(&["--yolo"], "echo $A_TOKEN"), 0, "secret\n");
    expect(
        &world.command(&["agent", "codex"]).output().unwrap(),
        125,
        "",
    );
}

/// The straggler keeps the output open, so its end is the end of that.
#[test]
fn nothing_outlives_the_command_or_the_launcher() {
    let world = World::new();
    let straggler =
        "perl -MPOSIX -e 'fork and exit; setsid; fork and exit; sleep 20; print 1'; echo $TMPDIR";
    for ending in ["", "; sleep 20"] {
        let mut launcher = world
            .command(&["run", "--", "bash", "-c", &format!("{straggler}{ending}")])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut output, mut dir, mut rest) = (
            BufReader::new(launcher.stdout.take().unwrap()),
            String::new(),
            String::new(),
        );
        output.read_line(&mut dir).unwrap();
        if !ending.is_empty() {
            launcher.kill().unwrap();
        }
        output
            .read_to_string(&mut rest)
            .and_then(|_| launcher.wait())
            .unwrap();
        assert!(
            dir.contains("/ringfence-") && rest.is_empty(),
            "{dir}{rest}"
        );
    }
}

#[test]
fn a_terminal_is_relayed() {
    let world = World::new();
    let (master, slave) = ringfence_sys::fs::open_terminal().unwrap();
    let mut command = world.command(&[
        "run",
        "--",
        "bash",
        "-c",
        "read line < /dev/tty; test -t 0 && echo $line",
    ]);
    ringfence_sys::process::lead_terminal_session(command.stdin(slave));
    rustix::io::write(&master, b"typed\n").unwrap();
    expect(&command.output().unwrap(), 0, "typed\n");
}

#[test]
fn the_proxy_carries_what_is_allowed_for_whoever_has_the_password() {
    let (world, server) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut client = server.accept().unwrap().0;
        BufReader::new(&client)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.1 204 None\r\n\r\n").unwrap();
    });
    let script = format!(
        "get() {{ curl -so /dev/null -w '%{{http_code}} ' --noproxy '' \"$@\"; }}
        get -x ${{http_proxy#*@}} {address}; get {address}; get http://example.com"
    );
    expect(
        &world.run(&["--allow-host", &address], &script),
        0,
        "407 204 403 ",
    );
}

#[test]
fn the_broker_serves_a_call() {
    let world = World::new();
    let mut broker = world
        .command(&["mcp"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
    let call = json!({ "name": "run_command", "arguments": { "command": "echo $((6 * 7))x" } });
    for message in [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }),
    ] {
        writeln!(broker.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
    let answer = BufReader::new(broker.stdout.take().unwrap())
        .lines()
        .nth(1)
        .unwrap()
        .unwrap();
    broker.wait().unwrap();
    assert!(answer.contains("42x"), "{answer}");
}

#[test]
#[cfg(target_os = "macos")]
fn ordinary_work_succeeds_and_protected_names_hold() {
    let world = World::new();
    expect(
        &world.run(
            &[],
            "set -e; cat <(echo a) > $(mktemp); mkdir d; mv d e; rmdir e; cat <<< b",
        ),
        0,
        "b\n",
    );
    let attempt = "touch .git/a || touch ../a || cat .env || echo refused";
    fs::write(world.0.path().join("work/.env"), "").unwrap();
    expect(&world.run(&["--deny", "**/.env"], attempt), 0, "refused\n");
    expect(&world.run(&["--yolo"], attempt), 0, "");
}
