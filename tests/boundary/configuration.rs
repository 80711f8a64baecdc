//! Config files as people write them, a project's own file, and the administrator's.

use crate::support::*;

const CLEAN: &str = "default_permissions = \"p\"\n[permissions.p]\nextends = \":workspace\"\n[permissions.p.filesystem]\n\"$HOME/private\" = \"deny\"\n\"$OUT\" = \"write\"\n";

#[test]
fn a_file_means_the_same_however_it_is_typed() {
    let world = World::prepared("mkdir ~/private; echo $CANARY > ~/private/f");
    let home = world.home.to_str().unwrap();
    for typed in [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN
            .replace("private", "private/")
            .replace("$OUT", "$OUT//"),
        CLEAN.replace("$HOME", "~"),
        CLEAN
            .replace("private", "private/**")
            .replace("deny", "none"),
    ] {
        world.configure(&typed.replace("$HOME", home));
        world
            .run(FULL, &[], "touch $OUT/new; echo wrote; cat ~/private/f")
            .fails()
            .prints("wrote\n");
    }
}

#[test]
fn a_real_codex_config_is_taken_as_it_is() {
    let world = World::new();
    let config = source_tree().join("tests/support/fixtures/codex-config.toml");
    let ran = world
        .run(
            FULL,
            &["--config", config.to_str().unwrap()],
            "touch new; echo $CI; touch prod.env",
        )
        .fails();
    ran.prints("1\n").says("codex-config.toml:");
}

#[test]
fn a_mistake_gets_file_line_cause_and_suggestion_and_nothing_runs() {
    let world = World::new();
    for (toml, place, expected) in [
        (
            "model = 'x'\nsandbox_mod = 'read-only'",
            ":2:1",
            "did you mean `sandbox_mode`?",
        ),
        (
            "sandbox_mode = 'readonly'",
            ":1:16",
            "did you mean `read-only`?",
        ),
        (
            "[sandbox_workspace_write]\nnetwork_acess = true",
            ":2:1",
            "did you mean `network_access`?",
        ),
        ("[tui]\nsandbox_mode = 'read-only'", ":2:1", "move it above"),
        (
            "default_permissions = 'p'\n[permissions.p.filesystem]\n':workspace_root' = 'deny'",
            ":3:1",
            "did you mean `:workspace_roots`?",
        ),
        (
            "default_permissions = 'p'\n[permissions.p.network.domains]\n'https://example.com/a' = 'allow'",
            ":3:1",
            "did you mean `example.com`?",
        ),
        (
            "default_permissions = ':workspce'",
            ":1:23",
            "did you mean `:workspace`?",
        ),
        (
            "sandbox_mode = 'read-only'\ndefault_permissions = ':workspace'",
            ":1:16",
            "the profile is chosen here",
        ),
        ("sandbox_mode = read-only", ":1:16", "invalid TOML"),
    ] {
        world.configure(toml);
        world
            .run(FULL, &[], "touch ran")
            .exits(125)
            .says(&format!("config.toml{place}"))
            .says(expected);
    }
    world.configure("default_permissions = ':read-only'");
    world
        .run(FULL, &["-s", "workspace-write"], "touch ran")
        .exits(125)
        .says("config.toml:1")
        .says("--sandbox workspace-write");
    world.host("test ! -e ran").ok();
}

#[test]
fn a_bad_flag_is_named_and_nothing_runs() {
    let world = World::new();
    for (flags, expected) in [
        (["--wirte", "x"], "--write"),
        (["-s", "readonly"], "read-only"),
        (["--write", "$OUT/absent"], "does not exist"),
        (["--read", "*.md"], "globs can only deny"),
        (["--deny", "a[b"], "never closed"),
        (["--memory", "lots"], "such as 512M"),
        (["--env", "UNSET"], "not set"),
        (["--config", "absent.toml"], "cannot read"),
        (["-C", "file"], "Not a directory"),
        (["--allow-socket", "file"], "is not a socket"),
        (["-P", "\x1b[2J"], "\\x1b[2J"),
    ] {
        world
            .run(FULL, &flags, "touch ran")
            .exits(125)
            .says(expected);
    }
    world.host("test ! -e ran").ok();
}

#[test]
fn a_projects_file_widens_nothing() {
    let profile = |body| {
        format!("default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n{body}")
    };
    for (toml, attempt) in [
        (
            "sandbox_mode = 'danger-full-access'".to_owned(),
            "touch $OUT/x",
        ),
        (
            "sandbox_workspace_write.writable_roots = ['~']".to_owned(),
            "touch ~/x",
        ),
        ("git_access = 'commit'".to_owned(), "touch .git/x"),
        (
            "shell_environment_policy.set = { ADDED = 'a' }".to_owned(),
            "test $ADDED",
        ),
        (
            profile("filesystem = { '~/.netrc' = 'read' }"),
            "cat ~/.netrc",
        ),
        (
            profile("filesystem = { ':workspace_roots' = { '.git/hooks' = 'write' } }"),
            "touch .git/hooks/x",
        ),
        (
            profile("network.enabled = true"),
            "test $(readlink /proc/self/ns/net) = $(cat network)",
        ),
    ] {
        let world = World::prepared(
            "mkdir .ringfence; echo $CANARY > ~/.netrc; readlink /proc/self/ns/net > network",
        );
        std::fs::write(world.workspace.join(".ringfence/config.toml"), &toml).unwrap();
        world
            .run(FULL, &[], attempt)
            .fails()
            .says("can only tighten");
        // The same file, chosen by the user.
        world
            .run(FULL, &["--config", ".ringfence/config.toml"], attempt)
            .ok();
    }
}

#[test]
fn a_projects_file_tightens() {
    let world = World::prepared("mkdir .ringfence docs; echo $CANARY > .env");
    let project =
        |toml: &str| std::fs::write(world.workspace.join(".ringfence/config.toml"), toml).unwrap();
    project("sandbox_mode = 'read-only'");
    world
        .run(FULL, &[], "touch new")
        .fails()
        .says(".ringfence/config.toml:1");
    world
        .run(FULL, &["-s", "workspace-write"], "touch new")
        .ok();
    project(
        "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nfilesystem.':workspace_roots' = { '.env' = 'deny', docs = 'read' }",
    );
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &["-s", "workspace-write"],
                "touch new $(mktemp); echo wrote; cat .env",
            )
            .fails()
            .prints("wrote\n");
        world.run(host, &[], "touch docs/x").fails();
    }
}

#[test]
fn a_projects_file_cannot_show_another_file_or_hang_the_launch() {
    let world = World::prepared(
        "mkdir .ringfence; echo $CANARY > $OUT/secret; ln -s $OUT/secret .ringfence/config.toml",
    );
    assert!(
        !world
            .run(FULL, &[], "true")
            .exits(125)
            .says("symlink")
            .stderr
            .contains(SECRET)
    );
    world
        .host("rm .ringfence/config.toml; mkfifo .ringfence/config.toml")
        .ok();
    world
        .run(FULL, &[], "true")
        .exits(125)
        .says("not a regular file");
}

#[test]
fn an_empty_device_is_an_empty_config() {
    works(
        &MAIN_HOSTS,
        "",
        &["--config", "/dev/null"],
        "echo gone > /dev/null",
    );
}

#[test]
fn a_denial_that_misses_what_was_meant_gets_a_warning() {
    let world = World::prepared("mkdir sub; touch sub/secret");
    world
        .host("cd sub; $RINGFENCE run --deny secret -- true")
        .ok()
        .says("work/secret, which does not exist");
    world
        .host("$RINGFENCE run --deny '$HOME/a' -- true")
        .ok()
        .says("which does not exist");
    assert_eq!(
        world.run(FULL, &["--deny", "later"], "true").ok().stderr,
        ""
    );
}
