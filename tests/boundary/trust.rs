//! `ringfence trust`.

use crate::support::*;

const WIDENING: &str = "mkdir -p .ringfence/rules; cat > .ringfence/config.toml <<END
git_access = 'commit'
sandbox_workspace_write.writable_roots = ['$OUT']
shell_environment_policy.set.LD_AUDIT = ''
features.network_proxy.credentials.T = { host = 'example.com', command = ['helper', 'x'] }
auto_review.base_url = 'https://example.com'
END";

#[test]
fn trust_shows_what_it_widens_and_binds_to_the_content() {
    let world = World::prepared(WIDENING);
    world
        .run(FULL, &[], "touch $OUT/a")
        .fails()
        .says("ringfence trust");
    let shown = world.host("$RINGFENCE trust").exits(125).stdout;
    for line in [
        "/out\n",
        "git commit",
        "LD_AUDIT",
        "RUN, outside the sandbox: helper x  (with --net)",
    ] {
        assert!(shown.contains(line), "no {line:?} in:\n{shown}");
    }
    world.run(FULL, &[], "touch $OUT/a").fails();
    for change in [
        "echo >> .ringfence/config.toml",
        "touch .ringfence/rules/a.rules",
        "$RINGFENCE trust --revoke",
    ] {
        world.host("$RINGFENCE trust --yes").ok();
        world
            .run(FULL, &[], "touch $OUT/a")
            .ok()
            .says("cannot set up its own reviewer");
        world.host(change).ok();
        world.run(FULL, &[], "touch $OUT/a").fails();
    }
}

#[test]
fn trust_is_for_one_place_and_no_command_can_give_it() {
    let world = World::prepared(WIDENING);
    let flags = ["--write", "$HOME", "--read", &binary().to_string_lossy()].map(str::to_owned);
    world
        .run(
            FULL,
            &flags.each_ref().map(String::as_str),
            "$RINGFENCE trust --yes",
        )
        .exits(125)
        .says("cannot write");
    world
        .host("$RINGFENCE trust --yes; cp -a . ../copy; $RINGFENCE run -- touch $OUT/a")
        .ok();
    world
        .host("cd ../copy; $RINGFENCE run -- touch $OUT/a")
        .fails();
}

#[test]
fn a_project_cannot_loosen_approvals_or_allow_commands_until_it_is_trusted() {
    let world = World::prepared(
        "mkdir -p .ringfence/rules; echo 'approval_policy = \"never\"' > .ringfence/config.toml; echo 'prefix_rule([\"touch\"])' > .ringfence/rules/a.rules",
    );
    world.configure("approval_policy = 'untrusted'\napproval_timeout = 1");
    world
        .run(FULL, &[], "touch a")
        .exits(125)
        .says("nobody answered");
    world.host("$RINGFENCE trust --yes").ok();
    world.run(FULL, &["-a", "untrusted"], "touch a").ok();
}

#[test]
fn trust_shows_what_only_a_flag_or_another_day_would_wake() {
    for (settings, shown) in [
        (
            "sandbox_mode = 'read-only'\nsandbox_workspace_write.network_access = true",
            "use the whole network  (with -s workspace-write)",
        ),
        (
            "approval_policy = 'on-request'",
            "  approval policy on-request\n",
        ),
        (
            "features.network_proxy.unix_sockets.'$PWD/file' = 'allow'",
            "UNKNOWN",
        ),
    ] {
        let world = World::prepared(&format!(
            "mkdir .ringfence; echo \"{settings}\" > .ringfence/config.toml"
        ));
        let ran = world.host("$RINGFENCE trust");
        assert!(ran.stdout.contains(shown), "{ran:#?}");
    }
}
