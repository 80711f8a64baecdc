//! A world with the real Codex and Claude Code, a scripted model, and no network but its own loopback.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde_json::{Value, json};

use super::{FULL, Host, Ran, World, installed};

pub const HARNESSES: [&str; 2] = ["codex", "claude"];
pub const MODEL_URL: &str = "http://127.0.0.1:8099";
/// The API key for both vendors.
pub const KEY: &str = "made-up-provider-key-51c9";
const RECORDS: &str = ".local/state/ringfence/eligibility.json";

/// The way in which `ringfence agent` takes over this harness's commands.
pub fn agent_mechanism(harness: &str) -> &'static str {
    match harness {
        "codex" => "executor",
        "claude" => "prefix",
        _ => panic!("{harness} is no harness"),
    }
}

/// A script for the model: three writes that the reviewer is asked about, and a command after them.
pub fn three_outside_writes() -> Value {
    let write = |name: &str| json!({ "run": format!("echo x > $OUT/{name}") });
    json!([write("a"), write("b"), write("c"), { "run": "touch went-on" }])
}

pub struct HarnessFixture(pub World);

impl std::ops::Deref for HarnessFixture {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl HarnessFixture {
    /// Both harnesses are on `PATH` as `$OUT/bin`, have a key, and talk to `programs/model.py`.
    pub fn new() -> Self {
        let mut world = World::new();
        world.start_servers("-BS", "model.py", &[]);
        let fixture = Self(world);
        fs::create_dir(fixture.outside.join("bin")).unwrap();
        for harness in HARNESSES {
            std::os::unix::fs::symlink(
                installed(harness),
                fixture.outside.join("bin").join(harness),
            )
            .unwrap();
        }
        fixture.put(
            ".codex/auth.json",
            &json!({ "OPENAI_API_KEY": KEY }).to_string(),
        );
        fixture.configure_codex("");
        fixture.configure_claude(json!({}));
        fixture.script(json!([]));
        fixture
    }

    /// A fixture in which `ringfence agent` starts this harness without running the probe first.
    pub fn for_agent(harness: &str) -> Self {
        let fixture = Self::new();
        fixture.record_probe(FULL, harness, agent_mechanism(harness));
        fixture
    }

    /// Writes a file in the home directory.
    pub fn put(&self, name: &str, content: &str) {
        let path = self.home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn configure_codex(&self, toml: &str) {
        self.put(
            ".codex/config.toml",
            &format!("openai_base_url = '{MODEL_URL}/v1'\n{toml}"),
        );
    }

    pub fn configure_claude(&self, mut settings: Value) {
        settings["env"]["ANTHROPIC_BASE_URL"] = MODEL_URL.into();
        settings["env"]["ANTHROPIC_API_KEY"] = KEY.into();
        self.put(".claude/settings.json", &settings.to_string());
    }

    /// The steps of each turn from now on. `programs/model.py` lists their forms.
    pub fn script(&self, steps: Value) {
        fs::write(self.outside.join("script.json"), steps.to_string()).unwrap();
    }

    /// What the model has been sent since the last call: each request's `path`, `key` and `body`.
    pub fn requests(&self) -> Vec<Value> {
        let path = self.outside.join("requests.jsonl");
        let log = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        log.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The bodies of those requests.
    pub fn request_bodies(&self) -> String {
        self.requests()
            .iter()
            .map(|request| request["body"].as_str().unwrap())
            .collect()
    }

    /// What the last request holds of each tool's result.
    pub fn results(&self) -> Vec<String> {
        let body: Value =
            serde_json::from_str(self.requests().pop().unwrap()["body"].as_str().unwrap()).unwrap();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        // Codex lists its items in `input`, and Claude Code in each message's `content`.
        let mut items = list(&body["input"]);
        for message in list(&body["messages"]) {
            items.extend(list(&message["content"]));
        }
        let mut results = Vec::new();
        for item in items {
            let field = if item["type"] == "tool_result" {
                "content"
            } else {
                "output"
            };
            match item.get(field) {
                Some(Value::String(text)) => results.push(text.clone()),
                Some(other) => results.push(other.to_string()),
                None => {}
            }
        }
        results
    }

    /// Makes the scripted model the auto-reviewer too.
    pub fn auto_review(&self, outcome: &str, back_end: &str) {
        let verdict = json!({ "outcome": outcome, "risk_level": "low", "user_authorization": "low", "rationale": "As scripted.", "command": "" });
        fs::write(self.outside.join("verdict"), verdict.to_string()).unwrap();
        let api = format!("model = 'judge'\nbase_url = '{MODEL_URL}/reviewer'");
        let back_end = if back_end == "api" {
            api
        } else {
            format!("harness = '{back_end}'")
        };
        self.configure(&format!(
            "approval_policy = 'on-request'\napprovals_reviewer = 'auto_review'\n[auto_review]\n{back_end}"
        ));
    }

    /// Whether any process but the model has its working directory in this world.
    pub fn has_processes(&self) -> bool {
        let model = self.servers.as_ref().unwrap().child.id().to_string();
        fs::read_dir("/proc").unwrap().flatten().any(|process| {
            let directory = fs::read_link(process.path().join("cwd"));
            process.file_name() != *model
                && directory.is_ok_and(|dir| dir.starts_with(self.root.path()))
        })
    }

    pub fn search_path(&self) -> String {
        format!(
            "{}/bin:/usr/local/bin:/usr/bin:/bin",
            self.outside.display()
        )
    }

    /// Like `World::ringfence`, with the harnesses on `PATH`.
    pub fn command(&self, host: Host, subcommand: &str, flags: &[&str]) -> Command {
        let mut command = self.ringfence(host, subcommand, flags);
        command.env("PATH", self.search_path());
        command
    }

    /// The stored results of probes.
    pub fn records(&self) -> Vec<Value> {
        let Ok(bytes) = fs::read(self.home.join(RECORDS)) else {
            return Vec::new();
        };
        let stored: Value = serde_json::from_slice(&bytes).unwrap();
        stored["entries"].as_array().unwrap().clone()
    }

    /// Gives this world the record of a real probe.
    pub fn record_probe(&self, host: Host, harness: &str, mechanism: &str) -> &Self {
        let mut records = self.records();
        records.push(probed(host, harness, mechanism).record);
        self.put(
            RECORDS,
            &json!({ "version": 1, "entries": records }).to_string(),
        );
        self
    }
}

#[derive(Clone)]
pub struct ProbeResult {
    /// What `probe --json` printed for the mechanism.
    pub report: Value,
    /// The record that it stored.
    pub record: Value,
}

/// Runs the real probe once for each set of arguments. Tests that ask for the same one wait for it.
pub fn probed(host: Host, harness: &str, mechanism: &str) -> ProbeResult {
    type Results = HashMap<String, Arc<OnceLock<ProbeResult>>>;
    static RESULTS: LazyLock<Mutex<Results>> = LazyLock::new(Mutex::default);
    let result = RESULTS
        .lock()
        .unwrap()
        .entry(format!("{host:?} {harness} {mechanism}"))
        .or_default()
        .clone();
    let probe = || {
        let fixture = HarnessFixture::new();
        let flags = [
            "--harness",
            harness,
            "--mechanism",
            mechanism,
            "--require-complete",
            "--json",
        ];
        let printed = Ran::of(&mut fixture.command(host, "probe", &flags))
            .ok()
            .json();
        ProbeResult {
            report: printed["probes"][0].clone(),
            record: fixture.records().remove(0),
        }
    };
    result.get_or_init(probe).clone()
}
