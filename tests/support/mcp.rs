//! Drives `ringfence mcp` with the official Python SDK.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde_json::json;

use super::{Host, Running, World, installed, not_empty, programs};

const PYTHON: &str = "/usr/bin/python3";

/// Importing the SDK takes longer than most scenarios do, so one process imports it and forks for
/// each. That process ends when this one does, at the end of its input.
static FORK_SERVER: LazyLock<Mutex<Running>> = LazyLock::new(|| {
    let mut command = Command::new(PYTHON);
    command
        .env_clear()
        .env("LANG", "C.UTF-8")
        .env("PYTHONPATH", installed("mcp_sdk"));
    command
        .current_dir("/")
        .arg("-B")
        .arg(programs().join("mcp_fork_server.py"));
    let mut server = Running::start(&mut command);
    assert_eq!(server.line(), "ready");
    Mutex::new(server)
});

/// Runs the function `name` of `programs/mcp_scenarios.py` in a new world for each host.
pub fn mcp_scenario(name: &str, hosts: &[Host]) {
    for &host in not_empty(hosts) {
        let world = World::new();
        let fifo = world.root.path().join("scenario-output");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();

        let broker = world.ringfence(host, "mcp", &[]);
        let mut arguments = vec![name, broker.get_program().to_str().unwrap()];
        arguments.extend(broker.get_args().map(|argument| argument.to_str().unwrap()));
        let variables: BTreeMap<_, _> = broker
            .get_envs()
            .map(|(name, value)| (name.to_str().unwrap(), value.unwrap().to_str().unwrap()))
            .collect();
        let request = json!({
            "arguments": arguments,
            "directory": world.workspace,
            "variables": variables,
            "output": fifo,
        });
        {
            let server = FORK_SERVER.lock().unwrap();
            writeln!(server.child.stdin.as_ref().unwrap(), "{request}").unwrap();
        }

        let output = fs::read(&fifo).unwrap();
        let output = String::from_utf8_lossy(&output);
        assert!(
            output.contains("\nthe scenario passed\n"),
            "{name} on {host:?}:\n{output}"
        );
    }
}
