//! Who implements and who reviews: `[run]`, fallbacks, and auto-review in an unattended turn.

use serde_json::{Value, json};

use crate::agent::stubborn_script;
use crate::harness::*;
use crate::world::*;

fn approval() -> Value {
    json!({ "answer": { "verdict": "approve", "summary": "Fine", "findings": [] } })
}

fn studio() -> HarnessFixture {
    let studio = HarnessFixture::new();
    studio
        .certify(FULL, "codex", "broker")
        .certify(FULL, "claude", "broker")
        .script(json!([approval()]));
    studio
}

fn review(studio: &HarnessFixture) -> Ran {
    Ran::of(&mut studio.command(FULL, "review", &["--json"]))
}

#[test]
fn a_reviewer_inherits_what_is_unset_from_its_own_vendor() {
    let studio = studio();
    studio.configure("[run]\nharness = 'codex'\neffort = 'xhigh'");
    assert_eq!(review(&studio).ok().json()["reviewer"]["harness"], "codex");
    assert!(studio.heard().contains(r#""effort":"xhigh""#));

    studio.configure("[run]\nharness = 'codex'\nmodel = 'gpt-5.5'\nreviewer.harness = 'claude'");
    assert_eq!(
        review(&studio).ok().json()["reviewer"],
        json!({ "harness": "claude", "mechanism": "broker", "model": null })
    );

    studio.configure("pinned.codex = '0.0.1'\n[run]\nharness = 'codex'");
    assert_eq!(
        review(&studio).ok().says("inherits nothing").json()["reviewer"]["harness"],
        "claude"
    );
}

#[test]
fn a_fallback_is_checked_first_and_takes_over_only_before_work() {
    let studio = studio();
    let roles = "[run.reviewer]\nharness = 'codex'\nfallback = 'claude'";
    studio.configure(&format!("pinned.claude = '0.0.1'\n{roles}"));
    review(&studio)
        .exits(125)
        .says("the fallback cannot be used");
    assert!(studio.requests().is_empty());

    studio.configure(&format!("pinned.codex = '0.0.1'\n{roles}"));
    assert_eq!(review(&studio).ok().json()["reviewer"]["harness"], "claude");

    studio.configure(roles);
    studio.script(json!([{ "refuse": "responses", "answer": approval()["answer"] }]));
    assert_eq!(
        review(&studio).ok().says("Claude Code takes over").json()["reviewer"]["harness"],
        "claude"
    );
    studio.script(
        json!([{ "run": "true" }, { "refuse": "responses", "answer": approval()["answer"] }]),
    );
    review(&studio).exits(125).says("Codex failed");
}

#[test]
fn a_provider_that_is_down_is_an_error_and_no_wait() {
    let studio = studio();
    studio.put(
        ".codex/config.toml",
        "openai_base_url = 'http://127.0.0.1:1/v1'",
    );
    Ran::of(&mut studio.command(FULL, "review", &["--harness", "codex", "--timeout", "100s"]))
        .exits(125)
        .says("Codex failed");
}

#[test]
fn the_breaker_ends_a_review_and_a_task() {
    for harness in HARNESSES {
        let studio = studio();
        studio.script(stubborn_script());
        studio.auto_review("deny", "api");
        studio.put("task.toml", "[agent]\nprompt = 'words-of-the-task'");
        for (subcommand, flags) in [
            ("review", &["--harness", harness][..]),
            ("task", &["--harness", harness, "$HOME/task.toml"]),
        ] {
            let ran = Ran::of(&mut studio.command(FULL, subcommand, flags))
                .says("the turn was interrupted");
            assert_ne!(ran.status, 0);
            let requests = studio.requests();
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
