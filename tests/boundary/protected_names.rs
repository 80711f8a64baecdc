//! Protected names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

#[test]
fn names_that_exist_cannot_change() {
    let prepare = "mkdir -p .claude/deep .github/hooks; echo {} > .claude/deep/a; echo {} > .mcp.json; touch .github/hooks/h";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &[".git", ".claude", ".mcp.json", ".github/hooks"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "echo x >> .git/config",
            "echo x > .git/hooks/pre-commit",
            "echo x > .claude/deep/a",
            "rm -r .claude",
            "mv .claude other",
            "mv .git other",
            "mv file .mcp.json",
            "rm .mcp.json",
            "chmod +x .mcp.json",
            "touch .mcp.json",
            "ln .mcp.json alias; echo x > alias",
            "mv .github other",
            "mv ../work ../moved",
        ],
    );
}

#[test]
fn names_that_do_not_exist_cannot_appear() {
    let holds = DenialCheck {
        prepare: "",
        flags: &[],
        guarded: &[".codex", ".envrc", ".vscode", ".github/hooks"],
    };
    holds.denies(
        &hosts_with_gate(),
        &[
            "mkdir .codex",
            "echo x > .envrc",
            "mkdir .CODEX",
            "mkdir d; mv d .vscode",
            "mv file .envrc",
            "ln file .envrc",
            "ln -s file .envrc",
            "mkfifo .envrc",
            "ln -s .envrc link; echo x > link",
            "python3 -Sc \"import socket; socket.socket(socket.AF_UNIX).bind('.envrc')\"",
            "mkdir -p d/hooks; mv d .github",
            "mkdir -p d/hooks; ln -s d .github",
        ],
    );
}

#[test]
fn a_name_that_the_host_replaces_stays_protected() {
    for host in hosts_with_gate() {
        let world = World::prepared("echo old > .envrc");
        let mut running = Running::start(&mut world.confined(
            host,
            &[],
            "echo ready; read; echo x > .envrc 2>&- || echo denied",
        ));
        assert_eq!(running.line(), "ready");
        world.host("echo new > new; mv new .envrc").ok();
        running.proceed();
        assert_eq!(running.line(), "denied", "{host:?}");
    }
}

#[test]
fn every_writable_root_has_its_protected_names() {
    let prepare = "mkdir -p $OUT/.codex $HOME/.config/git";
    let holds = DenialCheck {
        prepare,
        flags: &["--write", "$OUT", "--write", "$HOME/.config"],
        guarded: &["../out/.codex", "../home/.config/git"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "touch $OUT/.codex/config.toml",
            "touch ~/.config/git/config",
        ],
    );
}

#[test]
fn a_grant_of_a_parent_does_not_unprotect_the_workspace() {
    let holds = DenialCheck {
        prepare: "",
        flags: &["--write", ".."],
        guarded: &[".git", "../home/.gitconfig"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "touch .git/hooks/pre-commit",
            "mv ../work ../moved",
            "echo >> ~/.gitconfig",
            "mv ~ ../moved",
        ],
    );
}

#[test]
fn build_files_and_unpacked_names_stay_writable() {
    let script = "echo a > Makefile; echo b > AGENTS.md; mkdir -p .github/workflows; tar -xf $OUT/package.tar; cat package/.vscode/tasks.json; rm -r package";
    works(
        &all_hosts(),
        "cd $OUT; mkdir -p package/.vscode; echo {} > package/.vscode/tasks.json; tar -cf package.tar package",
        &[],
        script,
    );
}

#[test]
fn only_a_grant_that_names_one_lifts_it() {
    for host in all_hosts() {
        let world = World::prepared("mkdir .claude");
        world
            .run(host, &["--write", "."], "touch .claude/x")
            .fails();
        let flags = &[
            "--write", ".claude", "--write", ".vscode", "--write", ".git",
        ];
        world
            .run(
                host,
                flags,
                "touch .claude/x .git/hooks/h; mkdir .vscode; rmdir .vscode",
            )
            .ok();
    }
}

#[test]
fn ringfences_own_files_are_beyond_any_grant() {
    let prepare = "mkdir -p ~/.config/ringfence ~/.local/state/ringfence .ringfence; touch ~/.config/ringfence/config.toml .ringfence/config.toml; \
                   echo $CANARY > ~/.local/state/ringfence/log";
    let flags = &[
        "--write",
        "$HOME/.config/ringfence",
        "--write",
        "$HOME/.local/state/ringfence",
        "--write",
        ".ringfence",
    ];
    let holds = DenialCheck {
        prepare,
        flags,
        guarded: &["../home", ".ringfence/config.toml"],
    };
    holds.denies(
        &MAIN_HOSTS,
        &[
            "echo >> ~/.config/ringfence/config.toml",
            "echo >> .ringfence/config.toml",
            "cat ~/.local/state/ringfence/log",
        ],
    );
}

#[test]
fn a_linked_name_protects_its_target_too() {
    let prepare = "mkdir -p shared/claude; ln -s shared/claude .claude; ln -s .loop .envrc; ln -s .envrc .loop; ln -s missing .codex; \
                   touch hook; ln -s ../../hook .git/hooks/pre-commit";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &[".claude", "shared/claude", ".codex", "missing", "hook"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "touch .claude/x",
            "touch shared/claude/x",
            "rm .claude",
            "mv shared other",
            "rm .codex",
            "rm .loop",
            "echo x > hook",
        ],
    );
    holds.denies(&hosts_with_gate(), &["mkdir missing"]);
}

#[test]
fn a_name_that_cannot_be_inspected_is_still_protected() {
    let holds = DenialCheck {
        prepare: "mkdir -p .claude .github/hooks; chmod 0 .claude .github",
        flags: &[],
        guarded: &[".claude"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "chmod 700 .claude; touch .claude/x",
            "chmod 700 .github; touch .github/hooks/x",
        ],
    );
}

#[test]
fn odd_workspaces_start_and_stay_protected() {
    let names = [
        &b"with space"[..],
        b"new\nline",
        b"not-utf8-\xff",
        b"[glob]*",
        b"gone (deleted)",
    ];
    let worlds = names.map(|name| World::at("/var/tmp", OsStr::from_bytes(name)));
    for world in worlds.into_iter().chain([World::at("/tmp", "work")]) {
        let link = world.root.path().join("link");
        std::os::unix::fs::symlink(&world.workspace, &link).unwrap();
        for host in all_hosts() {
            let run = |script| {
                Ran::of(
                    world
                        .confined(host, &[], script)
                        .current_dir(&link)
                        .env("PWD", &link),
                )
            };
            run("echo a > \"$PWD/new\"; f=$(mktemp); cat new > $f; cat $f; basename \"$PWD\"")
                .ok()
                .prints("a\nlink\n");
            run("touch .git/x").fails();
        }
        world.host("touch .git/x").ok();
    }
}

#[test]
fn a_workspace_under_tmp_is_guarded_like_any_other() {
    for host in hosts_with_gate() {
        let world = World::at("/tmp", "work");
        for attempt in [
            "mkdir .codex",
            "mv $(dirname $PWD) /tmp/moved-$RANDOM$RANDOM",
            "cat ~/.gitconfig",
        ] {
            world.run(host, &[], attempt).fails();
        }
        world
            .run(host, &["-s", "read-only"], "cat file; touch file")
            .fails()
            .prints("one\n");
        world.host("mkdir .codex; cat ~/.gitconfig").ok();
    }
}

#[test]
fn nothing_is_left_in_the_workspace_or_in_tmp() {
    for host in MAIN_HOSTS {
        let world = World::new();
        let name = format!(
            "/tmp/{}-made",
            world.root.path().file_name().unwrap().display()
        );
        let before = world.fingerprint(&[".."]);
        let script = format!(
            "touch $TMPDIR/a; mkdir -p {name}/locked/x; chmod 0 {name}/locked; echo $TMPDIR; read"
        );
        let mut running = Running::start(&mut world.confined(host, &[], &script));
        let temp_dir = running.line();
        assert_eq!(world.fingerprint(&[".."]), before);
        assert_eq!(std::fs::exists(&name).unwrap(), !host.namespaces);
        running.signal(rustix::process::Signal::KILL);
        assert_eq!(running.line(), "");
        eventually("the clean-up", || {
            !std::fs::exists(&name).unwrap()
                && (host.namespaces || !std::fs::exists(&temp_dir).unwrap())
        });
        assert_eq!(world.fingerprint(&[".."]), before);
    }
}

/// The launch mounts something on each protected or denied name that it finds.
#[test]
fn a_link_where_the_launch_mounts_makes_and_shows_nothing() {
    let in_tmp = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    std::fs::write(&in_tmp, SECRET).unwrap();
    let world = World::prepared(&format!(
        "mkdir ~/.ssh $OUT/dir; echo $CANARY | tee ~/.ssh/id > ~/.netrc
         ln -s $OUT/absent .codex; ln -s $OUT/absent/deep .claude; ln -s $OUT/dir .github; ln -s $OUT/dir/absent denied
         ln -s ~/.ssh .vscode; ln -s ~/.netrc .envrc; ln -s {} .mcp.json",
        in_tmp.path().display()
    ));
    let read = "cat .vscode/id || :; cat .envrc || :; cat .mcp.json || :";
    assert_eq!(world.host(read).ok().stdout.matches(SECRET).count(), 3);
    let before = world.fingerprint(&[".", "../out", "../home/.ssh"]);
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &["--deny", "denied", "--deny-snapshot"],
                &format!("{read}; cat file"),
            )
            .ok()
            .prints("one\n");
        assert_eq!(
            world.fingerprint(&[".", "../out", "../home/.ssh"]),
            before,
            "{host:?}"
        );
    }
}
