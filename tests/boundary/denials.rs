//! What a user is told about denials, on stderr and in the report.

use serde_json::{Value, json};

use crate::support::*;

fn report(world: &World) -> Value {
    serde_json::from_slice(&std::fs::read(world.workspace.join("report.json")).unwrap()).unwrap()
}

#[test]
fn a_denial_names_path_rule_origin_and_flag() {
    let world = World::new();
    world.configure("default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nfilesystem = { '$OUT' = 'read' }");
    let (out, config) = (
        world.outside.display(),
        world.home.join(".config/ringfence/config.toml"),
    );
    for host in hosts_with_gate() {
        let ran = world
            .run(
                host,
                &["--report", "report.json"],
                "for i in 1 2 3; do mkdir $OUT/new 2>&- || :; done; exit 4",
            )
            .exits(4);
        ran.says(&format!(
            "ringfence: denied: create {out}/new\n   rule: {out} = read ({}:4)\n  allow: --write {out}\n",
            config.display()
        ));
        let report = report(&world);
        assert_eq!(
            (
                &report["version"],
                &report["outcome"],
                &report["exit_status"]
            ),
            (&json!(1), &json!("exited"), &json!(4))
        );
        assert_eq!(report["enforcement"]["namespaces"], host.namespaces);
        let denial = json!({
            "operation": "create", "path": format!("{out}/new"), "rule": format!("{out} = read"),
            "origin": format!("{}:4", config.display()), "why": null, "allow_with": format!("--write {out}"), "routine": false, "count": 3,
        });
        assert!(
            report["denials"].as_array().unwrap().contains(&denial),
            "{report:#}"
        );
    }
}

#[test]
fn the_flag_that_is_named_does_allow_it() {
    let prepare = "mkdir -p $OUT/'a b' ~/.ssh .claude/a; touch $OUT/file ~/.ssh/id .claude/a/b; git init -q sub";
    for attempt in [
        "echo x > $OUT/file",
        "chmod 600 $OUT/file",
        "rm $OUT/file",
        "touch $OUT/'a b'/new",
        "cat ~/.ssh/id",
        "mkdir .codex",
        "rm .claude/a/b",
        "git commit --allow-empty -qm a",
        "touch .git/hooks/update",
        "touch sub/.git/hooks/update",
        "git -C sub config core.pager cat",
    ] {
        let world = World::prepared(prepare);
        let denied = world.run(NO_NAMESPACES, &[], attempt).fails();
        let flag = denied
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("  allow: "))
            .unwrap_or_else(|| panic!("{denied:#?}"));
        for without in ["", "--without namespaces"] {
            let flag = flag.replace(world.root.path().to_str().unwrap(), "..");
            Ran::of(
                World::prepared(prepare)
                    .shell(&format!(
                        "$RINGFENCE run {without} {flag} -- bash -ec \"$0\""
                    ))
                    .arg(attempt),
            )
            .ok();
        }
    }
}

#[test]
fn a_deny_rule_offers_no_flag() {
    let ran = World::prepared("touch .env")
        .run(FULL, &["--deny", "*.env"], "cat .env")
        .fails()
        .says("(--deny '*.env')");
    assert!(!ran.stderr.contains("allow:"), "{ran:#?}");
}

#[test]
fn routine_noise_does_not_bury_the_denial_that_matters() {
    let world = World::prepared("for i in $(seq 30); do touch $OUT/m$i.py; done");
    let imports = "cd $OUT; python3 -Sc \"$(printf 'import m%s\\n' $(seq 30))\"";
    let flags = &["--report", "report.json"];
    assert_eq!(world.run(FULL, flags, imports).ok().stderr, "");
    assert_eq!(report(&world)["denials"][0]["routine"], true);
    let ran = world
        .run(FULL, flags, &format!("{imports}; mkdir $OUT/matters 2>&-"))
        .fails()
        .says("matters");
    assert_eq!(ran.stderr.matches("ringfence:").count(), 1, "{ran:#?}");
    world
        .run(FULL, flags, "mkdir ~/.cache")
        .fails()
        .says("denied: create");
}

#[test]
fn many_denials_stay_short_and_bounded() {
    let world = World::prepared("cd $OUT; mkdir $(seq 20)");
    let ran = world
        .run(
            FULL,
            &["--report", "report.json"],
            "touch $OUT/{1..20}/{1..60} 2>&-",
        )
        .fails()
        .says("left out");
    assert!(ran.stderr.lines().count() <= 16, "{ran:#?}");
    let report = report(&world);
    assert_eq!(
        (
            report["denials"].as_array().unwrap().len(),
            &report["denials_omitted"]
        ),
        (1000, &json!(200))
    );
}

#[test]
fn what_would_fail_anyway_is_no_denial() {
    works(
        &hosts_with_gate(),
        "",
        &[],
        "mkdir -p $OUT /usr/lib .git; rm -f $OUT/absent .envrc",
    );
}

#[test]
fn a_hostile_name_cannot_act_on_the_terminal() {
    let ran = World::new()
        .run(FULL, &[], "mkdir $OUT/$'\\e[2J\\nringfence: fine' 2>&-")
        .fails()
        .says("\\x1b[2J\\x0aringfence");
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn the_command_cannot_forge_the_report() {
    for host in MAIN_HOSTS {
        let world = World::new();
        for attempt in [
            "echo x > report.json",
            "mv file report.json",
            "rm report.json",
        ] {
            world
                .run(host, &["--report", "report.json"], attempt)
                .fails();
            assert_eq!(report(&world)["exit_status"], 1);
        }
    }
}

#[test]
fn the_report_covers_every_ending() {
    let world = World::new();
    for (flags, script, outcome, status) in [
        (&["--timeout", "0.1"][..], "sleep 60", "timed-out", 124),
        (&[], "kill -TERM $$", "signalled", 143),
        (&["--write", "$OUT/absent"], "true", "error", 125),
    ] {
        world
            .run(
                FULL,
                &[flags, &["--report", "report.json"]].concat(),
                script,
            )
            .exits(status);
        assert_eq!(
            (&report(&world)["outcome"], &report(&world)["exit_status"]),
            (&json!(outcome), &json!(status))
        );
    }
    world
        .run(FULL, &["--report", "$OUT/absent/report"], "touch ran")
        .exits(125)
        .says("cannot write the report");
    world.host("test ! -e ran").ok();
}
