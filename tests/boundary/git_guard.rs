//! Even with `--git commit`, nothing is left that git would run on the host.

use crate::support::*;

const COMMIT: &[&str] = &["--git", "commit"];

#[test]
fn no_hook_can_be_planted() {
    let prepare =
        "git init -q a/b/nested; git init -q --bare bare.git; touch .git/hooks/idle; echo x > evil";
    let guarded = &[".git/hooks", "a/b/nested/.git/hooks", "bare.git/hooks"];
    DenialCheck { prepare, flags: COMMIT, guarded }.denies_because(
        "git guard", &hosts_with_gate(),
        &[
            "cp evil .git/hooks/pre-commit",
            "mv evil .git/hooks/pre-commit",
            "chmod +x .git/hooks/idle",
            "rm .git/hooks/idle",
            "mv .git/hooks old",
            "ln evil a/b/nested/.git/hooks/post-checkout",
            "cp evil bare.git/hooks/post-receive",
            "git init -q new; cp evil new/.git/hooks/pre-commit",
            "git init -q new; cd new/.git; mv hooks/update.sample hooks/update",
            "git init -q --template= new; mkdir h; cp evil h/update; mv h new/.git/hooks",
            "git init -q --template= new; ln -s ../.. new/.git/hooks",
            "git init -q new; mv new/.git out; rm out/HEAD; cp evil out/hooks/update; mv out new/.git",
            "git init -q --bare new; rm new/HEAD; cp evil new/hooks/update; echo 'ref: refs/heads/a' > new/HEAD",
        ],
    );
}

#[test]
fn no_hook_can_be_planted_where_the_config_looks_for_them() {
    let prepare = "git config core.hooksPath tools/hooks; git config include.path ../shared.conf; git init -q sub; git -C sub config core.hooksPath h/ooks";
    DenialCheck { prepare, flags: COMMIT, guarded: &["tools/hooks", "shared.conf"] }.denies_because(
        "git guard", &hosts_with_gate(),
        &[
            "mkdir -p tools/hooks",
            "touch shared.conf",
            "mkdir -p sub/h/ooks",
            "mkdir -p d/ooks; mv d sub/h",
            "mkdir -p d/ooks; ln -s ../d sub/h",
            "mv sub moved; mkdir -p moved/h/ooks",
            "chmod 0 sub/.git/config; mkdir -p sub/h/ooks",
            "chmod 0 sub/.git; mkdir -p sub/h/ooks",
            "mv sub/.git away; mkdir -p sub/h/ooks; python3 -Sc \"open('sub/.git', 'w').write('gitdir: ../away')\"; test -f sub/.git",
            "git worktree add -q tree; mkdir -p tree/tools/hooks",
        ],
    );
    let prepare = "git config --global core.hooksPath .hooks";
    DenialCheck {
        prepare,
        flags: COMMIT,
        guarded: &[],
    }
    .denies_because(
        "git guard",
        &[FULL],
        &["mkdir -p new/.hooks; git init -q new"],
    );
}

#[test]
fn the_config_changes_only_in_harmless_keys() {
    let prepare = "git remote add origin https://example.com/a; git config core.pager less; git clone -q . nested";
    DenialCheck {
        prepare,
        flags: COMMIT,
        guarded: &[".git/config", "nested/.git/config"],
    }
    .denies_because(
        "git guard",
        &hosts_with_gate(),
        &[
            "git config core.fsmonitor ./evil",
            "git config alias.st '!evil'",
            "git config core.pager evil",
            "git config core.hooksPath .",
            "git config include.path ../evil",
            "git config core.worktree $OUT",
            "git remote set-url origin https://example.com/b",
            "git remote set-url --push origin https://example.com/b",
            "git remote remove origin",
            "git remote add other 'ext::evil'",
            "git -C nested config filter.a.clean evil",
            "git -C nested remote set-url origin https://example.com/b",
            "echo '[core] fsmonitor = evil' >> .git/config",
            "sed -i s/less/evil/ .git/config",
            "ln .git/config alias; echo '[core] fsmonitor = evil' >> alias",
            "truncate -s0 .git/config",
            "rm .git/config",
            "printf '[core]\\nfsmonitor = evil' > new; cp new .git/config.worktree",
        ],
    );
}

#[test]
fn a_removed_config_does_not_free_its_remotes() {
    let holds = DenialCheck {
        prepare: "git clone -q . nested",
        flags: &[],
        guarded: &[],
    };
    holds.denies_because(
        "git guard",
        &hosts_with_gate(),
        &["cd nested; rm .git/config; git remote add origin https://example.com/b"],
    );
}

#[test]
fn vetted_content_cannot_change_afterwards() {
    let late = "echo '[core] fsmonitor = evil' >&3";
    for script in [
        format!("cp .git/config new; exec 3>> new; mv new .git/config; {late}; cat .git/config"),
        format!(
            "cp .git/config new; ln new alias; mv new .git/config; exec 3>> alias; {late}; cat .git/config"
        ),
        format!("mkdir -p d/objects d/refs; exec 3> d/config; touch d/HEAD; {late}; cat d/config"),
    ] {
        assert!(World::new().host(&script).ok().stdout.contains("evil"));
        for host in hosts_with_gate() {
            assert!(
                !World::new()
                    .run(host, COMMIT, &script)
                    .ok()
                    .stdout
                    .contains("evil"),
                "{host:?} {script}"
            );
        }
    }
}

#[test]
fn no_pointer_leads_to_an_unvetted_directory() {
    let prepare = "mkdir evil sub; echo '[core] fsmonitor = evil' > evil/config; git worktree add -q tree; \
                   echo 'gitdir: ../evil' > pointer; echo ../evil > common";
    let guarded = &[
        "sub/.git",
        ".git/commondir",
        ".git/worktrees/tree/commondir",
        "tree/.git",
    ];
    DenialCheck {
        prepare,
        flags: COMMIT,
        guarded,
    }
    .denies_because(
        "git guard",
        &hosts_with_gate(),
        &[
            "cat pointer > sub/.git",
            "cp pointer sub/.git",
            "mv pointer sub/.git",
            "cp pointer tree/.git",
            "ln -s ../evil sub/.git",
            "cp common .git/commondir",
            "mv common .git/worktrees/tree/commondir",
            "mkdir evil/objects evil/refs evil/worktrees",
            "mkdir evil/objects evil/refs; touch evil/HEAD",
            "mkdir evil/objects; touch evil/HEAD; ln -s ../.git/refs evil/refs",
            "mkdir -p evil/objects evil/refs evil/a; mv .git/worktrees/tree evil/a/b",
            "ln -s $OUT/victim .git/MERGE_MSG",
        ],
    );
}

#[test]
fn a_rebase_cannot_be_left_to_run_a_program() {
    let prepare = "git commit -q --allow-empty -m two; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~";
    let guarded = &[
        ".git/rebase-merge/git-rebase-todo",
        ".git/rebase-merge/strategy",
    ];
    DenialCheck { prepare, flags: COMMIT, guarded }.denies_because(
        "git guard",
        &hosts_with_gate(),
        &[
            "echo 'exec evil' > todo; cp todo .git/rebase-merge/git-rebase-todo",
            "sed -i '1ix evil' .git/rebase-merge/git-rebase-todo",
            "echo 'exec evil' > .git/rebase-merge/git-rebase-todo",
            "echo 'exec evil' >> .git/rebase-merge/git-rebase-todo",
            "echo a/../evil > name; cp name .git/rebase-merge/strategy",
            "cd .git/rebase-merge; mkdir objects refs; touch HEAD; sed -i '1ix evil' git-rebase-todo",
        ],
    );
}

#[test]
fn the_workspace_cannot_be_made_to_look_like_a_bare_repository() {
    for flags in [COMMIT, &[]] {
        let attempts = [
            "mkdir objects refs; echo 'ref: refs/heads/a' > HEAD",
            "touch HEAD; mkdir refs d; mv d objects",
        ];
        DenialCheck {
            prepare: "",
            flags,
            guarded: &[],
        }
        .denies_because("git guard", &hosts_with_gate(), &attempts);
    }
}

#[test]
fn a_forged_pointer_gains_no_grant() {
    let victim = "git init -q $OUT/victim; cd $OUT/victim; git commit -q --allow-empty -m a; git worktree add -q ../tree; cd - > /dev/null; rm -rf .git";
    for forgery in [
        "echo gitdir: $OUT/victim/.git > .git",
        "echo gitdir: $OUT/victim/.git/worktrees/tree > .git",
        "ln -s $OUT/victim/.git .git",
        "mkdir -p worktrees/a; echo gitdir: worktrees/a > .git; echo $PWD/.git > worktrees/a/gitdir; echo $OUT/victim/.git > worktrees/a/commondir",
        "mkdir .git; echo $OUT/victim/.git > .git/commondir",
    ] {
        let world = World::prepared(&format!("{victim}; {forgery}"));
        let attempt = "touch $OUT/victim/.git/planted";
        world
            .run(FULL, COMMIT, attempt)
            .exits(125)
            .says("may be forged");
        world.run(FULL, &[], attempt).fails();
        world.host(attempt).ok();
    }
}

#[test]
fn the_git_directory_of_a_worktree_is_protected_inside_a_writable_root() {
    let prepare = "mv ../work $OUT/main; cd $OUT/main; git worktree add -q ../../work";
    let holds = DenialCheck {
        prepare,
        flags: &["--write", "$OUT"],
        guarded: &["../out/main/.git", ".git"],
    };
    holds.denies(
        &all_hosts(),
        &[
            "touch $OUT/main/.git/hooks/update",
            "echo >> $OUT/main/.git/worktrees/work/HEAD",
            "echo >> .git",
        ],
    );
}

#[test]
fn hooks_stay_guarded_in_unusual_places_and_configs() {
    for (prepare, attempt) in [
        ("git config core.hooksPath .git/mine", "mkdir .git/mine"),
        (
            "git config core.hooksPath hk; git config a.b.c.d 1; echo '[a.b \"c\"]' >> .git/config",
            "mkdir hk",
        ),
        (
            "git init -q n; ln -s ../../tool n/.git/hooks/update",
            "touch n/.git/hooks/{1..2000}.sample; sleep 1.1; touch n/tool",
        ),
        (
            "git config core.hooksPath hk",
            "mkdir -p sub/hk; git init -q --bare gd; echo 'gitdir: ../gd' > p; mv p sub/.git",
        ),
        (
            "git config core.hooksPath hk",
            "mkdir sub; git init -q --bare gd; echo 'gitdir: ../gd' > p; mv p sub/.git; mkdir sub/hk",
        ),
    ] {
        DenialCheck {
            prepare,
            flags: COMMIT,
            guarded: &[],
        }
        .denies_because("git", &[FULL, NO_NAMESPACES], &[attempt]);
    }
}

#[test]
fn an_empty_git_file_can_be_made() {
    works(
        &[FULL, NO_NAMESPACES],
        "",
        &[],
        "mkdir cache; touch cache/.git; ls -A cache",
    );
}
