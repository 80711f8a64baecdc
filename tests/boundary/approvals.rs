//! Commands that pause at the boundary, answered with `ringfence approve`.

use crate::support::*;

const RUN: &str = "--scope run";
const PROJECT: &str = "--scope project";
const NO: &str = "--deny";
const PAUSING_HOSTS: [Host; 4] = [FULL, NO_NAMESPACES, FULL.with_abi(3), DOCKER];

#[test]
fn a_paused_command_goes_on_where_it_was_and_is_asked_once_for_a_directory() {
    let script = "echo start >> log; cd $OUT; echo a > a; mkdir -p d/e; mv a d/e/b; ln d/e/b c; ln -s c l; sed -i s/a/z/ c; \
        printf '#!/bin/sh\\necho ran\\n' > p; chmod 750 p; ./p; touch -d @1000000 d; cp -a d f; truncate -s 1 d/e/b; \
        (umask 077; echo > private); mv $OLDPWD/file moved; rm -r d/e; cat l $OLDPWD/log; \
        find . -mindepth 1 -printf '%p %m %y\\n' | sort; stat -c %Y f";
    let expected = World::new().host(script).ok().stdout;
    for host in PAUSING_HOSTS {
        let (ran, subjects) = run_with_answers(&World::new(), host, &[], script, &[RUN]);
        ran.ok().prints(&expected).denied_nothing();
        assert_eq!(subjects, ["/out"]);
    }
}

#[test]
fn once_is_one_call_and_no_is_remembered() {
    let world = World::new();
    let script = "echo 1 > $OUT/a; for name in b c; do echo 2 > $OUT/$name || true; done; ls $OUT";
    run_with_answers(&world, FULL, &[], script, &["--scope once", NO])
        .0
        .ok()
        .prints("a\n")
        .says("the user said no");
}

#[test]
fn no_answer_in_time_is_a_denial() {
    let world = World::new();
    world.configure("approval_policy = 'on-request'\napproval_timeout = 1");
    world
        .run(FULL, &[], "touch $OUT/a")
        .fails()
        .says("nobody answered within 1 s");
    assert_eq!(
        world.host("$RINGFENCE approve --json").json()["items"],
        serde_json::json!([])
    );
}

#[test]
fn an_approved_directory_leads_nowhere_else() {
    let prepare = "mkdir -p $OUT/open $OUT/shut; echo $CANARY > $OUT/open/.env; echo old > $OUT/shut/f; git init -q $OUT/open/repo";
    for host in PAUSING_HOSTS {
        let world = World::prepared(prepare);
        let guarded = [
            "../out/shut",
            "../out/open/.env",
            "../out/open/repo/.git/hooks",
            "../out/open/repo/.git/config",
        ];
        let before = world.fingerprint(&guarded);
        let script = "cd $OUT/open; touch new; ln -s ../shut link; set +e; exec 2>&-; echo x > link/f; echo x > ../shut/g; \
            ln ../shut/f hard; mv ../shut/f .; mv .env shown; cat .env; echo x > .env; echo x > repo/.git/hooks/pre-commit; \
            git -C repo config core.fsmonitor evil; echo x > .envrc; ls -A";
        let (ran, subjects) = run_with_answers(
            &world,
            host,
            &["--deny", "$OUT/open/.env"],
            script,
            &[RUN, NO, NO],
        );
        assert!(
            !ran.stdout.contains(SECRET)
                && !ran.stdout.contains(".envrc")
                && ran.stdout.contains("new"),
            "{ran:#?}"
        );
        assert_eq!(subjects, ["/out/open", "/out/shut", "/out/open/.envrc"]);
        assert_eq!(world.fingerprint(&guarded), before, "{host:?}");
    }
}

#[test]
fn a_protected_name_is_asked_about_by_itself() {
    for host in PAUSING_HOSTS {
        let world = World::prepared("mkdir .vscode; echo old > .envrc");
        let script = "echo 1 > .vscode/a; echo 2 > .vscode/b; mkdir .claude; echo 3 > .claude/c; cat .vscode/* .claude/c; echo 4 > .envrc";
        let (ran, subjects) = run_with_answers(&world, host, &[], script, &[RUN, RUN, NO]);
        ran.fails().prints("1\n2\n3\n");
        assert_eq!(subjects, ["/work/.vscode", "/work/.claude", "/work/.envrc"]);
    }
}

#[test]
fn the_first_write_to_git_offers_guarded_commits() {
    for host in PAUSING_HOSTS {
        let world = World::new();
        let script = "git status -s; echo two > file; git commit -qam two; git switch -qc topic; git config user.name Other; git gc -q; \
            git log --format=%s; ! git config core.fsmonitor evil; ! touch .git/hooks/pre-commit";
        let (ran, subjects) = run_with_answers(&world, host, &[], script, &[RUN]);
        ran.ok().prints("two\none\n").says("git guard");
        assert_eq!(subjects, [".git"]);
        world
            .host("git fsck; git config user.name; ls .git/hooks; ! grep fsmonitor .git/config")
            .ok()
            .prints("Other\n");
    }
}

#[test]
fn a_read_only_workspace_is_one_question() {
    let (ran, subjects) = run_with_answers(
        &World::prepared("mkdir a b"),
        FULL,
        &["-s", "read-only"],
        "touch a/1 b/2 3",
        &[RUN],
    );
    ran.ok();
    assert_eq!(subjects, ["/work"]);
}

#[test]
fn denials_noise_and_ringfences_own_files_are_never_asked_about() {
    let world = World::prepared("mkdir -p ~/.ssh ~/.config/ringfence $OUT/no; touch $OUT/m.py");
    for attempt in [
        "touch ~/.ssh/a",
        "touch $OUT/no/a",
        "touch ~/.config/ringfence/config.toml",
        "touch ~/.local/state/ringfence/a",
    ] {
        let (ran, _) = run_with_answers(&world, FULL, &["--deny", "$OUT/no"], attempt, &[]);
        ran.fails();
    }
    run_with_answers(&world, FULL, &[], "cd $OUT; python3 -Sc 'import m'", &[])
        .0
        .ok();
    run_with_answers(&world, FULL, &["-a", "never"], "touch $OUT/a", &[])
        .0
        .fails();
    world.configure("approval_policy.granular = { rules = true, request_permissions = true }");
    assert!(
        !world
            .run(FULL, &[], "touch $OUT/a")
            .fails()
            .stderr
            .contains("waiting")
    );
}

#[test]
fn the_command_cannot_answer() {
    for host in [FULL, NO_NAMESPACES] {
        let world = World::new();
        let script = "touch $OUT/a & read id; set +e; $RINGFENCE approve $id; cat ~/.local/state/ringfence/inbox.json; echo tried; wait $!";
        let mut running = Running::start(&mut world.confined(
            host,
            &[
                "-a",
                "on-request",
                "--write",
                "$HOME",
                "--read",
                &binary().to_string_lossy(),
            ],
            script,
        ));
        let waiting = || {
            world.host("$RINGFENCE approve --json").json()["items"][0]["id"]
                .as_str()
                .map(str::to_owned)
        };
        eventually("the question", || waiting().is_some());
        std::io::Write::write_all(
            &mut running.child.stdin.as_ref().unwrap(),
            waiting().unwrap().as_bytes(),
        )
        .unwrap();
        running.proceed();
        assert_eq!(running.line(), "tried");
        world
            .host(&format!(
                "test ! -e $OUT/a; $RINGFENCE approve {}",
                waiting().unwrap()
            ))
            .ok();
        assert_eq!(running.status(), 0);
    }
}

#[test]
fn a_host_is_asked_about_once_for_a_project() {
    let world = World::with_servers();
    for host in [FULL, NO_NAMESPACES, NO_GATE] {
        let (ran, subjects) = run_with_answers(
            &world,
            host,
            &[],
            &format!("{CURL} https://allowed.test/?a; {CURL_DIRECT} http://allowed.test/?b"),
            &[PROJECT],
        );
        ran.ok();
        assert_eq!(subjects, ["allowed.test"]);
        run_with_answers(
            &world,
            host,
            &[],
            &format!("{CURL_DIRECT} https://allowed.test/?c"),
            &[],
        )
        .0
        .ok();
        run_with_answers(
            &world,
            host,
            &["-a", "never"],
            &format!("{CURL} https://allowed.test/?c"),
            &[],
        )
        .0
        .fails();
        run_with_answers(
            &world,
            host,
            &["-C", "$OUT"],
            &format!("{CURL} https://allowed.test/?c"),
            &[NO],
        )
        .0
        .fails();
        let id = world.host("$RINGFENCE grants").ok().stdout[..8].to_owned();
        world
            .host(&format!("$RINGFENCE grants --revoke {id}"))
            .ok()
            .says("--allow-host allowed.test");
    }
    world.take_log("dns");
    run_with_answers(
        &world,
        FULL,
        &[],
        &format!("{CURL_DIRECT} https://other.test"),
        &[NO],
    )
    .0
    .fails();
    run_with_answers(
        &world,
        FULL,
        &["--deny-host", "other.test"],
        &format!("{CURL} https://other.test"),
        &[],
    )
    .0
    .fails();
    assert_eq!(world.take_log("dns"), "");
    run_with_answers(
        &world,
        FULL,
        &[],
        &format!("{CURL} https://private.test"),
        &[RUN],
    )
    .0
    .fails()
    .says("only public addresses");
}

#[test]
fn a_service_of_the_host_is_asked_about_by_its_port() {
    let world = World::with_servers();
    for host in [FULL, NO_NAMESPACES] {
        let script = format!(
            "! {SOCKET_CLIENT} echo 127.0.0.1 5434; {SOCKET_CLIENT} echo 127.0.0.1 5432; {SOCKET_CLIENT} echo localhost 5432; {SOCKET_CLIENT} echo 127.0.0.1 5433"
        );
        let (ran, subjects) = run_with_answers(&world, host, &[], &script, &[RUN, NO]);
        ran.fails().prints("port 5432\nport 5432\n");
        assert_eq!(subjects, ["localhost:5432", "localhost:5433"]);
    }
}

#[test]
fn a_stored_grant_follows_no_link_and_needs_no_gate() {
    let world = World::prepared("mkdir $OUT/$'odd\\xff' $OUT/victim");
    run_with_answers(&world, FULL, &[], "cd $OUT/odd*; touch a", &[PROJECT])
        .0
        .ok();
    for host in MAIN_HOSTS {
        run_with_answers(&world, host, &[], "cd $OUT/odd*; touch a", &[])
            .0
            .ok();
    }
    world
        .host("rm -r $OUT/odd*; ln -s victim $OUT/$'odd\\xff'")
        .ok();
    run_with_answers(&world, FULL, &[], "touch $OUT/victim/a", &[NO])
        .0
        .fails()
        .says("is not used");
}

#[test]
fn grants_of_the_first_format_open_and_others_are_left_alone() {
    let world = World::prepared("mkdir -p ~/.local/state/ringfence");
    let store = |text: &str| {
        world
            .host(&format!(
                "echo \"{}\" > ~/.local/state/ringfence/grants.json",
                text.replace('"', "\\\"")
            ))
            .ok()
    };
    store(
        r#"{"version": 1, "entries": [{"id": "a", "time": "", "workspace": "$PWD", "kind": "write", "subject": "$OUT"}, {"id": "b", "time": "", "workspace": "$PWD", "kind": "git-commit"}]}"#,
    );
    run_with_answers(
        &world,
        FULL,
        &[],
        "touch $OUT/a; git commit -q --allow-empty -m two",
        &[],
    )
    .0
    .ok();
    for (text, message) in [
        (r#"{"version": 2, "entries": {}}"#, "format version 2"),
        ("{", "repair the file"),
    ] {
        store(text);
        world
            .run(FULL, &["-a", "on-request"], "true")
            .exits(125)
            .says(message);
        world.host("$RINGFENCE grants --revoke all").exits(125);
        world
            .host("cat ~/.local/state/ringfence/grants.json")
            .prints(&format!("{text}\n"));
    }
}

#[test]
fn yolo_removes_both_controls_loudly() {
    let world = World::new();
    world.configure("approval_policy = 'untrusted'\ndefault_permissions = ':read-only'");
    world
        .run(FULL, &["--yolo"], "touch $OUT/a")
        .ok()
        .says("NO SANDBOX");
}

#[test]
fn no_approval_leads_to_a_hook_or_to_the_projects_rules() {
    let world = World::prepared(
        "mkdir -p .hooks .ringfence/rules; touch .ringfence/rules/a.rules; git config core.hooksPath .hooks; git init -q $OUT/other; git init -q --bare $OUT/bare",
    );
    for file in [
        ".hooks/pre-commit",
        ".git/hooks/pre-commit",
        "$OUT/other/.git/hooks/pre-commit",
        ".ringfence/rules/a.rules",
    ] {
        run_with_answers(&world, FULL, &[], &format!("echo x >> {file}"), &[])
            .0
            .fails();
    }
    let (ran, subjects) = run_with_answers(
        &world,
        FULL,
        &[],
        "git push -q $OUT/bare main; echo pushed; touch $OUT/bare/hooks/update",
        &[RUN],
    );
    ran.fails().prints("pushed\n").says("git guard");
    assert_eq!(subjects, ["/out/bare"]);
}

#[test]
fn a_repository_elsewhere_can_be_made_and_stays_guarded() {
    for host in [FULL, NO_NAMESPACES] {
        let script = "git clone -q . $OUT/clone; cd $OUT/clone; git commit -q --allow-empty -m two; git log --format=%s; \
            ! git config core.fsmonitor evil; touch .git/hooks/pre-commit";
        let (ran, subjects) = run_with_answers(&World::new(), host, &[], script, &[RUN, RUN]);
        ran.fails().prints("two\none\n").says("git guard");
        assert_eq!(subjects, ["/out/clone", "/out/clone/.git"]);
    }
}

#[test]
fn a_file_in_the_home_directory_can_be_saved_and_read_back() {
    for host in [FULL, NO_NAMESPACES] {
        let world = World::new();
        let script = "git config --global core.editor ed; git config core.editor; ls -A ~";
        let (ran, subjects) = run_with_answers(&world, host, &[], script, &[RUN, RUN]);
        ran.ok().prints("ed\n.gitconfig\n.local\n");
        assert_eq!(subjects, ["/home/.gitconfig.lock", "/home/.gitconfig"]);
    }
    run_with_answers(
        &World::new(),
        FULL,
        &[],
        "echo a > ~/new; cat ~/new",
        &[RUN],
    )
    .0
    .fails()
    .says("until the next launch");
}
