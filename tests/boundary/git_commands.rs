//! Everyday git.

use crate::support::*;

const COMMIT: &[&str] = &["--git", "commit"];

const EVERYDAY: &str = "
    echo two > new; git add -A; git commit -qm two; git checkout -qb topic
    echo three >> file; git stash -q; git stash pop -q; git commit -qam three
    git checkout -q -; echo four > other; git add -A; git commit -qm four
    git checkout -q topic; git rebase -q @{-1}; git commit -q --allow-empty -m 'fixup! three'
    GIT_SEQUENCE_EDITOR='sed -i s/^pick/reword/' GIT_EDITOR=true git rebase -qi --autosquash -Xours HEAD~2 > /dev/null
    git revert --no-edit HEAD HEAD~ > /dev/null; git tag -m v1 v1; git gc -q
    git push -qu backup topic > /dev/null; git branch -m renamed
    git config user.name Other; git log --format=%s; git status -s; git rev-parse --abbrev-ref @{u}
    git fsck --no-dangling; find $(git rev-parse --git-common-dir) $OUT -name '*.lock' -o -name '.ringfence*'";

#[test]
fn everyday_git_works() {
    works(
        &hosts_with_gate(),
        "git init -q --bare $OUT/remote.git; git remote add backup $OUT/remote.git",
        &[COMMIT, &["--write", "$OUT/remote.git"]].concat(),
        EVERYDAY,
    );
}

#[test]
fn everyday_git_works_in_a_linked_worktree() {
    let prepare = "git init -q --bare $OUT/remote.git; git remote add backup $OUT/remote.git
        mv ../work ../main; cd ../main; git worktree add -q ../work";
    works(
        &hosts_with_gate(),
        prepare,
        &[COMMIT, &["--write", "$OUT/remote.git"]].concat(),
        EVERYDAY,
    );
}

const LIBRARY: &str = "git clone -q . $OUT/library";

#[test]
fn everyday_git_works_in_a_submodule() {
    let world = World::prepared(&format!("{LIBRARY}; git submodule -q add $OUT/library sub"));
    for host in hosts_with_gate() {
        world
            .run(
                host,
                &[COMMIT, &["-C", "sub"]].concat(),
                "echo x >> file; git commit -qam x; git config user.name A",
            )
            .ok()
            .denied_nothing();
        world
            .run(
                host,
                &["-C", "sub"],
                "git status -s; git commit --allow-empty -qm x",
            )
            .fails()
            .says("--git commit");
    }
}

#[test]
fn submodules_and_worktrees_can_be_made() {
    let script = "git submodule -q add $OUT/library sub; git commit -qm sub; git submodule -q deinit sub; git submodule -q update --init
        (cd sub; git commit -q --allow-empty -m in); git status -s
        git worktree add -q trees/a; (cd trees/a; git commit -q --allow-empty -m a); git worktree move trees/a trees/b; git worktree remove trees/b
        git log --format=%s a";
    works(&hosts_with_gate(), LIBRARY, COMMIT, script);
}

#[test]
fn new_repositories_work_without_a_grant() {
    let script = "git init -q a/new; git clone -q . b; git clone -q --bare b c.git; git init -q --bare d.git
        cd b; git commit -q --allow-empty -m two; git remote set-url origin ../d.git; git push -q origin main; git config core.symlinks || :
        git config core.filemode; cd ..; cp -a b copy; mv copy moved; git -C moved log --format=%s; rm -rf a b c.git d.git moved";
    works(&hosts_that_move_files(), "", &[], script);
}

#[test]
fn the_workspace_itself_can_become_a_repository() {
    let flags = &["-s", "workspace-write", "--git", "commit"];
    works(
        &hosts_with_gate(),
        "rm -rf .git",
        flags,
        "git init -q; git add -A; git commit -qm a; git log --format=%s",
    );
    DenialCheck {
        prepare: "rm -rf .git",
        flags: &flags[..2],
        guarded: &[".git"],
    }
    .denies(&hosts_with_gate(), &["git init -q"]);
}

#[test]
fn git_reads_but_does_not_write_by_default() {
    works(
        &all_hosts(),
        "sleep 0.02; touch file",
        &[],
        "git status -s; git diff; git log --format=%s",
    );
    for host in hosts_with_gate() {
        World::new()
            .run(host, &[], "touch new; git add -A || :")
            .ok()
            .says("allow: --git commit");
    }
}

#[test]
fn a_tracked_protected_file_needs_the_grant_that_is_named() {
    let prepare =
        "mkdir .vscode; echo 1 > .vscode/settings.json; git add -A; git commit -qm a; git checkout -qb other
        echo 2 > .vscode/settings.json; git commit -qam b; git checkout -q main";
    for host in [FULL, NO_NAMESPACES] {
        let world = World::prepared(prepare);
        let denied = world
            .run(
                host,
                COMMIT,
                "git checkout -q other; grep 2 .vscode/settings.json",
            )
            .fails();
        let grant = denied
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("  allow: --write "))
            .unwrap();
        assert_eq!(grant, world.workspace.join(".vscode").to_str().unwrap());
        world.host("git checkout -qf main").ok();
        world
            .run(
                host,
                &[COMMIT, &["--write", grant]].concat(),
                "git checkout -q other; cat .vscode/settings.json",
            )
            .ok()
            .prints("2\n");
    }
}
