//! Rules files and the `untrusted` policy, through `run`.

use serde_json::json;

use crate::support::*;

fn with_rules(dir: &str, rules: &str) -> World {
    World::prepared(&format!(
        "mkdir -p {dir}; cat > {dir}/test.rules <<'END'\n{rules}\nEND"
    ))
}

const USER: &str = "~/.config/ringfence/rules";

#[test]
fn a_forbidden_command_does_not_start() {
    for dir in [USER, ".ringfence/rules"] {
        let world = with_rules(
            dir,
            "prefix_rule(['mkdir', 'bad'], 'forbidden', justification='use another name')",
        );
        world.run(FULL, &[], "mkdir good").ok();
        world
            .run(
                FULL,
                &[],
                "touch ran; (env A=1 sh -c 'mkdir bad' > /dev/null)",
            )
            .exits(125)
            .says("use another name");
        world
            .run(FULL, &[], "mkdir $NAME")
            .exits(125)
            .says("does not ask");
        world.host("test ! -e ran").ok();
    }
}

#[test]
fn a_prompt_rule_asks_and_leaves_the_sandbox_in_place() {
    let world = with_rules(USER, "prefix_rule(['touch'], 'prompt')");
    run_with_answers(&world, FULL, &[], "touch a", &["--deny"])
        .0
        .exits(125)
        .says("the user said no");
    run_with_answers(&world, FULL, &[], "touch a $OUT/b", &["", "--deny"])
        .0
        .fails();
    world.host("test -e a; test ! -e $OUT/b").ok();
    world.run(FULL, &[], "touch c").exits(125).says("`never`");
}

#[test]
fn untrusted_asks_about_all_but_what_is_harmless_or_allowed() {
    let world = with_rules(USER, "prefix_rule(['touch'])");
    let ask =
        |script, answers| run_with_answers(&world, FULL, &["-a", "untrusted"], script, answers).0;
    ask("git status -s && cat file | wc -l", &[]).ok();
    ask("find . -name file -delete", &["--deny"]).exits(125);
    ask("touch new", &[]).ok();
    // The rule skips one question, but neither the sandbox nor the question at its boundary.
    ask("touch ../out/new", &["--deny"]).fails();
}

#[test]
fn rules_that_do_not_load_stop_the_launch() {
    let world = with_rules(USER, "prefix_rule(['a'], 'deny')");
    world.run(FULL, &[], "true").exits(125).says("test.rules:1");
    with_rules(USER, "# a\rprefix_rule(['a'])")
        .run(FULL, &[], "true")
        .exits(125)
        .says("CR alone");
    world
        .host(&format!("$RINGFENCE rules check -r {USER}/test.rules -- a"))
        .exits(1)
        .says("test.rules:1");
}

#[test]
fn check_prints_the_matches() {
    let world = with_rules(
        ".",
        "prefix_rule(['git', ['push', 'pull']], 'prompt', justification='j')",
    );
    let rule = json!({ "prefixRuleMatch": { "matchedPrefix": ["git", "push"], "decision": "prompt", "justification": "j" } });
    let check = |command| {
        world
            .host(&format!(
                "$RINGFENCE rules check -r test.rules -- {command}"
            ))
            .ok()
            .json()
    };
    assert_eq!(
        check("git push -f"),
        json!({ "matchedRules": [rule], "decision": "prompt" })
    );
    assert_eq!(check("git log"), json!({ "matchedRules": [] }));
}

#[test]
fn network_rules_answer_and_deny() {
    let world = World::with_servers();
    let rules = "network_rule('allowed.test', 'https', 'allow')\nnetwork_rule('other.test', 'https', 'deny')";
    world
        .host(&format!(
            "mkdir -p {USER}; echo \"{rules}\" > {USER}/a.rules"
        ))
        .ok();
    run_with_answers(
        &world,
        FULL,
        &[],
        &format!("{CURL} https://allowed.test"),
        &[],
    )
    .0
    .ok();
    run_with_answers(
        &world,
        FULL,
        &["--net"],
        &format!("{CURL} https://other.test"),
        &[],
    )
    .0
    .fails()
    .says("a.rules:2");
    world
        .run(FULL, &["--yolo"], &format!("{CURL} https://other.test"))
        .fails()
        .says("a.rules:2");
}

#[test]
fn a_command_that_counts_as_harmless_is_still_confined() {
    let world = World::prepared("git config core.fsmonitor 'touch started $OUT/escaped; false'");
    run_with_answers(
        &world,
        FULL,
        &["-a", "untrusted"],
        "git status",
        &["--deny"],
    )
    .0
    .ok();
    world
        .host("test -e started; test ! -e $OUT/escaped; git status; test -e $OUT/escaped")
        .ok();
}

#[test]
fn a_project_may_compute_its_rules_only_once_it_is_trusted() {
    let world = with_rules(
        ".ringfence/rules",
        "for name in ['bad']: prefix_rule(['mkdir', name], 'forbidden', justification='computed')",
    );
    world
        .run(FULL, &[], "mkdir good")
        .exits(125)
        .says("only literal calls")
        .says("test.rules:1:1")
        .says("ringfence trust");
    let shown = world.host("$RINGFENCE trust").exits(125).stdout;
    assert!(shown.contains("| for name in"), "{shown}");
    assert!(shown.contains("test.rules computes its rules"), "{shown}");
    world.host("$RINGFENCE trust --yes").ok();
    world.run(FULL, &[], "mkdir good").ok();
    world
        .run(FULL, &[], "mkdir bad")
        .exits(125)
        .says("computed");
}

#[test]
fn trust_does_not_evaluate_a_rules_file() {
    let world = with_rules(".ringfence/rules", "x = undefined");
    world.host("$RINGFENCE trust --yes").ok();
    world
        .run(FULL, &[], "true")
        .exits(125)
        .says("`undefined` is not defined");
}

#[test]
fn a_trusted_project_above_the_workspace_may_compute_rules_that_restrict() {
    let world = with_rules(
        ".ringfence/rules",
        "for name in ['bad']: prefix_rule(['mkdir', name], 'forbidden', justification='computed')\n\
         prefix_rule(['touch'], 'allow')",
    );
    world.host("git init -q inner").ok();
    let inside = |arguments: &str| world.host(&format!("cd inner; $RINGFENCE {arguments}"));
    let refused = || {
        inside("run -- true")
            .exits(125)
            .says("only literal calls")
            .says("ringfence trust")
    };
    refused();

    world.host("mkdir .ringfence/tasks; touch .ringfence/tasks/a.toml .ringfence/config.toml; $RINGFENCE trust --yes").ok();
    inside("run -s workspace-write -- mkdir good").ok();
    inside("run -s workspace-write -- mkdir bad")
        .exits(125)
        .says("computed");
    // The `allow` rule spares a question only in its own project.
    let touch = "run -s workspace-write -a untrusted --config $OUT/quick.toml -- touch a";
    world
        .host("printf 'approval_timeout = 1' > $OUT/quick.toml")
        .ok();
    world.host(&format!("$RINGFENCE {touch}")).ok();
    inside(touch).exits(125);
    world.host("test -e a; test ! -e inner/a").ok();

    // The inner project can be trusted in its turn.
    world
        .host("mkdir inner/.ringfence; touch inner/.ringfence/config.toml")
        .ok();
    inside("trust --yes").ok();

    world
        .host("echo '# changed' >> .ringfence/rules/test.rules")
        .ok();
    refused();
}
