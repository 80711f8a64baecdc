//! Who implements and who reviews: `[run]`, fallbacks, and auto-review in an unattended turn.

use serde_json::{Value, json};

use crate::support::*;

fn approval() -> Value {
    json!({ "answer": { "verdict": "approve", "summary": "Fine", "findings": [] } })
}

fn new_fixture() -> HarnessFixture {
    let fixture = HarnessFixture::new();
    fixture
        .record_probe(FULL, "codex", "broker")
        .record_probe(FULL, "claude", "broker")
        .script(json!([approval()]));
    fixture
}

fn review(fixture: &HarnessFixture) -> Ran {
    Ran::of(&mut fixture.command(FULL, "review", &["--json"]))
}

#[test]
fn a_reviewer_inherits_what_is_unset_from_its_own_vendor() {
    let fixture = new_fixture();
    fixture.configure("[run]\nharness = 'codex'\neffort = 'xhigh'");
    assert_eq!(review(&fixture).ok().json()["reviewer"]["harness"], "codex");
    assert!(fixture.request_bodies().contains(r#""effort":"xhigh""#));

    fixture.configure("[run]\nharness = 'codex'\nmodel = 'gpt-5.5'\nreviewer.harness = 'claude'");
    assert_eq!(
        review(&fixture).ok().json()["reviewer"],
        json!({ "harness": "claude", "mechanism": "broker", "model": null })
    );

    fixture.configure("pinned.codex = '0.0.1'\n[run]\nharness = 'codex'");
    assert_eq!(
        review(&fixture).ok().says("inherits nothing").json()["reviewer"]["harness"],
        "claude"
    );
}

#[test]
fn a_fallback_is_checked_first_and_takes_over_only_before_work() {
    let fixture = new_fixture();
    let roles = "[run.reviewer]\nharness = 'codex'\nfallback = 'claude'";
    fixture.configure(&format!("pinned.claude = '0.0.1'\n{roles}"));
    review(&fixture)
        .exits(125)
        .says("the fallback cannot be used");
    assert!(fixture.requests().is_empty());

    fixture.configure(&format!("pinned.codex = '0.0.1'\n{roles}"));
    assert_eq!(
        review(&fixture).ok().json()["reviewer"]["harness"],
        "claude"
    );

    fixture.configure(roles);
    fixture.script(json!([{ "refuse": "responses", "answer": approval()["answer"] }]));
    assert_eq!(
        review(&fixture).ok().says("Claude Code takes over").json()["reviewer"]["harness"],
        "claude"
    );
    fixture.script(
        json!([{ "run": "true" }, { "refuse": "responses", "answer": approval()["answer"] }]),
    );
    review(&fixture).exits(125).says("Codex failed");
}

#[test]
fn a_provider_that_is_down_is_an_error_and_no_wait() {
    let fixture = new_fixture();
    fixture.put(
        ".codex/config.toml",
        "openai_base_url = 'http://127.0.0.1:1/v1'",
    );
    Ran::of(&mut fixture.command(FULL, "review", &["--harness", "codex", "--timeout", "100s"]))
        .exits(125)
        .says("Codex failed");
}

#[test]
fn the_breaker_ends_a_review_and_a_task() {
    for harness in HARNESSES {
        let fixture = new_fixture();
        fixture.script(three_outside_writes());
        fixture.auto_review("deny", "api");
        fixture.put("task.toml", "[agent]\nprompt = 'words-of-the-task'");
        for (subcommand, flags) in [
            ("review", &["--harness", harness][..]),
            ("task", &["--harness", harness, "$HOME/task.toml"]),
        ] {
            let ran = Ran::of(&mut fixture.command(FULL, subcommand, flags))
                .says("the turn was interrupted");
            assert_ne!(ran.status, 0);
            let requests = fixture.requests();
            let is_review =
                |request: &&Value| request["path"].as_str().unwrap().starts_with("/reviewer");
            let last = requests
                .last()
                .filter(is_review)
                .expect("the model was asked again")["body"]
                .to_string();
            assert!(
                last.contains("$OUT/a")
                    && (subcommand == "review" || last.contains("words-of-the-task")),
                "{last}"
            );
        }
    }
}
