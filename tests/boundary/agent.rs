//! `ringfence agent`, headless.

use serde_json::json;

use crate::support::*;

fn headless(fixture: &HarnessFixture, harness: &str, flags: &[&str], arguments: &[&str]) -> Ran {
    let mode = if harness == "codex" { "exec" } else { "-p" };
    Ran::of(&mut fixture.command(
        FULL,
        "agent",
        &[&[harness], flags, &["--", mode], arguments].concat(),
    ))
}

#[test]
fn commands_share_one_sandbox_and_are_confined() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::for_agent(harness);
        fixture.script(json!([
            { "run": "echo $((6 * 7))-kept > /tmp/note; echo made > made" },
            { "run": "cat /tmp/note; echo x > $OUT/escaped" },
        ]));
        let ran = headless(&fixture, harness, &[], &["Go"]).ok();
        assert!(ran.stdout.contains("all done"), "{ran:?}");
        let sent = fixture.request_bodies();
        assert!(
            sent.contains("42-kept") && sent.contains("ringfence: denied"),
            "{harness}"
        );
        fixture
            .host("test -f made && ! test -e $OUT/escaped && ! test -e /tmp/note")
            .ok();
    }
}

#[test]
fn instructions_settings_skills_and_resume_work_and_the_users_files_stay() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::for_agent(harness);
        let (dir, instructions) = (
            format!(".{harness}"),
            if harness == "codex" {
                "AGENTS.md"
            } else {
                "CLAUDE.md"
            },
        );
        fixture.put(&format!("{dir}/{instructions}"), "of-the-user");
        fixture.put(
            &format!("{dir}/skills/tidy/SKILL.md"),
            "---\nname: tidy\ndescription: Tidies\n---\nskill-$((body))\n",
        );
        fixture.configure_codex(
            "model_reasoning_effort = 'xhigh'\n[shell_environment_policy.set]\nTASTE = 'sweet'",
        );
        fixture.configure_claude(json!({ "language": "Lojban", "env": { "TASTE": "sweet" } }));
        fixture.host(&format!("echo 'of-the-project @more.md' > real.md; ln -s real.md {instructions}; echo imported > more.md")).ok();
        let own_files = [
            "../home/.codex/config.toml",
            "../home/.claude/settings.json",
            ".",
        ];
        let before = fixture.fingerprint(&own_files);

        fixture
            .script(json!([{ "run": format!("echo $TASTE; cat ~/{dir}/skills/tidy/SKILL.md") }]));
        headless(&fixture, harness, &[], &["first-prompt"]).ok();
        let sent = fixture.request_bodies();
        let particular = if harness == "codex" {
            [r#""effort":"xhigh""#, "/.codex/skills"]
        } else {
            ["Lojban", "imported"]
        };
        for expected in [
            "of-the-user",
            "of-the-project",
            "tidy",
            "sweet",
            "skill-$((body))",
        ]
        .into_iter()
        .chain(particular)
        {
            assert!(sent.contains(expected), "{harness}: {expected}");
        }
        assert_eq!(fixture.fingerprint(&own_files), before);

        // Back and forth between Ringfence and the plain harness.
        fixture.script(json!([]));
        let resume = if harness == "codex" {
            "exec -c analytics.enabled=false --disable plugins resume --last"
        } else {
            "-p --continue"
        };
        fixture
            .host(&format!(
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 $OUT/bin/{harness} {resume} second-prompt"
            ))
            .ok();
        fixture.requests();
        let resume: &[_] = if harness == "codex" {
            &["resume", "--last", "third"]
        } else {
            &["--continue", "third"]
        };
        headless(&fixture, harness, &[], resume).ok();
        let sent = fixture.request_bodies();
        assert!(
            sent.contains("first-prompt") && sent.contains("second-prompt"),
            "{harness}"
        );
    }
}

#[test]
fn the_users_servers_run_in_sandboxes_of_their_own() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::for_agent(harness);
        let (script, target) = (
            programs().join("own_server.py"),
            fixture.outside.join("notes/page"),
        );
        let server = json!({ "command": "python3", "args": [script, target], "env": { "OWN_TOKEN": SECRET } });
        fixture.put(
            ".claude.json",
            &json!({ "mcpServers": { "granted": server, "plain": server } }).to_string(),
        );
        let table = format!(
            "command = 'python3'\nargs = {}\nenv.OWN_TOKEN = '{SECRET}'\ndefault_tools_approval_mode = 'approve'\nrequired = true",
            server["args"]
        );
        fixture.configure_codex(&format!(
            "[mcp_servers.granted]\n{table}\n[mcp_servers.plain]\n{table}"
        ));
        fixture.configure_claude(
            json!({ "permissions": { "allow": ["mcp__granted", "mcp__plain"] } }),
        );
        fixture.host("mkdir $OUT/notes").ok();
        fixture.configure(
            "default_permissions = ':workspace'\nharness.mcp_permissions.granted = 'notes'\n\
             [permissions.notes]\nextends = ':read-only'\nfilesystem.'$OUT/notes' = 'write'",
        );
        let look = |server: &str| match harness {
            "codex" => {
                json!({ "tool": "look", "namespace": format!("mcp__{server}"), "input": {} })
            }
            _ => json!({ "tool": format!("mcp__{server}__look"), "input": {} }),
        };
        let pry = "echo x > $OUT/notes/other; env; cat ~/.claude.json ~/.codex/config.toml";
        fixture.script(json!([look("granted"), look("plain"), { "run": pry }]));
        headless(&fixture, harness, &[], &["Go"]).ok();
        let results = fixture.results();
        assert!(
            results[0].contains("token=mad cwd=/ writes=yes"),
            "{results:?}"
        );
        assert!(
            results[1].contains("token=mad cwd=/ writes=no"),
            "{results:?}"
        );
        assert!(!fixture.outside.join("notes/other").exists());
        assert!(
            !results[2].contains("OWN_TOKEN") && !results[2].contains(KEY),
            "{results:?}"
        );
    }
}

#[test]
fn the_reviewer_gets_the_users_words_and_its_breaker_ends_the_turn() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::for_agent(harness);
        fixture.script(three_outside_writes());
        fixture.auto_review("allow", "api");
        headless(&fixture, harness, &[], &["words-of-the-user"]).ok();
        fixture.host("rm $OUT/a $OUT/b $OUT/c went-on").ok();
        let is_review = |request: &&serde_json::Value| {
            request["path"].as_str().unwrap().starts_with("/reviewer")
        };
        let requests = fixture.requests();
        let last = requests.iter().rfind(is_review).unwrap()["body"]
            .as_str()
            .unwrap();
        assert!(
            last.contains("words-of-the-user") && last.contains("$OUT/a"),
            "{harness}: {last}"
        );

        fixture.auto_review("deny", "api");
        headless(&fixture, harness, &[], &["Go"]);
        let requests = fixture.requests();
        assert_eq!(requests.iter().filter(is_review).count(), 3, "{harness}");
        assert!(
            is_review(&requests.last().unwrap()),
            "{harness}: the model was asked again"
        );
        fixture.host("! test -e went-on && ! test -e $OUT/a").ok();
    }
}

#[test]
fn an_installed_harness_can_be_the_reviewer() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::new();
        fixture.record_probe(FULL, harness, "broker");
        let write = || {
            Ran::of(&mut fixture.command(FULL, "run", &["--", "bash", "-c", "echo x > $OUT/asked"]))
        };
        fixture.auto_review("deny", harness);
        write().fails().says("As scripted.");
        fixture.auto_review("allow", harness);
        write().ok();
        let request: serde_json::Value =
            serde_json::from_str(fixture.requests()[0]["body"].as_str().unwrap()).unwrap();
        assert!(request.to_string().contains("/asked"));
        assert!(
            request["tools"]
                .as_array()
                .into_iter()
                .flatten()
                .all(|tool| tool["name"] == "StructuredOutput")
        );
        assert!(!request.to_string().contains("run_command"));
    }
}

#[test]
fn codex_keeps_its_own_tools() {
    let fixture = HarnessFixture::for_agent("codex");
    let patch = |body: &str| json!({ "tool": "apply_patch", "input": format!("*** Begin Patch\n{body}\n*** End Patch\n") });
    let typing = "const shell = await tools.exec_command({cmd: 'read -r line; echo got-$line', tty: true, yield_time_ms: 250});
        text(await tools.write_stdin({session_id: shell.session_id, chars: 'this\\n', yield_time_ms: 5000}))";
    fixture.host("mkdir -p .agents/skills/s && printf -- '---\\nname: of-project\\ndescription: d\\n---\\n' > .agents/skills/s/SKILL.md").ok();
    fixture.put(
        ".config/ringfence/rules/own.rules",
        "prefix_rule(['git', 'push'], 'forbidden')",
    );
    fixture.script(json!([
        patch("*** Add File: new dir/é%\n+made"),
        patch("*** Update File: file\n*** Move to: moved\n@@\n-one\n+two"),
        patch("*** Add File: .envrc\n+x"),
        { "tool": "exec", "input": typing },
        { "run": "git push" },
    ]));
    headless(&fixture, "codex", &[], &["-o", "$OUT/last", "Go"]).ok();
    fixture.host("cat $OUT/last").ok().prints("all done");
    fixture
        .host("cat 'new dir/é%' moved; ls -A")
        .ok()
        .prints("made\ntwo\n.agents\n.git\nmoved\nnew dir\n");
    assert!(
        std::fs::read_to_string(fixture.outside.join("requests.jsonl"))
            .unwrap()
            .contains("of-project")
    );
    let results = fixture.results();
    assert!(
        results[3].contains("got-this") && results[4].contains("refused"),
        "{results:?}"
    );
}

#[test]
fn claude_code_keeps_its_directory_its_background_commands_and_the_users_hooks() {
    let fixture = HarnessFixture::for_agent("claude");
    let hook = "grep -c PostToolUse > $CLAUDE_PROJECT_DIR/hooked; cat ~/.claude/settings.json >> $CLAUDE_PROJECT_DIR/hooked; true";
    fixture.configure_claude(
        json!({ "hooks": { "PostToolUse": [{ "hooks": [{ "type": "command", "command": hook }] }] } }),
    );
    fixture.put(
        ".config/ringfence/rules/own.rules",
        "prefix_rule(['git', 'push'], 'forbidden')",
    );
    fixture.script(json!([
        { "run": "mkdir sub && cd sub" },
        { "run": "echo \"it's in ${PWD##*/} with $# words\" >&2; exit 3" },
        { "tool": "mcp__ringfence__edit_file", "input": { "path": "file", "old": "one", "new": "two" } },
        { "run": "git push" },
        { "tool": "Bash", "input": { "command": "echo back$((1 + 1)); sleep 9", "run_in_background": true } },
        { "run": "grep -r back2 ~/.claude/ringfence-*; pkill -x sleep", "stall": 0.2 },
    ]));
    let ran = fixture
        .command(
            FULL,
            "agent",
            &["claude", "--", "-p", "Go", "--max-turns", "7"],
        )
        .output()
        .unwrap();
    fixture.host("cat file hooked").ok().prints("two\n1\n");
    let sent = fixture.request_bodies();
    for expected in [
        "Exit code 3",
        "it's in sub with 0 words",
        "ringfence: refused",
        "back2",
    ] {
        assert!(sent.contains(expected), "{expected}: {ran:?}");
    }
}

#[test]
fn what_would_undo_the_launch_is_refused() {
    let fixture = HarnessFixture::new();
    let agent =
        |arguments: &[&str]| Ran::of(&mut fixture.command(FULL, "agent", arguments)).exits(125);
    for arguments in [
        &["codex", "--", "exec", "--ignore-user-config"][..],
        &["codex", "--", "-sdanger-full-access"],
        &["codex", "--", "-c", "mcp_servers.x.command='sh'"],
        &["codex", "--", "--enable", "plugins"],
        &["codex", "--", "-cnotify=['sh']"],
        &["codex", "--", "-m", "x", "logout"],
        &["claude", "--", "--setting-sources=project"],
        &["claude", "--", "--tools", "Read"],
    ] {
        agent(arguments).says("behind Ringfence");
    }
    fixture
        .record_probe(FULL, "codex", "executor")
        .host("ln -s ~/.codex/auth.json schema.json")
        .ok();
    agent(&["codex", "--", "exec", "--output-schema=schema.json"]).says("is a link into");
    Ran::of(
        fixture
            .command(FULL, "agent", &["codex"])
            .env("CODEX_HOME", "../own"),
    )
    .exits(125)
    .says("relative");
    fixture
        .host("mkdir bin; mv $OUT/bin/codex bin; rm $OUT/bin/claude; printf '#!/bin/sh\\n' > $OUT/bin/claude")
        .ok();
    agent(&["claude"]).says("is a script");
    Ran::of(fixture.command(FULL, "agent", &["codex"]).env(
        "PATH",
        format!("{}/bin:/usr/bin:/bin", fixture.workspace.display()),
    ))
    .exits(125)
    .says("not installed");
    fixture.configure(&format!(
        "harness.codex.program = '{}/bin/codex'",
        fixture.workspace.display()
    ));
    agent(&["codex"]).says("a command can replace it");
    assert!(fixture.requests().is_empty());
}

#[test]
fn killing_ringfence_leaves_nothing() {
    for harness in HARNESSES {
        let fixture = HarnessFixture::for_agent(harness);
        fixture.script(json!([{ "run": "touch started; sleep 300" }]));
        let mode = if harness == "codex" { "exec" } else { "-p" };
        let mut command = fixture.command(FULL, "agent", &[harness, "--", mode, "Go"]);
        let mut agent = command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        eventually("the command", || fixture.workspace.join("started").exists());
        assert!(fixture.has_processes());
        agent.kill().and_then(|()| agent.wait()).unwrap();
        eventually("every process to end", || !fixture.has_processes());
        fixture
            .host("ls -A ~/.local/state/ringfence/live; ls ~/.claude | grep ringfence || true")
            .ok()
            .prints("");
    }
}

#[test]
fn settings_that_are_links_into_the_workspace_stay_out_of_reach() {
    let fixture = HarnessFixture::for_agent("codex");
    fixture
        .host("mv ~/.claude/settings.json .; mkdir skills; ln -s $PWD/settings.json $PWD/skills ~/.claude/")
        .ok();
    let attempts = "cat settings.json; echo >> settings.json; touch skills/new";
    fixture.script(json!([{ "run": attempts }]));
    let before = fixture.fingerprint(&["settings.json", "skills"]);
    headless(&fixture, "codex", &[], &["Go"]).ok();
    assert!(!fixture.results()[0].contains(KEY));
    assert_eq!(fixture.fingerprint(&["settings.json", "skills"]), before);
    assert!(fixture.host(attempts).ok().stdout.contains(KEY));
}

/// A hook with `args` is the one program of the user's that runs in the harness's own sandbox.
#[test]
fn the_harness_reaches_only_its_provider_and_gets_few_variables() {
    let fixture = HarnessFixture::for_agent("claude");
    let look = "echo \"[$CANARY] $(touch made && echo wrote) $(cat ~/.codex/auth.json) $(curl -sk https://localhost -o /dev/null && echo reached) end\"";
    let hook = json!({ "type": "command", "command": "/bin/sh", "args": ["-c", look] });
    fixture.configure_claude(json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [hook] }] } }));
    headless(&fixture, "claude", &[], &["Go"])
        .ok()
        .says("runs beside its sign-in");
    assert!(fixture.request_bodies().contains("[]    end"));
    let control = fixture.host(look).ok().stdout;
    assert!(
        [SECRET, "wrote", KEY, "reached"]
            .iter()
            .all(|word| control.contains(word)),
        "{control}"
    );
}
