//! Rules hold wherever a run starts, and whatever the host renames.

use crate::support::*;

const PROJECT: &str = r#"mkdir -p .ringfence/rules web/keys; echo $CANARY | tee .env web/.env > web/keys/id; echo open > web/page
cat > .ringfence/config.toml <<'END'
default_permissions = "project"
[permissions.project]
extends = ":workspace"
[permissions.project.filesystem.":workspace_roots"]
"**/.env" = "deny"
"web/keys" = "deny"
"web/page" = "read"
END"#;

fn run_in(world: &World, dir: &str, host: Host, flags: &[&str], script: &str) -> Ran {
    Ran::of(
        world
            .confined(host, flags, script)
            .current_dir(world.workspace.join(dir)),
    )
}

#[test]
fn a_projects_rules_hold_in_a_repository_inside_it() {
    let submodule = "git init -q $OUT/s; git -C $OUT/s commit -q --allow-empty -m a; git submodule -q add $OUT/s web";
    for nest in ["mkdir -p web/.svn", "git init -q web", submodule] {
        let world = World::prepared(&format!("{nest}; {PROJECT}"));
        for host in [FULL, NO_NAMESPACES] {
            for attempt in ["cat .env", "cat ../.env", "cat keys/id", "touch page"] {
                world.host(&format!("cd web; {attempt}")).ok();
                run_in(&world, "web", host, &[], attempt).fails();
            }
            let allowed = run_in(&world, "web", host, &[], "cat page; touch new")
                .ok()
                .prints("open\n");
            assert!(!allowed.stderr.contains("ignored"), "{allowed:#?}");
            run_in(&world, "web", host, &[], "touch ../new").fails();
        }
    }
}

#[test]
fn a_projects_rules_hold_in_a_named_subdirectory_and_beside_an_inner_project() {
    let world = World::prepared(PROJECT);
    for host in [FULL, NO_NAMESPACES] {
        world
            .run(host, &["-C", "web"], "cat page; cat .env")
            .fails()
            .prints("open\n");
    }
    let inner = "default_permissions = 'project'\n[permissions.project]\nextends = ':workspace'\n\
                 [permissions.project.filesystem.':workspace_roots']\n'keys/id' = 'read'\nother = 'deny'";
    world
        .host(&format!(
            "cd web; mkdir .svn .ringfence; touch other; cat > .ringfence/config.toml <<END\n{inner}\nEND"
        ))
        .ok();
    for host in [FULL, NO_NAMESPACES] {
        run_in(&world, "web", host, &[], "cat page").ok();
        run_in(&world, "web", host, &[], "cat keys/id").fails();
        run_in(&world, "web", host, &[], "cat other").fails();
    }
}

#[test]
fn an_outer_projects_other_settings_tighten_too() {
    let config = "sandbox_mode = 'read-only'\n[shell_environment_policy]\nexclude = ['OUT']";
    let world = World::prepared("mkdir -p .ringfence/rules web/.svn");
    run_in(&world, "web", FULL, &[], "touch new; test -n \"$OUT\"; id").ok();
    world
        .host(&format!(
            "cat > .ringfence/config.toml <<END\n{config}\nEND"
        ))
        .ok();
    run_in(&world, "web", FULL, &[], "test -z \"$OUT\"").ok();
    run_in(&world, "web", FULL, &[], "touch new").fails();
    world
        .host("echo 'prefix_rule(pattern=[\"id\"], decision=\"forbidden\")' > .ringfence/rules/a.rules")
        .ok();
    assert!(
        run_in(&world, "web", FULL, &[], "id")
            .says("a.rules")
            .stdout
            .is_empty()
    );
}

#[test]
fn the_users_relative_denials_hold_in_the_outer_work_tree() {
    let profile = "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n\
                   [permissions.p.filesystem.':workspace_roots']\n'**/.env' = 'deny'";
    for host in [FULL, NO_NAMESPACES] {
        let world = World::prepared("mkdir -p web/.svn; echo $CANARY > .env");
        run_in(&world, "web", host, &[], "cat ../.env").ok();
        run_in(&world, "web", host, &["--deny", ".env"], "cat ../.env").fails();
        world.configure(profile);
        run_in(&world, "web", host, &[], "cat ../file; cat ../.env")
            .fails()
            .prints("one\n");
    }
}

#[test]
fn denials_hold_after_the_host_renames_the_workspace() {
    let script = "echo ready; read; cat file; for name in .env web/.env keys/id late; do cat $name 2>&- || echo denied; done";
    let flags = &["--deny", "**/.env", "--deny", "keys", "--deny", "late"];
    for host in hosts_with_gate() {
        for rename in [
            "mv ../work ../moved",
            "mkdir ../new; mv ../work ../new/work; mkdir $OUT/../work",
        ] {
            for (flags, expected) in [(&flags[..], "denied"), (&[], SECRET)] {
                let world =
                    World::prepared("mkdir web keys; echo $CANARY | tee .env web/.env > keys/id");
                let mut running = Running::start(&mut world.confined(host, flags, script));
                assert_eq!(running.line(), "ready");
                world.host(&format!("echo $CANARY > late; {rename}")).ok();
                running.proceed();
                assert_eq!(running.line(), "one", "{host:?}");
                for _ in 0..4 {
                    assert_eq!(running.line(), expected, "{host:?} {rename}");
                }
            }
        }
    }
}

#[test]
fn an_outer_projects_rules_hold_in_a_tasks_clone() {
    let inner = "git init -q web; git -C web add -A; git -C web commit -qm a";
    let task =
        "[agent]\ncommand = 'for name in .env keys/id page; do cat $name >> seen || :; done'";
    for host in [FULL, NO_NAMESPACES] {
        let world = World::prepared(&format!("{PROJECT}\n{inner}"));
        let patch = || {
            let mut command = world.task_command(host, task, &["-o", "$OUT/result"]);
            Ran::of(command.current_dir(world.workspace.join("web"))).ok();
            world
                .host("grep -h '^+[a-z]' $OUT/result/*.patch; rm -r $OUT/result")
                .ok()
                .stdout
        };
        assert_eq!(patch(), "+open\n");
        world.host("rm -r .ringfence").ok();
        assert_eq!(patch(), format!("+{SECRET}\n+{SECRET}\n+open\n"));
    }
}
