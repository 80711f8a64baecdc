//! Work that is done at once, or is cut short, is not lost.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

const BOTH: [Host; 2] = [FULL, NO_NAMESPACES];

/// A task whose agent has made the file `name`, and waits for `$OUT/go`.
fn start_waiting_task(world: &World, host: Host, name: &str, flags: &[&str]) -> Running {
    let agent = format!("echo work > {name}; until [ -e $OUT/go ]; do sleep 0.02; done");
    let task = world.task_command(
        host,
        "agent.timeout = '2m'",
        &[flags, &["--command", &agent]].concat(),
    );
    // A shell's background job, as this test may be, inherits SIGINT and SIGQUIT ignored.
    let mut command = world.program("env");
    let running = Running::start(
        command
            .arg("--default-signal")
            .arg(task.get_program())
            .args(task.get_args()),
    );
    let has_worked = |clone: &std::path::PathBuf| {
        fs::read(clone.join("work").join(name)).is_ok_and(|text| text == b"work\n")
    };
    eventually("the agent", || world.clones().iter().any(has_worked));
    running
}

#[test]
fn edits_at_once_all_land_through_any_name_and_broker() {
    mcp_scenario("edits_at_once_all_land", &[FULL, NO_NAMESPACES, NO_GATE]);
}

#[test]
fn an_edit_that_has_waited_starts_from_the_file_as_it_is_then() {
    mcp_scenario("an_edit_that_has_waited_starts_afresh", &BOTH);
}

#[test]
fn a_task_is_refused_the_output_that_another_is_using() {
    in_parallel(BOTH, |host| {
        let world = World::prepared("mkdir $OUT/r; ln -s r $OUT/alias");
        let mut first = start_waiting_task(&world, host, "first", &["-o", "$OUT/r"]);
        let before = world.fingerprint(&["../out/r"]);
        for output in ["$OUT/r", "$OUT/alias"] {
            let ran = world.task(host, "", &["-o", output, "--command", "echo STARTED"]);
            assert!(
                !ran.exits(125)
                    .says("another run is using it")
                    .stderr
                    .contains("STARTED")
            );
        }
        world
            .run(host, &["--report", "$OUT/r/report.json"], "true")
            .exits(125)
            .says("another run is using it");
        assert_eq!(world.fingerprint(&["../out/r"]), before);
        world
            .task(host, "", &["-o", "$OUT/other", "--command", "touch second"])
            .ok();
        world.host("touch $OUT/go").ok();
        assert_eq!(first.status(), 0);
        world
            .host("git apply $OUT/r/change.patch; cat first")
            .ok()
            .prints("work\n");
    });
}

#[test]
fn every_task_that_succeeds_leaves_its_result() {
    in_parallel(BOTH, |host| {
        let world = World::new();
        let task = |script: &str| {
            Ran::of(&mut world.ringfence(host, "task", &["-o", "$OUT/r", "--command", script]))
        };
        in_parallel(["a", "b", "c"], |name| {
            let ran = task(&format!("touch {name}"));
            if ran.status == 0 {
                world.host(&format!("touch $OUT/{name}.done")).ok();
            } else {
                ran.exits(125).says("another run is using it");
            }
        });
        for script in ["touch d", "touch e", "true", "touch f"] {
            task(script).ok();
        }
        let mut expected = world.host("cd $OUT; ls *.done | cut -c1").ok().stdout;
        assert_ne!(expected, "");
        expected += "d\ne\nf\n";
        world
            .host("git apply $OUT/r/change.patch*; ls ?")
            .ok()
            .prints(&expected);
        // Each patch has its report under the same suffix, and the task that changed nothing has one too.
        let pairs = r#"cd $OUT/r; for patch in change.patch*; do
            grep -q "\"path\": \"$(sed -n '1s/.*b.//p' $patch)\"" report.json${patch#change.patch}; done
            grep -q b/e change.patch.previous; grep -l '"files": \[\]' report.json* | wc -l"#;
        world.host(pairs).ok().prints("1\n");
    });
}

#[test]
fn a_report_is_free_again_as_soon_as_its_run_has_ended() {
    for host in BOTH {
        let (world, flags) = (World::new(), ["--report", "report.json"]);
        let mut first =
            Running::start(&mut world.confined(host, &flags, "echo ready; read; exit 3"));
        assert_eq!(first.line(), "ready");
        world
            .run(host, &flags, "touch ran")
            .exits(125)
            .says("another run is using it");
        first.proceed();
        assert_eq!(first.status(), 3);
        assert_eq!(
            world.host("test ! -e ran; cat report.json").ok().json()["exit_status"],
            3
        );
        let mut killed = Running::start(&mut world.confined(host, &flags, "echo ready; read"));
        assert_eq!(killed.line(), "ready");
        drop(killed);
        world.run(host, &flags, "true").ok();
    }
}

#[test]
fn tasks_apply_their_patches_one_at_a_time() {
    in_parallel(BOTH, |host| {
        let world = World::prepared("seq 100 > file; git commit -qam long");
        let task = |line| {
            world.ringfence(
                host,
                "task",
                &[
                    "--apply",
                    "--command",
                    &format!("sed -i {line}s/.*/new/ file"),
                ],
            )
        };
        Ran::of(&mut task(1)).ok();
        let lock = world.host("echo ~/.local/state/ringfence/apply/*").stdout;
        let lock = fs::File::open(lock.trim()).unwrap();
        lock.lock().unwrap();
        let errors = |line| world.outside.join(format!("errors-{line}"));
        let tasks = [30, 60, 90].map(|line| {
            let said = fs::File::create(errors(line)).unwrap();
            let task = task(line)
                .stdout(said.try_clone().unwrap())
                .stderr(said)
                .spawn()
                .unwrap();
            eventually("its turn", || {
                fs::read_to_string(errors(line))
                    .unwrap()
                    .contains("waiting for another")
            });
            task
        });
        world.host("grep -c new file").prints("1\n");
        lock.unlock().unwrap();
        assert_eq!(
            tasks.map(|mut task| task.wait().unwrap().code()),
            [Some(0); 3]
        );
        world.host("grep -c new file").prints("4\n");
    });
}

#[test]
fn every_signal_that_can_be_caught_saves_the_agents_work() {
    let names = "QUIT USR1 USR2 ALRM ABRT SEGV XCPU PWR RTMIN RTMAX";
    in_parallel(
        [(FULL, names), (NO_NAMESPACES, "QUIT RTMIN")],
        |(host, names)| {
            let world = World::new();
            for name in names.split(' ') {
                let number: i32 = world
                    .host(&format!("kill -l {name}"))
                    .ok()
                    .stdout
                    .trim()
                    .parse()
                    .unwrap();
                world
                    .host(&format!(
                        "ulimit -c 0; exec env --default-signal sh -c 'kill -{number} $$'"
                    ))
                    .exits(-number);
                let mut running = start_waiting_task(&world, host, name, &["-o", "$OUT/r"]);
                world
                    .host(&format!("kill -{number} {}", running.child.id()))
                    .ok();
                assert_eq!(running.status(), 128 + number, "{name}");
                let report = world.host(&format!(
                    "git apply $OUT/r/change.patch; rm {name}; cat $OUT/r/report.json"
                ));
                assert_eq!(report.ok().json()["outcome"], "interrupted");
                assert!(world.clones().is_empty());
            }
        },
    );
}

#[test]
fn a_killed_task_leaves_the_agents_files() {
    in_parallel(BOTH, |host| {
        let world = World::new();
        drop(start_waiting_task(&world, host, "made", &[]));
        eventually("the clean-up", || !world.is_busy());
        // What a power cut would leave.
        let clones = "cd ~/.local/state/ringfence-clones";
        world
            .host(&format!(
                "{clones}; mkdir -p cut/work; echo cut > cut/work/made; ln -s kept-z cut/unsaved"
            ))
            .ok();
        world.task(host, "", &["--command", "touch saved"]).ok();
        world
            .host(&format!(
                "{clones}; cat kept-*/made; ls | wc -l; ! ls -d kept-*/.git"
            ))
            .ok()
            .prints("work\ncut\n2\n");
    });
}

#[test]
fn changes_to_the_state_files_at_once_all_last() {
    let world = World::new();
    let trust = "for n in $(seq 12); do mkdir -p $OUT/$n/.ringfence; echo \"git_access = 'commit'\" > $OUT/$n/.ringfence/config.toml
        (cd $OUT/$n; $RINGFENCE trust --yes > /dev/null) & done; wait; cat ~/.local/state/ringfence/trust.json";
    assert_eq!(
        world.host(trust).ok().json()["entries"]
            .as_array()
            .unwrap()
            .len(),
        12
    );

    let ask = |n| world.confined(FULL, &["-a", "on-request"], &format!("touch $OUT/{n}/a"));
    let mut runs = [1, 2, 3, 4, 5, 6].map(|n| Running::start(&mut ask(n)));
    let items = || {
        world.host("$RINGFENCE approve --json").ok().json()["items"]
            .as_array()
            .unwrap()
            .clone()
    };
    eventually("the questions", || items().len() == runs.len());
    let answers: String = items()
        .iter()
        .map(|item| format!("$RINGFENCE approve {} --scope project &", item["id"]))
        .collect();
    world.host(&format!("{answers} wait")).ok();
    assert_eq!(runs.each_mut().map(Running::status), [0; 6]);
    let grants = world.host("$RINGFENCE grants --json").ok().json();
    let subjects: BTreeSet<_> = grants["grants"]
        .as_array()
        .unwrap()
        .iter()
        .map(|grant| grant["subject"].as_str())
        .collect();
    assert_eq!(subjects.len(), 6);
}
