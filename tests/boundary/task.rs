//! `ringfence task`, with a command as its agent.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const BOTH: [Host; 2] = [FULL, NO_NAMESPACES];

fn file(setup: &str, settings: &str, agent: &str) -> String {
    format!(
        "[setup]\ncommands = ['''\n{setup}\n''']\n{settings}\n[agent]\ncommand = '''\n{agent}\n'''"
    )
}

fn paths(report: &Value) -> Vec<&str> {
    report["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["path"].as_str().unwrap())
        .collect()
}

#[test]
fn the_patch_holds_the_agents_changes_of_every_kind_and_none_of_set_ups() {
    let prepare = "seq 50 > old; mkdir dir; touch dir/a gone tool stale; echo 1 > lock; echo 1 > both; echo '*.o' > .gitignore
        git add -A; git commit -qm more; echo untracked > .env";
    let setup = "echo 2 > lock; echo 2 >> both; rm stale; mkdir made; echo set-up > made/a";
    let agent = r#"sed -i s/one/two/ file; mv old new; rm -r gone dir; chmod +x tool; printf '\0\377' > binary; ln -s /usr dir
        touch a.o Makefile "$(printf 'odd\n\377 name')" made/b; git init -q --template= inner; echo in > inner/a; echo 3 >> both"#;
    let state = "find . -name .git -prune -o ! -type d ! -name '*.o' -printf '%p %y %m %s %l\n' | sort; cat file both; od binary";
    let expected = World::prepared(prepare)
        .host(&format!("mkdir made; echo 2 >> both; {agent}\n{state}"))
        .ok()
        .stdout;
    for host in MAIN_HOSTS {
        let world = World::prepared(prepare);
        let before = world.fingerprint(&["."]);
        let report = world
            .task(host, &file(setup, "", agent), &["-o", "$OUT/result"])
            .ok()
            .json();
        assert_eq!(world.fingerprint(&["."]), before);
        assert_eq!(paths(&report)[..4], ["Makefile", "dir", "tool", "binary"]);
        let entry = |path| {
            report["files"]
                .as_array()
                .unwrap()
                .iter()
                .find(|file| file["path"] == path)
                .unwrap()
        };
        assert_eq!(
            (&entry("new")["from"], &entry("both")["includes_setup"]),
            (&json!("old"), &json!(true))
        );
        assert_eq!(world.host("cat $OUT/result/report.json").json(), report);
        world
            .host(&format!("git apply $OUT/result/change.patch; {state}"))
            .ok()
            .prints(&expected);
        assert!(world.clones().is_empty());
    }
}

#[test]
fn neither_the_repository_nor_the_agent_gets_our_git_to_run_a_program() {
    let traps = r#"printf '#!/bin/sh\necho TRAP >&2; touch trapped $OUT/trapped; cat "$@"' > trap; chmod +x trap; mkdir -p .git/hooks
        for key in core.fsmonitor diff.external diff.x.textconv filter.x.clean filter.x.smudge; do git config $key $PWD/trap; done
        cp trap .git/hooks/post-index-change; cp trap .git/hooks/post-checkout; echo '* diff=x filter=x' > .gitattributes"#;
    let world = World::prepared(&format!(
        "{traps}\necho trapped > .gitignore; git add -A; git commit -qm traps; rm $OUT/trapped
        mkdir bin; cp trap bin/git; git config --global core.fsmonitor $PWD/trap"
    ));
    let agent = format!(
        "rm .gitignore; {traps}\necho two > file; git update-index --assume-unchanged file 2> /dev/null; rm trapped"
    );
    for host in BOTH {
        let mut command = world.task_command(
            host,
            &file("true", "", &agent.replace("git ", "/usr/bin/git ")),
            &["--write", ".git"],
        );
        let ran = Ran::of(command.env(
            "PATH",
            format!("bin:{}/bin:/usr/bin:/bin", world.workspace.display()),
        ))
        .ok();
        assert_eq!(paths(&ran.json()), [".gitignore", "file"]);
        assert!(
            !ran.stderr.contains("TRAP") && !world.outside.join("trapped").exists(),
            "{ran:#?}"
        );
    }
}

#[test]
fn the_agent_has_no_secret_no_network_and_no_view_of_the_users_files() {
    let settings = "network = ['allowed.test']
        secrets = { A = { variable = 'CANARY' }, B = { file = '~/token' }, C = { file = '~/token', mount = true } }";
    let setup = format!(
        "test $A = $B -a $A = $(cat $C); echo $C > mounted; echo $A; {CURL} http://allowed.test/hello; sleep 600 & touch $OUT/a || true"
    );
    let attempts = format!(
        "env | grep made-up
        cat ~/token
        cat $(cat mounted)
        cat $OUT/../work/.env
        cat $OUT/../work/.git/config
        grep -a made-up /proc/[0-9]*/environ
        {CURL} http://allowed.test/hello"
    );
    let world = World::with_servers();
    world.configure(
        "sandbox_workspace_write = { network_access = true, writable_roots = ['$OUT'] }",
    );
    world
        .host("echo $CANARY | tee .env > ~/token; echo ~/token > mounted")
        .ok();
    world
        .host(&attempts.replace("/proc/[0-9]*", "/proc/$$"))
        .ok();
    let agent: String = attempts
        .lines()
        .map(|attempt| format!("if {attempt}; then exit 9; fi\n"))
        .collect();
    for host in MAIN_HOSTS {
        let agent = format!("{agent} test ! -e $OUT/a; touch $OUT/b; git log --oneline");
        let ran = world
            .task(host, &file(&setup, settings, &agent), &["--fresh"])
            .ok()
            .says("| hello")
            .says("with the secret A");
        assert!(!ran.stderr.contains(SECRET), "{ran:#?}");
    }
    world
        .host("! grep -r $CANARY ~/.local/state && ! pgrep -fx 'sleep 600' --ns $$ --nslist net")
        .ok();
    let online = format!(
        "[agent]\nnetwork = ['allowed.test']\ncommand = '{CURL} http://allowed.test/hello'"
    );
    world.task(FULL, &online, &[]).ok().says("| hello");
}

#[test]
fn a_set_up_that_leaves_a_secret_is_stopped_and_never_cached() {
    let world = World::new();
    let run = |host, setup: &str| {
        world.task(
            host,
            &file(setup, "secrets = ['CANARY']\nnetwork = true", "echo AGENT"),
            &[],
        )
    };
    for (host, setup, place) in [
        (
            FULL,
            "echo $CANARY >> file; touch -r .git/HEAD file",
            "in file",
        ),
        (
            NO_NAMESPACES,
            "mkdir a; echo me:$CANARY | base64 -w 7 > a/b",
            "in a/b",
        ),
        (
            FULL,
            "echo $CANARY | od -An -tx1 > $RINGFENCE_ENV/dump",
            "in env/dump",
        ),
        (FULL, "mkdir a; touch a/x-$CANARY", "name in a"),
        (FULL, "ln -s /$CANARY link", "in link"),
        (
            FULL,
            "python3 -Sc \"import os; os.setxattr('.', 'user.a', b'$CANARY')\"",
            "in .",
        ),
        (
            NO_NAMESPACES,
            "mkdir -p $PIP_CACHE_DIR; echo $CANARY > $PIP_CACHE_DIR/a",
            "in caches/plain/pip/a",
        ),
    ] {
        let ran = run(host, setup)
            .exits(125)
            .says("set-up left the secret CANARY")
            .says(place);
        assert!(
            ![SECRET, "AGENT"]
                .iter()
                .any(|text| (ran.stdout.clone() + &ran.stderr).contains(text)),
            "{ran:#?}"
        );
    }
    world
        .host("! grep -r $CANARY ~/.local/state && ! find ~/.local/state | grep -e $CANARY -e manifest")
        .ok();
    run(FULL, "echo $CANARY | tee $TMPDIR/a > b; rm b")
        .ok()
        .says("AGENT");
}

#[test]
fn set_up_is_cached_by_its_inputs_and_no_agent_alters_the_cache() {
    let setup = "cp file made; mkdir -m 555 closed; mkdir -p $RINGFENCE_ENV/bin $PIP_CACHE_DIR; echo kept > $PIP_CACHE_DIR/a
        echo \"cat $PWD/made $PIP_CACHE_DIR/a\" > $RINGFENCE_ENV/bin/tool; chmod +x $RINGFENCE_ENV/bin/tool";
    let agent = "tool; for path in made $PIP_CACHE_DIR/a $RINGFENCE_ENV/bin/tool; do echo bad > $path; done; ! ls ~/.local/state/ringfence/*";
    let task = file(setup, "inputs = ['fi*']\nnetwork = true", agent);
    for host in BOTH {
        let world = World::prepared("mkdir -p ~/.cache/pip");
        let how = |text: &str| {
            world
                .task(host, &task, &[])
                .ok()
                .says(&format!("| {text}\n  | kept\n"))
                .json()["setup"]
                .clone()
        };
        assert_eq!([how("one"), how("one")], ["ran", "cached"]);
        for (change, text, expected) in [
            (
                "touch other; git add other; git commit -qm other",
                "one",
                "cached",
            ),
            ("echo two > file; git commit -qam two", "two", "ran"),
            (
                "truncate -s 0 $(grep -rlx two ~/.local/state/ringfence/caches-v1)",
                "two",
                "ran",
            ),
            ("$RINGFENCE cache clear", "two", "ran"),
            (
                "echo tracked > made; git add made; git commit -qm made",
                "two",
                "ran",
            ),
        ] {
            world.host(change).ok();
            assert_eq!(how(text), expected, "{host:?} {change}");
        }
    }
}

#[test]
fn a_cached_set_up_is_not_written_through_a_later_commits_link() {
    let world = World::prepared("mkdir dir; touch dir/a; git add -A; git commit -qm dir");
    let task = file("touch dir/made", "inputs = []", "true");
    world.task(FULL, &task, &[]).ok();
    world
        .host("rm -r dir; ln -s $OUT dir; git add -A; git commit -qm link")
        .ok();
    world
        .task(FULL, &task, &[])
        .exits(125)
        .says("cached set-up is not used")
        .says("set-up failed");
    assert!(!world.outside.join("made").exists());
}

#[test]
fn tasks_at_once_and_other_runs_stay_out_of_a_clone() {
    let world = World::new();
    let agent =
        "test $(cat where) = $PWD; echo $PWD > $OUT/at; until [ -e $OUT/go ]; do sleep 0.02; done";
    let task = file("echo $PWD > where", "", agent);
    let mut first = Running::start(&mut world.task_command(FULL, &task, &["--write", "$OUT"]));
    eventually("the agent", || {
        fs::read(world.outside.join("at")).is_ok_and(|at| !at.is_empty())
    });
    world.host("cat $(cat $OUT/at)/file").ok();
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &["--write", "$HOME"],
                "cat $(cat $OUT/at)/file || touch $(cat $OUT/at)/a",
            )
            .fails();
    }
    for expected in ["ran", "cached"] {
        let ran = world.task(
            FULL,
            &task,
            &[
                "--command",
                "test $(cat where) = $PWD; ! cat $(cat $OUT/at)/file",
            ],
        );
        assert_eq!(ran.ok().json()["setup"], expected);
    }
    world.host("touch $OUT/go").ok();
    assert_eq!(first.status(), 0);
}

#[test]
fn an_interrupted_set_up_leaves_no_process_clone_or_cache() {
    let setup = "touch started; setsid sleep 600 & until [ -e $OUT/go ]; do sleep 0.02; done";
    let task = file(
        setup,
        "secrets.T = { variable = 'CANARY', mount = true }",
        "true",
    );
    in_parallel(
        [
            (FULL, Signal::KILL),
            (NO_NAMESPACES, Signal::KILL),
            (FULL, Signal::INT),
        ],
        |(host, signal)| {
            let world = World::new();
            let mut running = Running::start(&mut world.task_command(host, &task, &[]));
            eventually("set-up", || {
                world
                    .clones()
                    .iter()
                    .any(|clone| clone.join("work/started").exists())
            });
            assert!(world.is_busy());
            running.signal(signal);
            assert_eq!(running.status(), -signal.as_raw());
            eventually("the clean-up", || {
                world.clones().is_empty() && !world.is_busy()
            });
            world
                .task(host, &task, &["--timeout", "500ms"])
                .exits(125)
                .says("longer than");
            world
                .host("touch $OUT/go; mkdir -p ~/.local/state/ringfence-clones/stale/work")
                .ok();
            assert_eq!(world.task(host, &task, &[]).ok().json()["setup"], "ran");
            assert!(world.clones().is_empty());
        },
    );
}

#[test]
fn a_projects_task_has_no_powers_until_it_is_trusted() {
    let world = World::prepared("mkdir -p .ringfence/tasks");
    let write = |name: &str, text: &str| fs::write(world.workspace.join(name), text).unwrap();
    let task = |flags: &[&str]| Ran::of(&mut world.ringfence(FULL, "task", flags));
    write(".ringfence/task.toml", &file("true", "", "touch a"));
    assert!(task(&[]).ok().stdout.contains("git apply /"));
    for (privileges, phrase) in [
        (
            "setup.secrets = ['CANARY']",
            "give set-up your variable CANARY",
        ),
        (
            "setup.secrets.A.file = '~/.gitconfig'",
            "give set-up your file ~/.gitconfig",
        ),
        ("setup.network = true", "let set-up reach the whole network"),
        (
            "agent.network = ['example.com']",
            "let the agent reach example.com",
        ),
        ("env.A = 'b'", "set the variable A"),
    ] {
        let text = format!("agent.command = 'true'\n{privileges}");
        [
            ".ringfence/task.toml",
            ".ringfence/tasks/a.toml",
            "loose.toml",
        ]
        .iter()
        .for_each(|name| write(name, &text));
        task(&[]).exits(125).says(phrase).says("task.toml:2");
        assert!(
            world
                .host("$RINGFENCE trust --yes")
                .ok()
                .stdout
                .contains(phrase)
        );
        task(&[]).ok();
    }
    task(&[".ringfence/tasks/a.toml"]).ok();
    task(&["loose.toml"]).exits(125).says("not trusted");
    world
        .host("cp loose.toml $OUT; ln -s $OUT/loose.toml link.toml; ln -s ~/.gitconfig token")
        .ok();
    task(&["link.toml"]).exits(125).says("symlink");
    world
        .task(
            FULL,
            "agent.command = 'true'\nsetup.secrets.A.file = 'token'",
            &[],
        )
        .exits(125)
        .says("symlink");
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let world = World::new();
    for (text, message) in [
        ("[setup]\ncomands = []", "did you mean `commands`?"),
        ("prompt = 'a'", "put it under `[agent]`"),
        (
            "[agent]\ncommand = 'a'\nreview = true",
            "above the first table",
        ),
        ("[agent]\ncommand = 'a'\nprompt = 'b'", "not both"),
        ("setup.network = ['https://example.com/']", "task.toml:1"),
        ("agent.timeout = 'soon'", "such as 500ms"),
        ("ringfence_version = 2", "upgrade"),
        ("setup.secrets.A = 'made-up-secret-7f3a'", "must be a table"),
        ("", "has no agent"),
        (
            "agent.command = 'a'\nsetup.secrets = ['ABSENT']",
            "ABSENT is not set",
        ),
        (
            "agent.command = 'a'\nsetup.secrets = ['LANG']",
            "8 to 65536 bytes",
        ),
        (
            "agent.command = 'a'\nsetup.inputs = ['absent']",
            "must match a file",
        ),
    ] {
        let ran = world.task(FULL, text, &[]).exits(125).says(message);
        assert!(
            ran.json()["error"].is_string() && !ran.stderr.contains(SECRET),
            "{ran:#?}"
        );
    }
    world
        .task(FULL, "agent.command = 'a'", &["--yolo"])
        .exits(125)
        .says("needs a sandbox");
    world
        .task(
            FULL,
            "\u{feff}[agent]\r\ncommand = '''\r\ntrue\r\ntrue\r\n'''\r\n",
            &[],
        )
        .ok();
}

#[test]
fn the_users_files_change_only_on_request_and_only_as_a_whole() {
    for host in BOTH {
        let world = World::new();
        let task = |script, flags: &[&str]| {
            world.task(
                host,
                "",
                &[&["--apply", "--command", script], flags].concat(),
            )
        };
        let before = world.fingerprint(&["."]);
        assert_eq!(paths(&task("touch a; exit 3", &[]).exits(1).json()), ["a"]);
        assert_eq!(
            paths(
                &task("touch a; sleep 60", &["--timeout", "1s"])
                    .exits(124)
                    .json()
            ),
            ["a"]
        );
        task("touch a .envrc", &[]).exits(1).says("denied");
        assert_eq!(world.fingerprint(&["."]), before);
        world.host("echo mine > file").ok();
        let refused = task("touch a; echo two > file", &[])
            .exits(125)
            .says("--3way")
            .json();
        assert!(
            fs::exists(refused["patch"].as_str().unwrap()).unwrap()
                && !world.workspace.join("a").exists()
        );
        world.host("git checkout -q file").ok();
        task("echo two > file; touch .envrc", &["--write", ".envrc"])
            .ok()
            .says("may run .envrc");
        world
            .host("git status --short")
            .prints(" M file\n?? .envrc\n");
    }
}

#[test]
fn a_patch_that_fails_half_way_is_undone() {
    let prepare = "seq 20 > z; mkdir dir; mkdir -m 750 old; touch dir/a old/a 'odd \\ '; ln -s $OUT link; git add -A; git commit -qm more
        echo mine >> z; mkdir notes; touch notes/n docs dir/mine $OUT/a";
    let edit = "sed -i 1s/1/one/ z; rm -r old link odd*; ln -s /usr old; mkdir -p link new/deep; echo a | tee link/a > new/deep/a";
    in_parallel(BOTH, |host| {
        let world = World::prepared(prepare);
        let state = || {
            world
                .host("find . $OUT/a -name .git -prune -o -printf '%p %y %m %l\n' | sort; cat z")
                .stdout
        };
        let before = state();
        for (more, message) in [
            ("echo x > notes", "notes is in the way"),
            ("mkdir docs; touch docs/x", "docs is in the way"),
            ("rm -r dir; echo x > dir", "as they were"),
        ] {
            world
                .task(
                    host,
                    "",
                    &["--apply", "--command", &format!("{edit}; {more}")],
                )
                .exits(125)
                .says(message);
            assert_eq!(state(), before, "{host:?} {more}");
        }
        world.task(host, "", &["--apply", "--command", edit]).ok();
        world
            .host("sed -n '1p;$p' z; cat link/a $OUT/a; ! ls -d .ringfence* odd*")
            .ok()
            .prints("one\nmine\na\n");
    });
}

#[test]
fn a_full_workspace_keeps_its_files() {
    let script = "mkdir $OUT/r; mount -t tmpfs -o size=1M,mode=755 full $OUT/r; git clone -q . $OUT/r; cd $OUT/r
        seq 20 > z; git add z; git commit -qm z; echo mine >> z
        $RINGFENCE task --apply --command 'head -c 2M /dev/zero > large; sed -i 1d z' > /dev/null || git status --short; tail -1 z";
    let world = World::new();
    Ran::of(world.program("unshare").args([
        "--map-current-user",
        "--keep-caps",
        "--mount",
        "bash",
        "-ec",
        script,
    ]))
    .says("the workspace's disk")
    .prints(" M z\nmine\n");
}

#[test]
fn a_patch_is_applied_with_the_users_line_endings() {
    for prepare in [
        "echo 'file text eol=crlf' > .gitattributes; git add -A; git commit -qm eol",
        "git config --global core.autocrlf true",
    ] {
        let world = World::prepared(&format!("{prepare}; rm file; git checkout -q file"));
        world
            .task(
                FULL,
                "",
                &["--apply", "--command", "sed -i s/one/two/ file"],
            )
            .ok();
        world.host("cat file").prints("two\r\n");
    }
}

#[test]
fn a_signal_saves_the_agents_work_and_a_rerun_does_not_lose_it() {
    in_parallel(
        [
            (FULL, Signal::INT),
            (NO_NAMESPACES, Signal::TERM),
            (FULL, Signal::HUP),
        ],
        |(host, signal)| {
            let world = World::new();
            let agent = "grep -q 'SigBlk:.0*$' /proc/self/status; touch started; sleep 600";
            let flags = ["-o", "$OUT/r", "--apply", "--command", agent];
            let mut running = Running::start(&mut world.task_command(host, "", &flags));
            eventually("the agent", || {
                world
                    .clones()
                    .iter()
                    .any(|clone| clone.join("work/started").exists())
            });
            running.signal(signal);
            assert_eq!(running.status(), 128 + signal.as_raw());
            assert!(world.clones().is_empty() && !world.workspace.join("started").exists());
            world.task(host, "mistake", &flags).exits(125);
            world
                .task(host, "", &[&flags[..], &["--base", "typo"]].concat())
                .exits(125);
            let earlier = "test ! -s $OUT/r/change.patch; git apply $OUT/r/change.patch.previous; cat $OUT/r/report.json.previous";
            let report = world.host(earlier).ok().json();
            assert_eq!(
                (&report["outcome"], paths(&report)),
                (&json!("interrupted"), vec!["started"])
            );
        },
    );
}

#[test]
fn nothing_that_the_agent_hides_is_lost_or_unmarked() {
    let world = World::prepared(
        "mkdir ci sub; touch ci/a rules; ln -s rules Makefile; mkdir .github; ln -s ../ci .github/workflows; ln -s . self
        echo out/ > sub/.gitignore; git add -A; git commit -qm more",
    );
    let agent = r"rm sub/.gitignore; mkdir sub/out build shut half; touch sub/out/x.py build/a BUILD requirements-dev.txt a.pyc shut/a half/a
        echo a | tee rules > ci/a; printf 'run() // \0\n' > a.js; printf '\0\377' > image; chmod 0 shut/a shut; chmod 600 half; mkfifo .gitignore";
    let report = world.task(FULL, "", &["--command", agent]).ok().json();
    let with = |has: fn(&Value) -> bool| {
        let files = report["files"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|file| has(file));
        files
            .map(|file| file["path"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        with(|file| file["runs_on_host"].is_string()),
        "BUILD a.js a.pyc ci/a requirements-dev.txt rules sub/.gitignore sub/out/x.py"
    );
    assert_eq!(
        with(|file| file["runs_on_host"].is_null()),
        "build/a half/a image shut/a"
    );
    assert_eq!(with(|file| file["binary"] == true), "a.js image");
}

#[test]
fn a_branchs_set_up_does_not_serve_its_base() {
    let world =
        World::prepared("git checkout -qb side; touch venv.py; git add -A; git commit -qm side");
    let task = file("ls > $RINGFENCE_ENV/seen", "inputs = ['file']", "true");
    let how = |base| world.task(FULL, &task, &["--base", base]).ok().json()["setup"].clone();
    assert_eq!(
        [":/side", "main", "side"].map(how),
        ["ran", "ran", "cached"]
    );
    world
        .host("git tag main side; git config core.warnAmbiguousRefs false")
        .ok();
    world
        .task(FULL, &task, &["--base", "main~0"])
        .exits(125)
        .says("is ambiguous");
}

#[test]
fn a_part_of_a_secret_is_withheld_and_a_hint_is_relative() {
    let world = World::new();
    let task = file(
        "true",
        "secrets = ['IDX']",
        "test -z \"$OTHER\" -a $PLAIN; touch .envrc",
    );
    let variables = [
        ("IDX", "https://u:hunter2-too@h/"),
        ("OTHER", "hunter2-too"),
        ("PLAIN", "a"),
    ];
    Ran::of(world.task_command(FULL, &task, &[]).envs(variables))
        .exits(1)
        .says("allow: --write .envrc");
}

#[test]
fn the_agent_may_commit_and_a_terminal_shows_a_clock() {
    let screen = Terminal::new();
    screen.enter(
        "$RINGFENCE task --git commit --command 'touch a; git add a; git commit -m a; sleep 1'",
    );
    screen.until("a clock", |text| text.contains("running the agent 0:0"));
    screen.shows("  added     a");
    screen.until("no clock", |text| !text.contains(" 0:0"));
}

#[test]
fn a_full_disk_loses_no_finished_work() {
    let world = World::new();
    let script = |disk: &str, agent: &str| {
        fs::write(
            world.outside.join("task.toml"),
            file("head -c 600K /dev/urandom > made", "", agent),
        )
        .unwrap();
        let script = format!(
            "mkdir -p {disk}; mount -t tmpfs -o size=1M full {disk}; $RINGFENCE task $OUT/task.toml || echo status $?
            cat ~/.local/state/ringfence-clones/kept-*/file || true"
        );
        Ran::of(world.program("unshare").args([
            "--map-current-user",
            "--keep-caps",
            "--mount",
            "bash",
            "-ec",
            &script,
        ]))
        .ok()
    };
    let ran = script("~/.local/state", "rm made; echo two > file").says("not cached");
    assert!(ran.stdout.contains("git apply"), "{ran:#?}");
    for disk in ["~/.local/state", "~/.local/state/ringfence"] {
        let ran = script(disk, "echo two > file; head -c 2M /dev/urandom > large")
            .says("free some space");
        assert!(
            ran.stdout.ends_with("status 125\ntwo\n") && ran.stdout.contains("are kept in"),
            "{ran:#?}"
        );
    }
}

#[test]
fn every_kind_of_repository_works_or_says_why_not() {
    let agent = [
        "--command",
        "git describe --tags; git status --short; git log --oneline; echo two > file; ! cat $OUT/../work/file",
    ];
    for (prepare, host) in [
        ("git worktree add -q $OUT/r", NO_NAMESPACES),
        ("git worktree add -q $OUT/r", FULL),
        (
            "git commit -qm two --allow-empty; git tag v2; git clone -q --depth 1 file://$PWD $OUT/r",
            FULL,
        ),
        ("git clone -q --shared . $OUT/r", DOCKER),
        (
            "git init -q --object-format=sha256 $OUT/r; cd $OUT/r; touch file; git add -A; git commit -qm a; git tag v1",
            FULL,
        ),
        (
            "git clone -q . $OUT/r; cd $OUT/r; git submodule -q add ../../work sub; git commit -qm sub",
            FULL,
        ),
        (
            "git clone -q . $OUT/r; cd $OUT/r; git init -q --bare bare; touch bare/{refs,objects,hooks}/a .envrc; git add -A; git commit -qm a",
            NO_NAMESPACES,
        ),
    ] {
        let world = World::prepared(&format!("git tag v1; {prepare}"));
        let script = if prepare.contains("worktree") {
            agent[1]
        } else {
            agent[1].split("; !").next().unwrap()
        };
        let ran = world
            .task(host, "", &["-C", "$OUT/r", "--command", script])
            .ok();
        assert_eq!(paths(&ran.json()), ["file"], "{prepare}");
    }
    for host in BOTH {
        let world = World::at("/tmp", "odd \"\n\\ name");
        world
            .task(
                host,
                "",
                &[
                    "--apply",
                    "--command",
                    "GIT_CONFIG_GLOBAL=/dev/null git log; echo two > file",
                ],
            )
            .ok();
        world.host("cat file").prints("two\n");
    }
    for (prepare, message) in [
        ("rm -rf .git; git init -q", "needs its first one"),
        ("rm -rf .git", "not the top of a git work tree"),
        (
            "echo $PWD > .git/objects/info/alternates",
            "the work tree's own files",
        ),
        (
            "mkdir ~/.ssh; echo ~/.ssh > .git/objects/info/alternates",
            "may not read it",
        ),
        (
            "rm .git/objects/$(git rev-parse HEAD:file | sed 's|..|&/|')",
            "partial clone",
        ),
    ] {
        World::prepared(prepare)
            .task(FULL, "", &agent)
            .exits(125)
            .says(message);
    }
}

#[test]
fn a_secret_file_may_have_been_saved_on_windows() {
    let world = World::prepared(r"printf '\357\273\277%s\r\n' $CANARY > ~/token");
    let settings = "secrets = { A.file = '~/token', B.variable = 'CANARY' }";
    world
        .task(FULL, &file(r#"test "$A" = "$B""#, settings, "true"), &[])
        .ok();
}
