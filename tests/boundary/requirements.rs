//! The administrator's requirements, in an `/etc` of the test's own.

use crate::support::*;

fn under(world: &World, requirements: &str, script: &str) -> Ran {
    let script = format!(
        "mount -t tmpfs none /etc; mkdir /etc/ringfence; echo \"{requirements}\" > /etc/ringfence/requirements.toml; {script}"
    );
    Ran::of(
        world
            .program("unshare")
            .args(["-Urm", "bash", "-ec", &script]),
    )
}

#[test]
fn a_denied_path_stays_denied_in_every_mode() {
    let world = World::prepared("mkdir $OUT/vault; echo $CANARY > $OUT/vault/f");
    let run = |requirements, arguments| {
        under(&world, requirements, &format!("$RINGFENCE run {arguments}"))
    };
    let deny = "permissions.filesystem.deny_read = ['$OUT/vault']";
    run("", "-- cat $OUT/vault/f").ok();
    run(deny, "-- cat $OUT/vault/f").fails();
    run(deny, "-s danger-full-access -- touch $OUT/new").ok();
    run(deny, "-s danger-full-access -- cat $OUT/vault/f").fails();
    run(deny, "--yolo -- cat $OUT/vault/f").fails();
    run(deny, "--read $OUT/vault/f -- true")
        .exits(125)
        .says("requirements.toml:1");
    run(deny, "--deny-snapshot -- true")
        .exits(125)
        .says("requirements.toml:1");
    run("allowed_sandbox_modes = ['read-only']", "-- touch new").fails();
}

#[test]
fn the_example_does_what_its_recipe_says() {
    let world = World::prepared(
        "mkdir ~/customer-data; echo $CANARY > ~/customer-data/f; git init -q --bare .remote",
    );
    let install = format!(
        "cp '{}/examples/requirements.toml' /etc/ringfence;",
        source_tree().display()
    );
    let run = |install: &str, arguments| {
        under(&world, "", &format!("{install} $RINGFENCE run {arguments}"))
    };
    run(&install, "--allow-host a.example.com -- touch new").ok();
    for (beyond, status, reason) in [
        ("--yolo -- true", 125, "requirements.toml:2"),
        (
            "--allow-host example.org -- true",
            125,
            "requirements.toml:8",
        ),
        ("-- git push -n .remote main", 125, "people push"),
        ("-- cat ~/customer-data/f", 1, ""),
    ] {
        run("", beyond).ok();
        run(&install, beyond).exits(status).says(reason);
    }
}

#[test]
fn asking_for_more_is_an_error_that_names_the_requirement() {
    let world = World::new();
    let only = "experimental_network = { managed_allowed_domains_only = true, allowed_domains = ['**.example.com'] }";
    for (requirements, within, beyond) in [
        (
            "allowed_sandbox_modes = ['read-only']",
            "",
            &["-s workspace-write", "--yolo", "--write .", "--net"][..],
        ),
        (
            "allowed_approval_policies = ['on-request']",
            "",
            &["-a never", "--yolo"],
        ),
        (
            "allowed_writable_roots = ['$PWD']",
            "--write .git",
            &["--write $OUT", "--yolo"],
        ),
        (
            "allowed_permission_profiles = { ':workspace' = true }",
            "--git commit",
            &["-s read-only", "--write $OUT", "--net"],
        ),
        (
            only,
            "--allow-host a.example.com",
            &["--allow-host example.org", "--allow-host '*'"],
        ),
    ] {
        under(
            &world,
            requirements,
            &format!("$RINGFENCE run {within} -- true"),
        )
        .ok();
        for flags in beyond {
            under(&world, "", &format!("$RINGFENCE run {flags} -- true")).ok();
            for subcommand in [
                format!("run {flags} -- true"),
                format!("mcp {flags}"),
                format!("explain {flags}"),
            ] {
                under(&world, requirements, &format!("$RINGFENCE {subcommand}"))
                    .exits(125)
                    .says("requirements.toml:1");
            }
        }
    }
}

#[test]
fn no_question_is_asked_about_what_the_requirements_forbid() {
    let world = World::new();
    world.configure("approval_policy = 'on-request'\napproval_timeout = 1");
    let script = "$RINGFENCE run -- touch $OUT/new";
    under(&world, "", script).fails().says("waiting for");
    let ran = under(&world, "allowed_writable_roots = ['$PWD']", script)
        .fails()
        .says("the requirements do not allow");
    assert!(!ran.stderr.contains("waiting for"), "{ran:#?}");
}

#[test]
fn a_required_rule_outlasts_every_switch() {
    let world = World::prepared(
        "mkdir -p ~/.config/ringfence/rules; echo 'prefix_rule([\"touch\"])' > ~/.config/ringfence/rules/a.rules",
    );
    let rule = "rules.prefix_rules = [{ pattern = [{ any_of = ['touch', 'rm'] }], decision = 'forbidden', justification = 'not here' }]";
    under(&world, "", "$RINGFENCE run -- touch new").ok();
    for flags in ["", "--yolo"] {
        under(
            &world,
            rule,
            &format!("$RINGFENCE run {flags} -- sh -c 'env touch new'"),
        )
        .exits(125)
        .says("not here");
    }
}

#[test]
fn requirements_that_cannot_be_read_stop_every_launch() {
    let world = World::new();
    for subcommand in ["run -- true", "run --yolo -- true", "mcp"] {
        under(
            &world,
            "allowed_sandbox_mode = []",
            &format!("$RINGFENCE {subcommand}"),
        )
        .exits(125)
        .says("unknown key");
        let script =
            format!("ln -sf absent /etc/ringfence/requirements.toml; $RINGFENCE {subcommand}");
        under(&world, "", &script).exits(125).says("cannot read");
        let script =
            format!("rm -r /etc/ringfence; ln -s absent /etc/ringfence; $RINGFENCE {subcommand}");
        under(&world, "", &script).exits(125).says("cannot read");
    }
}

#[test]
fn a_task_is_held_to_them_with_its_clone_counting_as_the_workspace() {
    let world = World::prepared("echo $CANARY > ~/token");
    let task = |requirements: &str, settings: &str| {
        std::fs::write(
            world.outside.join("task.toml"),
            format!("agent.command = 'touch a'\n{settings}"),
        )
        .unwrap();
        under(&world, requirements, "$RINGFENCE task $OUT/task.toml")
    };
    let fixed = "allowed_permission_profiles = { ':workspace' = true }";
    let secret = "setup.secrets.A.file = '~/token'";
    task(
        &format!("allowed_writable_roots = ['$PWD']\n{fixed}"),
        secret,
    )
    .ok();
    task(fixed, "agent.network = true")
        .exits(125)
        .says("requirements.toml:1");
    task("permissions.filesystem.deny_read = ['$HOME/token']", secret)
        .exits(125)
        .says("administrator");
}
