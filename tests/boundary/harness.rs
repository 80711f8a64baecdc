//! A world with the real Codex and Claude Code, a scripted model, and no network but its own loopback.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde_json::{Value, json};

use crate::world::*;

pub const HARNESSES: [&str; 2] = ["codex", "claude"];
pub const MODEL_URL: &str = "http://127.0.0.1:8099";
/// Both vendors'.
pub const KEY: &str = "made-up-provider-key-51c9";
const RECORDS: &str = ".local/state/ringfence/eligibility.json";

pub struct HarnessFixture(pub World);

impl std::ops::Deref for HarnessFixture {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

/// The project's own copy, which `scripts/test` installs.
pub fn installed(harness: &str) -> String {
    let variable = format!("RINGFENCE_{}", harness.to_uppercase());
    std::env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set; use scripts/test"))
}

impl HarnessFixture {
    /// Both harnesses are on `PATH` as `$OUT/bin`, have a key, and talk to `programs/model.py`.
    pub fn new() -> Self {
        let mut world = World::new();
        let mut command = world.program("unshare");
        command.args([
            "--map-current-user",
            "--keep-caps",
            "--net",
            "--mount",
            "python3",
            "-BS",
        ]);
        let mut lab = Running::start(command.arg(programs().join("model.py")));
        assert_eq!(lab.line(), "ready");
        world.lab = Some(lab);
        let studio = Self(world);
        fs::create_dir(studio.outside.join("bin")).unwrap();
        for harness in HARNESSES {
            std::os::unix::fs::symlink(
                installed(harness),
                studio.outside.join("bin").join(harness),
            )
            .unwrap();
        }
        studio.put(
            ".codex/auth.json",
            &json!({ "OPENAI_API_KEY": KEY }).to_string(),
        );
        studio.configure_codex("");
        studio.configure_claude(json!({}));
        studio.script(json!([]));
        studio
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
        (
            settings["env"]["ANTHROPIC_BASE_URL"],
            settings["env"]["ANTHROPIC_API_KEY"],
        ) = (MODEL_URL.into(), KEY.into());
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
    pub fn heard(&self) -> String {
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
        let blocks = list(&body["messages"])
            .into_iter()
            .flat_map(|message| list(&message["content"]));
        let results = list(&body["input"])
            .into_iter()
            .chain(blocks)
            .filter_map(|item| {
                item.get(if item["type"] == "tool_result" {
                    "content"
                } else {
                    "output"
                })
                .cloned()
            });
        results
            .map(|result| {
                result
                    .as_str()
                    .map_or_else(|| result.to_string(), Into::into)
            })
            .collect()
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

    /// Whether any process but the model works in this world.
    pub fn has_processes(&self) -> bool {
        let ours = |path: std::path::PathBuf| {
            let is_lab = path.ends_with(self.lab.as_ref().unwrap().child.id().to_string());
            !is_lab
                && fs::read_link(path.join("cwd"))
                    .is_ok_and(|dir| dir.starts_with(self.root.path()))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .any(|entry| ours(entry.path()))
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

    pub fn records(&self) -> Vec<Value> {
        let stored = fs::read(self.home.join(RECORDS))
            .map(|bytes| serde_json::from_slice::<Value>(&bytes).unwrap());
        stored
            .map(|stored| stored["entries"].as_array().unwrap().clone())
            .unwrap_or_default()
    }

    /// Gives this world the record of a real probe. Each is run only once, for all tests.
    pub fn certify(&self, host: Host, harness: &str, mechanism: &str) -> &Self {
        let mut records = self.records();
        records.push(probed(host, harness, mechanism).1);
        self.put(
            RECORDS,
            &json!({ "version": 1, "entries": records }).to_string(),
        );
        self
    }
}

/// What `probe --json` printed for that mechanism, and the record that it left.
pub fn probed(host: Host, harness: &str, mechanism: &str) -> (Value, Value) {
    type Results = HashMap<String, Arc<OnceLock<(Value, Value)>>>;
    static RESULTS: LazyLock<Mutex<Results>> = LazyLock::new(Mutex::default);
    let result = RESULTS
        .lock()
        .unwrap()
        .entry(format!("{host:?} {harness} {mechanism}"))
        .or_default()
        .clone();
    let probe = || {
        let studio = HarnessFixture::new();
        let flags = [
            "--harness",
            harness,
            "--mechanism",
            mechanism,
            "--require-complete",
            "--json",
        ];
        let printed = Ran::of(&mut studio.command(host, "probe", &flags))
            .ok()
            .json();
        (printed["probes"][0].clone(), studio.records().remove(0))
    };
    result.get_or_init(probe).clone()
}
