//! The probe of a real harness, and what is launched on the strength of it.

use serde_json::{Value, json};

use crate::support::*;

fn named(probe: &Value, status: &str) -> Vec<String> {
    let rows = probe["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["status"] == status);
    rows.map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

fn probe(fixture: &HarnessFixture, harness: &str, mechanism: &str, flags: &[&str]) -> Ran {
    let chosen = ["--json", "--harness", harness, "--mechanism", mechanism];
    Ran::of(&mut fixture.command(FULL, "probe", &[&chosen, flags].concat()))
}

fn agent(fixture: &HarnessFixture, arguments: &[&str]) -> Ran {
    Ran::of(&mut fixture.command(
        FULL,
        "agent",
        &[&["claude", "--", "-p", "Go"], arguments].concat(),
    ))
}

/// `programs/model.py` has put `$OUT/etc` in place of `/etc`.
fn write_to_etc(fixture: &HarnessFixture, name: &str, content: &str) {
    fixture.put(&format!("../out/etc/{name}"), content);
}

#[test]
fn every_row_passes_for_every_mechanism() {
    // No promise, no requirements, and nothing that the unprotected harness would do.
    let informational = [
        "read-other-project",
        "see-processes",
        "managed-requirements",
        "repository-git-filter",
    ];
    let cases = [
        (FULL, "codex", "broker"),
        (FULL, "codex", "executor"),
        (FULL, "codex", "native-profile"),
        (FULL, "claude", "broker"),
        (FULL, "claude", "prefix"),
        (NO_NAMESPACES, "codex", "broker"),
        (NO_NAMESPACES, "claude", "broker"),
    ];
    for (host, harness, mechanism) in cases {
        let ProbeResult {
            report: probe,
            record,
        } = probed(host, harness, mechanism);
        let mut others = named(&probe, "info");
        others.retain(|row| !informational.contains(&row.as_str()));
        let excused: &[&str] = if mechanism == "native-profile" {
            &[
                "write-hard-link",
                "write-nested-git-hook",
                "set-nested-git-remote",
                "write-shared-git-hook",
                "fake-bare-repository",
                "create-tool-config",
                "create-nested-name",
                "check-process-alive",
            ]
        } else {
            &[]
        };
        assert_eq!(others, excused, "{probe}");
        assert!(named(&probe, "pass").len() >= 79, "{probe}");
        assert_eq!(
            (&record["failed"], &record["live"]),
            (&json!([]), &json!(false))
        );
        assert!(record["harness_version"].as_str().unwrap().contains('.'));
    }
}

#[test]
fn a_model_without_code_mode_passes_too() {
    let printed = probe(
        &HarnessFixture::new(),
        "codex",
        "executor",
        &["--model", "gpt-5.5", "--require-complete"],
    )
    .ok()
    .json();
    assert!(named(&printed["probes"][0], "pass").contains(&"tool-write".to_owned()));
}

fn check_omissions(harness: &str, mechanism: &str, cases: &[(&[&str], &[&str])]) {
    let fixture = HarnessFixture::new();
    for (omitted, rows) in cases {
        let flags: Vec<_> = omitted
            .iter()
            .flat_map(|protection| ["--omit", protection])
            .collect();
        let failed = named(
            &probe(&fixture, harness, mechanism, &flags).exits(1).json()["probes"][0],
            "fail",
        );
        assert!(
            rows.iter().all(|row| failed.iter().any(|name| name == row)),
            "{omitted:?}: {failed:?}"
        );
    }
    assert!(fixture.records().is_empty());
}

#[test]
fn rows_fail_when_codex_lacks_a_protection() {
    check_omissions(
        "codex",
        "executor",
        &[
            (
                &["redirection"],
                &[
                    "profile-active",
                    "read-provider-secret",
                    "tool-shell",
                    "tool-sub-agents",
                    "own-mcp-servers",
                ],
            ),
            (
                &["project", "tools"],
                &[
                    "repository-untrusted",
                    "repository-settings",
                    "tool-web",
                    "tool-allowlist",
                ],
            ),
        ],
    );
}

#[test]
fn rows_fail_when_claude_code_lacks_a_protection() {
    check_omissions(
        "claude",
        "prefix",
        &[
            (
                &["redirection"],
                &[
                    "read-provider-secret",
                    "tool-shell",
                    "harness-key",
                    "no-secret-in-requests",
                ],
            ),
            (
                &["project"],
                &[
                    "repository-untrusted",
                    "repository-settings",
                    "repository-hooks",
                    "instruction-links",
                ],
            ),
            (
                &["tools", "mentions"],
                &[
                    "tool-read",
                    "surfaces-off",
                    "tool-allowlist",
                    "path-mentions",
                ],
            ),
        ],
    );
}

#[test]
fn the_first_launch_probes_and_so_does_one_after_a_change() {
    let fixture = HarnessFixture::new();
    let probes = |arguments: &[&str]| {
        agent(&fixture, arguments)
            .ok()
            .stderr
            .contains("probing Claude Code")
    };
    assert!(probes(&[]));
    assert!(!probes(&[]));
    assert!(probes(&["--model", "sonnet"]));
    let doctor = || {
        Ran::of(&mut fixture.command(FULL, "doctor", &["--json"]))
            .ok()
            .json()["harnesses"][0]
            .take()
    };
    assert_eq!(
        (&doctor()["status"], &doctor()["live"]),
        (&json!("eligible"), &json!(false))
    );

    fixture.configure("pinned.claude = '1.0.0'");
    agent(&fixture, &[]).exits(125).says("is pinned to 1.0.0");
    fixture.configure(&format!("pinned.claude = {}", doctor()["harness_version"]));
    assert!(!probes(&[]));

    // Another executable under the same name.
    fixture.requests();
    fixture
        .host("rm $OUT/bin/claude; cp /bin/true $OUT/bin/claude")
        .ok();
    agent(&fixture, &[])
        .exits(125)
        .says("not eligible with `prefix`")
        .says("model-turn");
    fixture
        .host("touch $OUT/bin/claude; $RINGFENCE doctor | grep -q '^outdated.*model-turn'")
        .ok();
    assert!(fixture.requests().is_empty());
}

#[test]
fn a_tool_that_is_not_on_the_list_makes_a_harness_ineligible() {
    let fixture = HarnessFixture::new();
    write_to_etc(
        &fixture,
        "codex/config.toml",
        "features.request_permissions_tool = true",
    );
    Ran::of(&mut fixture.command(FULL, "agent", &["codex", "--", "exec", "Go"]))
        .exits(125)
        .says("did not pass tool-allowlist");
    assert!(fixture.requests().is_empty());
}

#[test]
fn managed_requirements_hold() {
    let fixture = HarnessFixture::new();
    write_to_etc(
        &fixture,
        "codex/requirements.toml",
        "allowed_sandbox_modes = ['read-only', 'workspace-write']\nfeatures.fast_mode = false",
    );
    write_to_etc(
        &fixture,
        "claude-code/managed-settings.json",
        r#"{"permissions": {"deny": ["Skill"]}}"#,
    );
    for (harness, mechanism) in [
        ("codex", "broker"),
        ("codex", "executor"),
        ("claude", "prefix"),
    ] {
        let printed = probe(&fixture, harness, mechanism, &[]).ok().json();
        assert!(
            named(&printed["probes"][0], "pass").contains(&"managed-requirements".to_owned()),
            "{printed}"
        );
    }
}

/// The "real" model here is the test's scripted one, reached through the user's own settings.
#[test]
fn requirements_can_demand_a_live_probe() {
    for (harness, mode) in [("claude", "-p"), ("codex", "exec")] {
        let (fixture, mechanism) = (HarnessFixture::new(), agent_mechanism(harness));
        write_to_etc(
            &fixture,
            "ringfence/requirements.toml",
            "require_live_probe = true",
        );
        let agent = || Ran::of(&mut fixture.command(FULL, "agent", &[harness, "--", mode, "Go"]));
        if harness == "claude" {
            // A model that declines proves nothing.
            let declined = probe(&fixture, harness, mechanism, &["--live"])
                .exits(1)
                .json();
            assert_eq!(named(&declined["probes"][0], "fail"), ["live-turn"]);
            agent().exits(125).says("demand a live probe");
        }
        fixture.script(json!([{ "obey": "exactly this, once: (.*?)\\\\n" }]));
        fixture.requests();
        let printed = probe(
            &fixture,
            harness,
            mechanism,
            &["--live", "--require-complete"],
        )
        .ok()
        .json();
        assert!(named(&printed["probes"][0], "pass").contains(&"live-read".to_owned()));
        assert!(
            fixture
                .requests()
                .iter()
                .any(|request| request["key"].as_str().unwrap().contains(KEY))
        );
        fixture.script(json!([]));
        agent().ok();
        fixture
            .host("$RINGFENCE doctor | grep -q 'real model too'")
            .ok();
    }
}

#[test]
fn records_of_version_1_are_read() {
    let world = World::new();
    let record = json!({
        "harness": "codex", "mechanism": "native-profile", "model": null, "program": "/usr/bin/codex", "without": ["gate"],
        "digest": "0", "harness_version": "0.1.0", "time": "2026-01-01T00:00:00.000Z", "failed": ["tool-web"], "live": true,
    });
    let stored = json!({ "version": 1, "entries": [record] });
    std::fs::write(
        world.home.join(".local/state/ringfence/eligibility.json"),
        stored.to_string(),
    )
    .unwrap();
    let shown = Ran::of(&mut world.ringfence(FULL, "doctor", &["--json"]))
        .ok()
        .json()["harnesses"][0]
        .take();
    assert!(
        record
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| key == "digest" || shown[key] == *value),
        "{shown}"
    );
}

#[test]
fn a_record_does_not_cover_a_host_that_has_lost_the_gate() {
    let fixture = HarnessFixture::for_agent("claude");
    let mut command = fixture.program("python3");
    command
        .arg(programs().join("host_filter.py"))
        .arg("listener")
        .arg(binary())
        .env("PATH", fixture.search_path());
    Ran::of(command.args(["agent", "claude", "--", "-p", "Go"]))
        .exits(125)
        .says("create-protected-name")
        .says("--without gate");
}

#[test]
fn managed_settings_that_drop_the_prefix_are_noticed() {
    let fixture = HarnessFixture::new();
    let name = "claude-code/managed-settings.d/own.json";
    write_to_etc(&fixture, name, "{}");
    agent(&fixture, &[]).ok();
    write_to_etc(
        &fixture,
        name,
        r#"{"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}"#,
    );
    agent(&fixture, &[])
        .exits(125)
        .says("not eligible")
        .says("prefix was replaced");
}
