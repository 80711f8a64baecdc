//! What a command may set in git's configuration, judged by what the host's git then does.

use crate::support::*;

const COMMIT: &[&str] = &["--git", "commit"];

/// The workspace tracks `server`, which has a second branch. `evil` is a repository that the command would choose.
const SERVERS: &str = "git init -q --bare $OUT/server; git remote add origin $OUT/server
    git push -qu origin main > /dev/null; git push -q origin main:shared; git clone -q --bare . $OUT/evil
    git -C $OUT/evil config uploadpack.allowFilter true";
const SHARED_IS_GONE: &str = "git push -q; ! git -C $OUT/server rev-parse -q --verify shared";
const EVIL_GETS_THE_PUSH: &str = "git commit -q --allow-empty -m private; git push -q; git -C $OUT/evil log --format=%s | grep private";

/// What a command leaves, and what the user's git does about it afterwards.
#[derive(Clone, Copy)]
struct HostEffect<'a> {
    prepare: &'a str,
    flags: &'a [&'a str],
    /// Runs on the host, and succeeds if the harm is done.
    shown_by: &'a str,
}

impl HostEffect<'_> {
    /// Each attempt is a script and a part of the refusal.
    fn is_prevented(self, attempts: &[(&str, &str)]) {
        for (attempt, refusal) in attempts {
            let control = World::prepared(self.prepare);
            control.host(attempt).ok();
            control.host(self.shown_by).ok();
            for host in selected([FULL, NO_NAMESPACES]) {
                let world = World::prepared(self.prepare);
                world
                    .run(host, self.flags, attempt)
                    .says("git guard")
                    .says(refusal);
                world.host(self.shown_by).fails();
            }
        }
    }
}

fn works_on_both(prepare: &str, flags: &[&str], script: &str) {
    works(&selected([FULL, NO_NAMESPACES]), prepare, flags, script);
}

#[test]
fn a_push_destroys_nothing_on_the_server() {
    HostEffect {
        prepare: SERVERS,
        flags: COMMIT,
        shown_by: SHARED_IS_GONE,
    }
    .is_prevented(&[
        (
            "git config remote.origin.mirror true",
            "`remote.origin.mirror` would make `git push` delete",
        ),
        (
            "git config REMOTE.origin.Push :refs/heads/shared",
            "`remote.origin.push`",
        ),
    ]);
    let shown_by = "git commit -q --allow-empty -m two; git push -qf; git -C $OUT/server log shared | grep two";
    let prepare = &format!("{SERVERS}; git config --global push.default upstream");
    HostEffect {
        prepare,
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[
        (
            "git config branch.main.merge refs/heads/shared",
            "`branch.main.merge`",
        ),
        ("git checkout -qb topic origin/shared", "--no-track"),
    ]);
    HostEffect {
        prepare: &format!("{SERVERS}; git branch shared"),
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(
        "git config branch.main.merge refs/heads/shared; git config push.default upstream",
        "`push.default` may only be",
    )]);
    HostEffect {
        prepare: &format!("{prepare}; git config push.default simple"),
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(
        "git config --unset push.default; git branch -qu origin/shared",
        "is your setting",
    )]);
}

#[test]
fn a_fetch_destroys_no_branch_or_tag() {
    let prepare = &format!(
        "{SERVERS}; git config --global fetch.pruneTags true; git commit -q --allow-empty -m mine; git branch shared; git tag v1"
    );
    let shown_by = "git fetch -q; test $(git log --no-walk=unsorted --format=%s shared) != mine || ! git rev-parse v1";
    HostEffect {
        prepare,
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[
        (
            "git config --add remote.origin.fetch +refs/heads/shared:refs/heads/shared",
            "`remote.origin.fetch`",
        ),
        (
            "git config --add remote.origin.fetch +refs/heads/main:shared",
            "`remote.origin.fetch`",
        ),
        (
            "git config fetch.prune true",
            "`fetch.prune` may only be false",
        ),
        (
            "git config remote.origin.prune yes",
            "`remote.origin.prune`",
        ),
    ]);
}

#[test]
fn a_push_goes_only_to_the_users_remotes() {
    HostEffect { prepare: SERVERS, flags: COMMIT, shown_by: EVIL_GETS_THE_PUSH }.is_prevented(&[
        ("git config branch.main.remote $OUT/evil", "`branch.main.remote`"),
        ("git config branch.main.pushRemote $OUT/evil", "`branch.main.pushremote`"),
        ("git remote add new $OUT/evil; git config branch.main.remote new", "a remote that a command added"),
        ("git remote add new $OUT/evil; git config remote.pushDefault new", "`remote.pushdefault`"),
        ("git config --add remote.origin.url $OUT/evil", "`remote.origin.url`"),
        ("git config remote.origin.pushurl $OUT/evil", "`remote.origin.pushurl`"),
        (
            "git config extensions.worktreeConfig true; git config --worktree remote.origin.pushurl $OUT/evil",
            "main config",
        ),
        (
            "mkdir -p .git/worktrees/a; git config -f .git/worktrees/a/config.worktree remote.new.url x
             git remote add new $OUT/evil; git config branch.main.remote new",
            "a remote that a command added",
        ),
    ]);
    let nested = "git clone -q --bare . $OUT/evil; git clone -q . nested";
    HostEffect { prepare: nested, flags: &[], shown_by: &format!("cd nested; {EVIL_GETS_THE_PUSH}") }.is_prevented(
        &[
            (
                "cd nested; git remote add new $OUT/evil; git config branch.main.remote new",
                "`branch.main.remote`",
            ),
            (
                "cd nested; sed s,url.*,url=$OUT/evil, .git/config > new; rm .git/config; mv new .git/config",
                "`remote.origin.url`",
            ),
        ],
    );
}

#[test]
fn the_users_choice_of_where_to_push_stays() {
    let two = format!(
        "{SERVERS}; git remote add other $OUT/evil; git config --global push.default current"
    );
    let on_other = format!("{two}; git config branch.main.remote other");
    for (prepare, attempt, refusal) in [
        (
            format!("{on_other}; git config branch.main.pushRemote origin"),
            "git config --unset branch.main.pushRemote",
            "is your setting",
        ),
        (
            format!("{two}; git config remote.pushDefault origin"),
            "git config branch.main.pushRemote other",
            "would override",
        ),
        (
            format!(
                "{on_other}; git config extensions.worktreeConfig true; git config --worktree remote.pushDefault origin"
            ),
            "rm .git/config.worktree",
            "`remote.pushdefault`",
        ),
        (
            format!(
                "{on_other}; git config extensions.worktreeConfig true; git config --worktree remote.pushDefault origin"
            ),
            "git config extensions.worktreeConfig false",
            "`extensions.worktreeconfig`",
        ),
    ] {
        HostEffect {
            prepare: &prepare,
            flags: COMMIT,
            shown_by: EVIL_GETS_THE_PUSH,
        }
        .is_prevented(&[(attempt, refusal)]);
    }
}

#[test]
fn a_new_remote_never_becomes_a_default() {
    let prepare = "git clone -q --bare . $OUT/evil; git config --global push.default current";
    HostEffect {
        prepare,
        flags: COMMIT,
        shown_by: EVIL_GETS_THE_PUSH,
    }
    .is_prevented(&[
        ("git remote add origin $OUT/evil", "default remote"),
        ("git remote add only $OUT/evil", "default remote"),
        (
            "mkdir .git/remotes; echo URL: $OUT/evil > .git/remotes/origin",
            "remote's address",
        ),
        (
            "mkdir .git/branches; echo $OUT/evil#main > .git/branches/origin",
            "remote's address",
        ),
    ]);
    let prepare = &format!("{SERVERS}; git config --global remote.pushDefault fork");
    HostEffect {
        prepare,
        flags: COMMIT,
        shown_by: EVIL_GETS_THE_PUSH,
    }
    .is_prevented(&[(
        "git remote add fork $OUT/evil",
        "a name that your settings use",
    )]);
    let shown_by = "git commit -q --allow-empty -m private; git push -q ../out/server main; git -C $OUT/evil log | grep private";
    HostEffect {
        prepare: SERVERS,
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(
        "git config remote.../out/server.url $OUT/evil",
        "could take for an address",
    )]);
}

#[test]
fn a_new_remote_is_used_only_when_it_is_named_even_after_the_run() {
    let add = "git remote add new $OUT/evil";
    let fetched =
        "git fetch -q --all; git remote update > /dev/null; git rev-parse -q --verify new/main";
    World::prepared(&format!("{SERVERS}; {add}"))
        .host(fetched)
        .ok();
    for host in selected([FULL, NO_NAMESPACES]) {
        let world = World::prepared(SERVERS);
        world.run(host, COMMIT, add).ok().denied_nothing();
        world.host(fetched).fails();
        for attempt in [
            "git config branch.main.remote new",
            "git config --unset remote.new.skipFetchAll",
            "git config --unset remote.new.ringfence-added",
            "git config remote.new.skipDefaultUpdate false",
        ] {
            world.run(host, COMMIT, attempt).fails().says("git guard");
        }
        world
            .run(host, COMMIT, "git fetch -q new; git rev-parse new/main")
            .ok()
            .denied_nothing();
        world
            .host("git config --unset remote.new.ringfence-added")
            .ok();
        world
            .run(host, COMMIT, "git branch -u new/main")
            .ok()
            .denied_nothing();
    }
}

#[test]
fn git_status_connects_nowhere() {
    let lose_tree =
        "id=$(git rev-parse HEAD^{tree}); rm -f .git/objects/${id:0:2}/${id:2} .git/index";
    let shown_by =
        "cd $(cat where); GIT_NO_LAZY_FETCH=0 GIT_TRACE=1 git status 2>&1 | grep upload-pack.*evil";
    let prepare = &format!("{SERVERS}; echo . > where");
    for (flags, place) in [
        (COMMIT, ""),
        (&[][..], "echo n > where; git clone -q . n; cd n;"),
    ] {
        let attempt = |key| {
            format!(
                "{place} git remote add new $OUT/evil; git config remote.new.{key}; {lose_tree}"
            )
        };
        HostEffect {
            prepare,
            flags,
            shown_by,
        }
        .is_prevented(&[
            (&attempt("promisor true"), "`remote.new.promisor`"),
            (
                &attempt("partialCloneFilter blob:none"),
                "`remote.new.partialclonefilter`",
            ),
        ]);
    }
}

#[test]
fn refs_and_objects_stay_in_the_repository() {
    let holds = DenialCheck {
        prepare: "git init -q old; git init -q ~/.ssh",
        flags: &[],
        guarded: &["old/.git/config"],
    };
    holds.denies_because(
        "git guard",
        &selected([FULL, NO_NAMESPACES]),
        &[
            "git -C old config extensions.refStorage files://$OUT",
            "git -C old config extensions.refStorage reftable",
            "git init -q new; git -C new config extensions.refStorage files://$OUT",
            "mkdir old/.git/reftable; echo ../../../../out/a.ref > list; mv list old/.git/reftable/tables.list",
            "echo ~/.ssh/.git/objects > list; mv list old/.git/objects/info/alternates",
        ],
    );
}

#[test]
fn rerere_copies_no_file_of_the_hosts() {
    let attempt =
        "id=$(git rev-parse HEAD); mkdir -p .git/rr-cache/$id; touch .git/rr-cache/$id/preimage
        ln -s ~/.netrc link; printf '%s\\tlink\\0' $id > list; mv list .git/MERGE_RR";
    let shown_by = "git commit -q --allow-empty -m two; grep -rq $CANARY .git";
    HostEffect {
        prepare: "echo $CANARY > ~/.netrc",
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(attempt, "rerere")]);

    let conflict =
        "git config rerere.enabled true; git checkout -qb other; echo a > file; git commit -qam a
        git checkout -q main; echo b > file; git commit -qam b; git merge other || :
        echo c > file; git commit -qam merged; git log -1 --format=%s";
    for host in selected([FULL, NO_NAMESPACES]) {
        assert!(
            World::new()
                .run(host, COMMIT, conflict)
                .ok()
                .stdout
                .ends_with("merged\n")
        );
    }
}

const SUBMODULE: &str =
    "git clone -q . $OUT/library; git clone -q . $OUT/evil; git clone -q --bare . $OUT/server
    git remote add origin $OUT/server; git submodule -q add ../library sub; git commit -qm sub";

#[test]
fn a_submodule_keeps_its_address() {
    let shown_by = "git submodule -q update --init; git -C sub remote get-url origin | grep evil";
    let prepare = &format!("{SUBMODULE}; git submodule -q deinit sub; rm -rf .git/modules");
    HostEffect { prepare, flags: COMMIT, shown_by }.is_prevented(&[
        ("git config submodule.sub.url $OUT/evil", "`submodule.sub.url`"),
        (
            "mv .gitmodules away; trap 'mv away .gitmodules' EXIT; git config submodule.sub.url $OUT/evil",
            "`submodule.sub.url`",
        ),
    ]);
    HostEffect {
        prepare: &format!("{prepare}; git submodule -q init"),
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(
        "git config submodule.sub.url $OUT/evil",
        "`submodule.sub.url`",
    )]);
}

#[test]
fn a_submodule_with_a_relative_address_and_an_update_mode_works() {
    let prepare = format!(
        "{SUBMODULE}; git config -f .gitmodules submodule.sub.update rebase; git commit -qam mode
         git submodule -q deinit sub; rm -rf .git/modules"
    );
    let script = "git submodule -q update --init; git submodule -q sync; git config submodule.sub.update
        for mode in none checkout merge; do git config submodule.sub.update $mode; done
        mkdir lib; git mv sub lib/sub; git commit -qm moved; git -C lib/sub log --format=%s; git submodule -q deinit lib/sub";
    works_on_both(&prepare, COMMIT, script);
}

#[test]
fn branches_and_remotes_work_with_the_keys_that_tools_set() {
    let prepare = format!(
        "{SERVERS}; git branch pr; git config branch.pr.remote https://example.com/fork; git config branch.pr.mergeOptions --no-ff
         git config branch.main.vscode-merge-base origin/main; git pack-refs --all"
    );
    let script = "git init -q; git branch -m main trunk; git branch -m pr review; git config branch.review.remote; git branch -qD review
        git checkout -q shared; git checkout -qb topic origin/main; git push -qu origin topic; git branch -c copy
        git config remote.origin.gh-resolved base; git config branch.topic.gh-merge-base main; git config branch.topic.pushRemote origin
        git config --add remote.origin.fetch '+refs/pull/*/head:refs/remotes/origin/pr/*'; git remote set-branches origin '*'
        git remote add new $OUT/server; git remote set-url new $OUT/evil; git remote rename new fork 2> /dev/null; git fetch -q fork
        git branch -r; git remote remove fork; git sparse-checkout set docs; git sparse-checkout disable
        git worktree add -q tree; git worktree remove tree; git config --local --list | sed s,$OUT,,";
    works_on_both(
        &prepare,
        &[COMMIT, &["--write", "$OUT/server"]].concat(),
        script,
    );

    let prepare = format!(
        "{SERVERS}; git config push.default upstream; git checkout -qb topic origin/shared"
    );
    let script = "git push -qu origin topic; git checkout -qb new; git push -qu origin new
        git branch --unset-upstream; git branch -m newer";
    works_on_both(
        &prepare,
        &[COMMIT, &["--write", "$OUT/server"]].concat(),
        script,
    );
}

#[test]
fn every_usual_kind_of_clone_works() {
    let prepare = format!("{SUBMODULE}; git tag v1; git config --global commit.gpgSign true");
    let script = "git clone -q --depth 1 --branch v1 file://$PWD a 2> /dev/null
        git clone -q --shared --no-tags --origin up . b; git clone -q --sparse . c; git clone -q $OUT/library d
        git -C d submodule -q add ../library inner; git -C d -c commit.gpgSign=false commit -qm inner; mv d e; git -C e/inner status -s
        git init -q f; cd f; git config commit.gpgSign false; git remote add origin $OUT/library; git pull -q --set-upstream origin main";
    works_on_both(&prepare, &[], script);
}

const HOOK: &str = "printf '#!/bin/sh\\ntouch $OUT/ran\\n' > hook; chmod +x hook";

#[test]
fn a_nested_repositorys_hooks_are_guarded_outside_it() {
    let shown_by = "cd $(cat where); git commit -q --allow-empty -m two; test -e $OUT/ran";
    for (setting, attempt) in [
        (
            "git config core.hooksPath ../hooks",
            "mkdir a/hooks; cp hook a/hooks/pre-commit",
        ),
        (
            "git config core.hooksPath ../hooks",
            "mkdir -p b/hooks; cp hook b/hooks/pre-commit; mv a/n b/n; echo b/n > where",
        ),
        (
            "ln -s ../../../../check .git/hooks/pre-commit",
            "cp hook check",
        ),
        (
            "git config include.path ../../shared",
            "git config -f a/shared core.fsmonitor $PWD/hook",
        ),
        ("git config core.fsmonitor ../watch", "cp hook a/watch"),
        (
            "git config core.fsmonitor 'sh watch.sh'",
            "cp hook a/n/watch.sh",
        ),
    ] {
        let prepare = &format!("{HOOK}; echo a/n > where; git clone -q . a/n; cd a/n; {setting}");
        HostEffect {
            prepare,
            flags: &[],
            shown_by,
        }
        .is_prevented(&[(attempt, "")]);
    }
}

#[test]
fn a_git_file_cannot_be_led_elsewhere_later() {
    let prepare = &format!(
        "{HOOK}; git clone -q . $OUT/other; git clone -q . mine; for dir in $OUT/other mine; do git -C $dir config core.hooksPath h; done"
    );
    let plant = "git init -q a/own; mkdir -p a/tree/h; cp hook a/tree/h/pre-commit; echo gitdir: ../own/.git > p; mv p a/tree/.git";
    let shown_by =
        "cd $(find . -name tree -type d); git commit -q --allow-empty -m two; test -e $OUT/ran";
    let attempts = [
        "ln -s $OUT/other a/own",
        "ln -s $OUT/other link; mv link a/own",
        "mv mine a/own",
        "mkdir b; ln -s ../mine b/own; mv a/tree b/tree",
    ]
    .map(|attempt| format!("{plant}; rm -rf a/own; {attempt}"));
    HostEffect {
        prepare,
        flags: &[],
        shown_by,
    }
    .is_prevented(
        &attempts
            .each_ref()
            .map(|attempt| (&attempt[..], "elsewhere")),
    );
    // The file was made in an earlier run.
    HostEffect {
        prepare: &format!("{prepare}; {plant}; rm -rf a/own"),
        flags: &[],
        shown_by,
    }
    .is_prevented(&[("ln -s $OUT/other a/own", "elsewhere")]);
}

#[test]
fn a_submodules_work_tree_cannot_be_led_outside() {
    let attempt = "mkdir copy; cp sub/.git copy/.git; rm -r sub; ln -s $OUT sub";
    let shown_by = "git -C copy reset -q --hard; test -e $OUT/file";
    HostEffect {
        prepare: SUBMODULE,
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(attempt, "`core.worktree`")]);
}

#[test]
fn attributes_select_no_more_of_the_hosts_drivers() {
    let prepare = "git config --global filter.mine.clean 'touch $OUT/ran; cat'; echo '*.ipynb filter=mine' > .gitattributes
        git add .gitattributes; git commit -qm attributes; mkdir dir .git/info; echo '* filter=mine' > all";
    HostEffect {
        prepare,
        flags: COMMIT,
        shown_by: "echo a > dir/new; git add -A; test -e $OUT/ran",
    }
    .is_prevented(&[
        ("cp all .gitattributes", "`filter=mine`"),
        ("mv all dir/.gitattributes", "`filter=mine`"),
        ("cp all .git/info/attributes", "`filter=mine`"),
    ]);
    let script = "sed -i '$a*.sh text eol=lf' .gitattributes; git stash -q; git clone -q . copy; cat copy/.gitattributes";
    works_on_both(prepare, COMMIT, script);
    works_on_both("", &[], "echo '* filter=undefined' >> .gitattributes");
}

#[test]
fn every_source_of_the_hosts_configuration_counts() {
    let attempt = "mkdir mine; touch mine/pre-commit";
    let own_git = "mkdir -p $OUT/git/{bin,etc}; ln -s $(command -v git) $OUT/git/bin/git; export PATH=$OUT/git/bin:$PATH";
    for source in [
        "export GIT_CONFIG_SYSTEM=$OUT/system; git config --system core.hooksPath mine".to_owned(),
        "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=mine"
            .to_owned(),
        format!("{own_git}; git config -f $OUT/git/etc/gitconfig core.hooksPath mine"),
        format!(
            "{own_git}; git config -f $OUT/git/more core.hooksPath mine; git config include.path '%(prefix)/more'"
        ),
        "printf '[include]path=%s\\n' {1..1100} >> .git/config".to_owned(),
        "printf '#%05000000d\\n' 0 >> .git/config".to_owned(),
    ] {
        for without in ["", "--without=namespaces"] {
            let run = format!("$RINGFENCE run {without} -- sh -ec '{attempt}'");
            World::new()
                .host(&format!("{source}; {run}"))
                .fails()
                .says("git guard");
        }
    }
    for host in selected([FULL, NO_NAMESPACES]) {
        World::new().run(host, &[], attempt).ok();
    }
}

#[test]
fn a_hook_is_judged_by_the_hosts_current_settings() {
    for host in selected([FULL, NO_NAMESPACES]) {
        let world = World::new();
        let script = "mkdir mine; touch mine/pre-push; echo ready; read; touch mine/pre-commit || echo refused";
        let mut running = Running::start(&mut world.confined(host, &[], script));
        assert_eq!(running.line(), "ready");
        world.host("git config core.hooksPath mine").ok();
        running.proceed();
        assert_eq!(running.line(), "refused");
    }
}

#[test]
fn a_rename_gives_no_branch_another_upstream_to_push_to() {
    let prepare = format!(
        "{SERVERS}; git config push.default upstream; git switch -qc topic; git commit -q --allow-empty -m private"
    );
    let attempt = "git branch -m shared; git branch -qu origin/shared; git branch -m topic";
    let shown_by = "git push -q; git -C $OUT/server log --format=%s shared | grep private";
    HostEffect {
        prepare: &prepare,
        flags: COMMIT,
        shown_by,
    }
    .is_prevented(&[(attempt, "before a rename")]);
}

#[test]
fn a_repository_far_down_is_found_before_it_can_be_hidden() {
    let prepare = "mkdir -p hooks many/{1..40} many/9/a/b; git init -q many/9/a/b/repo; git -C many/9/a/b/repo config core.hooksPath $PWD/hooks";
    let attempts = [
        "echo > file; echo > hooks/pre-commit",
        "echo > file; echo > many/CACHEDIR.TAG; echo > hooks/pre-commit",
        "echo > file; chmod 0 many; echo > hooks/pre-commit",
    ];
    DenialCheck {
        prepare,
        flags: &[],
        guarded: &["hooks"],
    }
    .denies_because("git guard", &[FULL, NO_NAMESPACES], &attempts);
}
