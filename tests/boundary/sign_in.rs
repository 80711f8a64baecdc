//! A made-up subscription sign-in is renewed, and stays one file.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn new_fixture(host: Host, harness: &str) -> HarnessFixture {
    let fixture = HarnessFixture::new();
    fixture.record_probe(host, harness, agent_mechanism(harness));
    // Unsigned, with `{"https://api.openai.com/auth":{"chatgpt_account_id":"a"}}` as its claims.
    let id_token =
        "e30.eyJodHRwczovL2FwaS5vcGVuYWkuY29tL2F1dGgiOnsiY2hhdGdwdF9hY2NvdW50X2lkIjoiYSJ9fQ.eA";
    let tokens = json!({ "id_token": id_token, "access_token": "stale", "refresh_token": "first-refresh", "account_id": "a" });
    fixture.put(
        ".codex/auth.json",
        &json!({ "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" }).to_string(),
    );
    fixture.configure_codex(&format!(
        "chatgpt_base_url = '{MODEL_URL}'\nmodel_provider = 'own'\n\
         [model_providers.own]\nname = 'own'\nbase_url = '{MODEL_URL}/v1'\nrequires_openai_auth = true"
    ));
    let tokens = json!({ "accessToken": "stale", "refreshToken": "first-refresh", "expiresAt": 1, "scopes": ["user:inference"] });
    fixture.put(
        ".claude/.credentials.json",
        &json!({ "claudeAiOauth": tokens }).to_string(),
    );
    fixture.put(
        ".claude/settings.json",
        &json!({ "env": { "ANTHROPIC_BASE_URL": MODEL_URL } }).to_string(),
    );
    fixture
}

fn agent(fixture: &HarnessFixture, host: Host, harness: &str) -> std::process::Command {
    let mut command = fixture.command(
        host,
        "agent",
        &[
            harness,
            "--",
            if harness == "codex" { "exec" } else { "-p" },
            "Go",
        ],
    );
    command.env(
        "CODEX_REFRESH_TOKEN_URL_OVERRIDE",
        format!("{MODEL_URL}/oauth/token"),
    );
    command
}

#[test]
fn each_harness_renews_its_sign_in_in_the_one_real_file() {
    for host in [FULL, NO_NAMESPACES] {
        for (harness, file) in [
            ("codex", ".codex/auth.json"),
            ("claude", ".claude/.credentials.json"),
        ] {
            let fixture = new_fixture(host, harness);
            fixture.script(json!([{ "run": format!("cat ~/{file}") }]));
            Ran::of(&mut agent(&fixture, host, harness)).ok();
            let requests = fixture.requests();
            let body = |request: &Value| request["body"].as_str().unwrap().to_owned();
            let (renewals, turn): (Vec<_>, Vec<_>) = requests
                .iter()
                .partition(|request| body(request).contains("first-refresh"));
            assert_eq!(renewals.len(), 1, "{harness} {host:?} {renewals:?}");
            assert!(
                turn.iter()
                    .any(|request| request["key"] == "Bearer renewed-access"),
                "{harness} {host:?}"
            );
            assert!(
                turn.iter()
                    .all(|request| !body(request).contains("renewed-")),
                "{harness} {host:?}"
            );
            let copies = fixture
                .host("cd; grep -rl renewed-refresh . | cut -c3-")
                .ok();
            copies.prints(&format!("{file}\n"));
        }
    }
}

/// Codex writes in place today, so the test renames where it would.
#[test]
fn a_sign_in_that_is_renamed_over_the_link_is_carried_back() {
    for host in [FULL, NO_NAMESPACES] {
        let fixture = new_fixture(host, "codex");
        fixture.script(json!([{ "run": "touch started; sleep 300" }]));
        let mut running = agent(&fixture, host, "codex")
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        eventually("the command", || fixture.workspace.join("started").exists());
        let renew = |token: &str| {
            let script = format!(
                "cd ~/.local/state/ringfence/codex/*/; sed s/[a-z]*-refresh/{token}-refresh/ auth.json > new; mv new auth.json"
            );
            fixture.host(&script).ok();
        };
        let has = |token: &str| {
            fs::read_to_string(fixture.home.join(".codex/auth.json"))
                .unwrap()
                .contains(token)
        };
        let is_linked = || {
            fixture
                .host("test -L ~/.local/state/ringfence/codex/*/auth.json")
                .status
                == 0
        };
        renew("second");
        eventually("the real file to follow", || {
            has("second-refresh") && is_linked()
        });

        // Even if Ringfence gets no time for it.
        renew("third");
        running.kill().and_then(|()| running.wait()).unwrap();
        eventually("the clean-up", || has("third-refresh") && is_linked());
    }
}
