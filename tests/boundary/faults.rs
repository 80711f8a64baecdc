//! Killed processes, a damaged state directory, and the broker's limits. `scripts/stress` tries many more.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const STATE: &str = ".local/state/ringfence";

/// `ringfence mcp` and a client that can send many calls at once, and approves whatever it is asked for the run.
struct Broker(Running);

impl Broker {
    fn start(world: &World, host: Host) -> Self {
        let mut broker = Self(Running::start(&mut world.ringfence(host, "mcp", &[])));
        let hello = json!({
            "protocolVersion": "2025-06-18", "capabilities": { "elicitation": {} },
            "clientInfo": { "name": "test", "version": "1" },
        });
        broker.send(json!({ "id": 0, "method": "initialize", "params": hello }));
        broker.result();
        broker
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let line = format!("{message}\n");
        self.0
            .child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }

    fn result(&mut self) -> Value {
        loop {
            let mut message: Value = serde_json::from_str(&self.0.line()).unwrap();
            if message["method"].is_null() {
                return message["result"]["structuredContent"].take();
            }
            let yes = json!({ "action": "accept", "content": { "scope": "run" } });
            self.send(json!({ "id": message["id"], "result": yes }));
        }
    }

    fn calls(&mut self, count: usize, name: &str, arguments: Value) -> Vec<Value> {
        let call = json!({ "name": name, "arguments": arguments });
        (1..=count)
            .for_each(|id| self.send(json!({ "id": id, "method": "tools/call", "params": call })));
        (0..count).map(|_| self.result()).collect()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.calls(1, name, arguments).remove(0)
    }
}

fn store(world: &World, name: &str, entries: Value) {
    fs::write(
        world.home.join(STATE).join(name),
        json!({ "version": 1, "entries": entries }).to_string(),
    )
    .unwrap();
}

#[test]
fn a_broker_runs_128_jobs_and_another_once_one_is_stopped() {
    let world = World::new();
    let mut broker = Broker::start(&world, FULL);
    let sleep = json!({ "command": ["sleep", "600"], "background": true });
    let jobs = broker.calls(128, "run_command", sleep);
    assert!(
        jobs.iter().all(|job| job["status"] == "running"),
        "{jobs:?}"
    );
    let refused = broker.call("run_command", json!({ "command": "touch early" }));
    assert_eq!(
        refused["notes"],
        json!(["128 jobs are running; `stop` one first"])
    );
    assert_eq!(
        broker.call("stop", json!({ "job": jobs[0]["job"] }))["status"],
        "stopped"
    );
    assert_eq!(
        broker.call("run_command", json!({ "command": "test ! -e early" }))["exit_status"],
        0
    );
}

#[test]
fn a_run_that_remembers_1024_answers_asks_no_more() {
    let world = World::new();
    let grant = |number| json!({ "id": "", "time": "", "workspace": world.workspace, "kind": "host", "subject": format!("h{number}.test") });
    store(&world, "grants.json", (0..1023).map(grant).collect());
    let mut broker = Broker::start(&world, FULL);
    let mut request = |host| {
        broker.call(
            "request_permission",
            json!({ "kind": "host", "subject": host, "justification": "" }),
        )
    };
    assert_eq!(request("last.test")["status"], "done");
    assert_eq!(
        request("surplus.test")["notes"],
        json!(["refused: this run has asked about too many things"])
    );
    assert_eq!(request("last.test")["status"], "done");
}

#[test]
fn trust_of_version_1_is_read() {
    let (world, text) = (
        World::prepared("mkdir .ringfence"),
        "sandbox_mode = 'danger-full-access'",
    );
    let file = world.workspace.join(".ringfence/config.toml");
    fs::write(&file, text).unwrap();
    world.run(FULL, &[], "touch $OUT/a").fails();
    let framed = |part: &str| [&(part.len() as u64).to_be_bytes(), part.as_bytes()].concat();
    fs::write(
        world.outside.join("framed"),
        [framed(file.to_str().unwrap()), framed(text)].concat(),
    )
    .unwrap();
    let sha256 = &world.host("sha256sum $OUT/framed").ok().stdout[..64];
    let time = "2026-01-01T00:00:00.000Z";
    store(
        &world,
        "trust.json",
        json!([{ "workspace": world.workspace, "sha256": sha256, "time": time }]),
    );
    world.run(FULL, &[], "touch $OUT/a").ok();
}

#[test]
fn an_inbox_of_version_1_is_read_and_answered() {
    let world = World::prepared(&format!("mkdir ~/{STATE}/runs"));
    let presence = fs::File::create(world.home.join(STATE).join("runs/0000000a")).unwrap();
    presence.lock().unwrap();
    let question = json!({
        "id": "q", "kind": "write", "subject": "/data", "detail": "create /data/a", "rule": null, "justification": null,
        "commands": ["make"], "workspace": "/work", "cwd": "/work", "scopes": ["once", "run"], "for_person": true,
    });
    let (run, time) = ("0000000a", "2026-01-01T00:00:00.000Z");
    let items = json!([
        { "id": "q", "run": run, "time": time, "type": "question", "question": question, "answer": null },
        { "id": "b", "run": run, "time": time, "type": "breaker", "workspace": "/work", "reset": false },
        { "id": "d", "run": run, "time": time, "type": "denial", "question": question, "rationale": "No.", "action": "00", "retry": false },
    ]);
    store(&world, "inbox.json", items.clone());
    assert_eq!(
        world.host("$RINGFENCE approve --json").ok().json()["items"],
        items
    );
    let stored = world
        .host(&format!(
            "$RINGFENCE approve q --scope run; cat ~/{STATE}/inbox.json"
        ))
        .ok()
        .json();
    assert_eq!(
        (&stored["version"], &stored["entries"][0]["answer"]),
        (&json!(1), &json!({ "allow": "run" }))
    );
}

#[test]
fn a_log_of_version_1_is_read_across_its_files() {
    let world = World::new();
    let lines = [
        r#"{"version":1,"time":"2026-01-01T00:00:00.000Z","run":"0000000a","workspace":"/work","event":"launch","command":"make","policy":":workspace","approval_policy":"never","full_access":false}"#,
        r#"{"version":1,"time":"2026-01-01T00:00:01.000Z","run":"0000000a","workspace":"/work","event":"end","outcome":"exited","error":null,"exit_status":2}"#,
    ];
    for (name, line) in ["audit.1.jsonl", "audit.jsonl"].into_iter().zip(lines) {
        fs::write(world.home.join(STATE).join(name), format!("{line}\n")).unwrap();
    }
    world
        .host("$RINGFENCE run -- true; $RINGFENCE log --run 0000000a")
        .ok()
        .prints(
            "2026-01-01T00:00:00.000Z  0000000a  launch    make  policy=:workspace\n\
         2026-01-01T00:00:01.000Z  0000000a  end       exited  exit_status=2\n",
        );
}

#[test]
fn a_question_that_cannot_be_stored_is_refused_at_once() {
    let world = World::prepared(&format!(
        "printf '{{\"version\": 1, \"ent' > ~/{STATE}/inbox.json"
    ));
    let ran = world.run(
        FULL,
        &["-a", "on-request", "--timeout", "60s"],
        "touch $OUT/a",
    );
    ran.fails()
        .says("the question cannot be put")
        .says("inbox.json");
}

#[test]
fn a_full_state_disk_keeps_what_is_stored_and_says_what_is_not() {
    let script = format!(
        "mount -t tmpfs -o size=64k full ~/{STATE}; mkdir .ringfence; touch .ringfence/config.toml
        echo 'prefix_rule([\"ls\"], decision = \"forbidden\")' > ~/.config/ringfence/rules/a.rules
        $RINGFENCE trust --yes >&2; cp ~/{STATE}/trust.json $OUT
        fill() {{ cat /dev/zero >> ~/{STATE}/ballast 2> /dev/null || true; }}
        fill; $RINGFENCE trust --revoke 2>&1 || true
        rm ~/{STATE}/audit.jsonl; fill; $RINGFENCE mcp 2>&1 || true; $RINGFENCE run -- ls 2>&1 || true
        cmp ~/{STATE}/trust.json $OUT/trust.json; test ! -e ~/{STATE}/trust.new"
    );
    let world = World::prepared("mkdir -p ~/.config/ringfence/rules");
    let unshare = [
        "--map-current-user",
        "--keep-caps",
        "--mount",
        "bash",
        "-ec",
        &script,
    ];
    let said = Ran::of(world.program("unshare").args(unshare)).ok().stdout;
    let count = |text| said.matches(text).count();
    assert_eq!(
        (
            count("trust.json: No space left"),
            count("audit.jsonl: No space left")
        ),
        (1, 3),
        "{said}"
    );
}

/// Starts `task --apply` with a `git` that stalls once it has done its work, if its arguments match `pattern`.
fn stuck_task(world: &World, host: Host, pattern: &str) -> Running {
    let git = world.outside.join("git");
    let stick = format!("case $* in {pattern}) git \"$@\"; exec sleep 60;; esac");
    fs::write(
        &git,
        format!("#!/bin/sh\nPATH=${{PATH#*:}}\n{stick}\nexec git \"$@\""),
    )
    .unwrap();
    fs::set_permissions(git, PermissionsExt::from_mode(0o755)).unwrap();
    let agent = "echo two > file; mkdir new; echo z > new/z";
    let mut command = world.task_command(host, "", &["--apply", "--command", agent]);
    Running::start(command.env(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", world.outside.display()),
    ))
}

#[test]
fn a_kill_during_apply_puts_the_files_back() {
    in_parallel(
        [(FULL, true), (FULL, false), (NO_NAMESPACES, true)],
        |(host, kills_supervisor)| {
            let world = World::new();
            let mut running = stuck_task(&world, host, "*' apply '*nowarn");
            eventually("the change", || world.workspace.join("new/z").exists());
            if kills_supervisor {
                running.signal(Signal::KILL);
            } else {
                world
                    .host(&format!(
                        "kill -KILL $(pgrep --newest --parent {})",
                        running.child.id()
                    ))
                    .ok();
            }
            assert_eq!(running.status(), if kills_supervisor { -9 } else { 125 });
            eventually("the clean-up", || !world.is_busy());
            world.host("ls -A; cat file").prints(".git\nfile\none\n");
        },
    );
}

#[test]
fn a_git_step_whose_init_is_killed_does_not_run_again() {
    let world = World::new();
    let mut running = stuck_task(&world, FULL, "*read-tree*");
    eventually("the checkout", || {
        world
            .clones()
            .iter()
            .any(|clone| clone.join("work/file").exists())
    });
    world
        .host(&format!(
            "kill -KILL $(pgrep -P $(pgrep --newest -P {}))",
            running.child.id()
        ))
        .ok();
    let report: String = std::iter::repeat_with(|| running.line())
        .take_while(|line| !line.is_empty())
        .collect();
    assert!(
        running.status() == 125 && report.contains("init was killed"),
        "{report}"
    );
}

#[test]
fn what_an_apply_has_left_is_named_and_kept() {
    let world = World::prepared("mkdir .ringfence-undo-0000000a");
    let ran = world
        .task(FULL, "", &["--apply", "--command", "touch new"])
        .ok();
    ran.says("has not finished; .ringfence-undo-0000000a has the files");
    world
        .host("ls -A")
        .prints(".git\n.ringfence-undo-0000000a\nfile\nnew\n");
}

#[test]
fn a_client_that_knows_of_no_proxy_learns_that_the_resolver_failed() {
    let (world, flags) = (World::with_servers(), ["--allow-host", "*.test"]);
    world
        .run(FULL, &flags, &format!("{CURL_DIRECT} absent.test"))
        .fails()
        .says("cannot resolve absent.test");
    let fall_back = format!("{CURL_DIRECT} absent.test || {CURL_DIRECT} allowed.test/hello");
    world
        .run(FULL, &flags, &fall_back)
        .ok()
        .prints("hello\n")
        .denied_nothing();
}

#[test]
fn a_broker_without_namespaces_takes_its_temporary_files_with_it() {
    let world = World::new();
    let mut broker = Broker::start(&world, NO_NAMESPACES);
    let made = broker.call("run_command", json!({ "command": "mktemp -p /tmp" }));
    let made = made["output"].as_str().unwrap().trim();
    assert!(fs::exists(made).unwrap());
    assert_eq!(broker.0.status(), 0);
    assert!(!fs::exists(made).unwrap(), "{made} is left");
}
