//! The Rust library.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::time::Duration;

use ringfence::{Command, Error, ErrorKind, Mode, Outcome, Report};

use crate::support::*;

fn command(world: &World, script: &str) -> Command {
    let mut command = Command::new("bash");
    command
        .args(["-ec", script, "bash"])
        .binary(binary())
        .workspace(&world.workspace);
    command
}

/// Gives Ringfence the world's home rather than this process's.
fn launcher(world: &World, command: &Command) -> (std::process::Command, ringfence::PendingReport) {
    let (mut launcher, report) = command.to_std().unwrap();
    launcher
        .env("HOME", &world.home)
        .env_remove("XDG_CONFIG_HOME")
        .env_remove("XDG_STATE_HOME");
    (launcher, report)
}

fn run(world: &World, command: &Command) -> (Result<Report, Error>, Vec<u8>) {
    let (mut launcher, report) = launcher(world, command);
    let output = launcher.output().unwrap();
    (report.finish(output.status), output.stdout)
}

#[test]
fn a_refusal_is_told_from_each_way_in_which_a_command_ends() {
    let world = World::new();
    let end = |command: &Command| {
        run(&world, command)
            .0
            .map(|report| report.outcome)
            .map_err(|error| error.kind())
    };
    assert_eq!(end(&command(&world, "exit 125")), Ok(Outcome::Exited(125)));
    assert_eq!(end(&command(&world, "kill $$")), Ok(Outcome::Signalled(15)));
    assert_eq!(
        end(command(&world, "sleep 60").timeout(Duration::ZERO)),
        Ok(Outcome::TimedOut)
    );
    assert_eq!(
        end(Command::new("--yolo")
            .binary(binary())
            .workspace(&world.workspace)),
        Ok(Outcome::NotFound)
    );
    for flag in [
        "--profile=absent",
        "--memory=lots",
        "--write",
        "--report=other",
    ] {
        assert_eq!(
            end(command(&world, "true").flag(flag)),
            Err(ErrorKind::Refused),
            "{flag}"
        );
    }
    assert_eq!(
        end(command(&world, "true").binary("/bin/true")),
        Err(ErrorKind::NoReport)
    );
    let unstarted = |command: &Command| command.to_std().unwrap_err().kind();
    assert_eq!(
        unstarted(command(&world, "true").binary("bash")),
        ErrorKind::NotInstalled
    );
    assert_eq!(
        unstarted(command(&world, "true").flag("--")),
        ErrorKind::Refused
    );
    assert_eq!(
        unstarted(command(&world, "true").env("A=b", "c")),
        ErrorKind::Refused
    );
}

#[test]
fn the_report_has_the_denials_and_what_the_host_lacks() {
    let world = World::new();
    let report = run(&world, &command(&world, "touch new")).0.unwrap();
    assert!(
        report.success() && report.missing_guarantees.is_empty(),
        "{report:?}"
    );
    let report = run(
        &world,
        command(&world, "touch .envrc").flag("--without=namespaces"),
    )
    .0
    .unwrap();
    assert!(
        report
            .denials
            .iter()
            .any(|denial| denial.operation == "create" && denial.path.ends_with("/.envrc"))
    );
    assert!(
        !run(&world, command(&world, "touch new").mode(Mode::ReadOnly))
            .0
            .unwrap()
            .success()
    );
    let report = run(&world, command(&world, "true").flag("--without=gate"))
        .0
        .unwrap();
    assert!(!report.missing_guarantees.is_empty());
}

#[test]
fn the_command_cannot_write_the_report() {
    let world = World::new();
    let script = "for pid in $$ $PPID $OWNER; do ! test -f /proc/$pid/fd/$FD || echo junk >> /proc/$pid/fd/$FD || :; done";
    let is_intact = |flag| {
        let (mut launcher, report) = launcher(&world, command(&world, script).flag(flag));
        let number = launcher
            .get_args()
            .find_map(|word| word.to_str()?.strip_prefix("--report=/dev/fd/"));
        let variables = [
            ("FD", number.unwrap().to_owned()),
            ("OWNER", std::process::id().to_string()),
        ];
        report
            .finish(launcher.envs(variables).output().unwrap().status)
            .is_ok()
    };
    assert!(!is_intact("--yolo"));
    assert!(
        ["--git=read", "--without=namespaces", "--without=gate"]
            .into_iter()
            .all(is_intact)
    );
}

#[test]
fn odd_values_survive() {
    let odd = OsStr::from_bytes(b"--net=\xff");
    let world = World::at("/var/tmp", odd);
    fs::write(world.workspace.join(odd), "").unwrap();
    let mut command = command(
        &world,
        "printf %s \"$1\" \"$ODD\" \"${PWD##*/}\"; cat -- \"$1\"",
    );
    let (report, stdout) = run(&world, command.arg(odd).env("ODD", odd));
    assert!(report.unwrap().success() && stdout == odd.as_bytes().repeat(3));
    assert_eq!(
        run(&world, command.deny(odd)).0.unwrap().outcome,
        Outcome::Exited(1)
    );
}

#[test]
fn a_variable_reaches_only_the_command() {
    let world = World::prepared(
        "mkdir -p .config/ringfence; echo 'not toml' > .config/ringfence/config.toml",
    );
    world
        .host("XDG_CONFIG_HOME=$PWD/.config $RINGFENCE run -- true")
        .exits(125);
    let mut command = command(&world, "env | grep -e ^API_TOKEN -e ^RINGFENCE_ENV");
    command
        .env("API_TOKEN", SECRET)
        .env("XDG_CONFIG_HOME", world.workspace.join(".config"));
    let (mut launcher, _) = launcher(&world, &command);
    assert!(!format!("{:?} {command:?}", launcher.get_args()).contains(SECRET));
    launcher.env("XDG_CONFIG_HOME", &world.outside);
    Ran::of(&mut launcher)
        .ok()
        .prints(&format!("API_TOKEN={SECRET}\n"));
}

#[test]
fn killing_the_launcher_ends_the_sandbox() {
    let world = World::new();
    let (mut launcher, report) = launcher(&world, &command(&world, "sleep 600 & echo; wait"));
    let mut child = launcher.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    stdout.read_exact(&mut [0]).unwrap();
    child.kill().unwrap();
    assert_eq!(stdout.read(&mut [0]).unwrap(), 0);
    assert_eq!(
        report.finish(child.wait().unwrap()).unwrap_err().kind(),
        ErrorKind::NoReport
    );
}

/// The search depends on the process, so this test starts copies of itself.
#[test]
fn the_search_passes_over_what_a_command_could_have_planted() {
    if std::env::var_os("SEARCH").is_some() {
        let found = Command::new("true").write("../out/granted").to_std();
        return eprintln!(
            "{:?}",
            found.map(|(launcher, _)| launcher.get_program().to_owned())
        );
    }
    let world = World::prepared(
        "for dir in bin $OUT/{granted,good,beside} ~/bin; do mkdir $dir; cp /bin/true $dir/ringfence; done
         ln -s $OUT/good link; mkdir $OUT/linked; ln -s $PWD/bin/ringfence $OUT/linked",
    );
    // If this process held the copy open, a child of another test would inherit it, and it could not be executed.
    Ran::of(
        world
            .program("cp")
            .arg(std::env::current_exe().unwrap())
            .arg(world.outside.join("test")),
    )
    .ok();
    let search = |start: &str| {
        world.host(&format!("{start} --nocapture --exact library::the_search_passes_over_what_a_command_could_have_planted")).ok()
    };
    let hostile = ":../out/good:$PWD/bin:$PWD/link:$OUT/granted:$OUT/linked";
    search(&format!("SEARCH= PATH={hostile} $OUT/test"))
        .says("NotInstalled")
        .says("where the command may write");
    search(&format!("SEARCH= PATH={hostile}:~/bin $OUT/test")).says("/home/bin/ringfence");
    search("cd; SEARCH= PATH=~/bin $OUT/test").says("/home/bin/ringfence");
    search("ln $OUT/test $OUT/beside; SEARCH= PATH=~/bin $OUT/beside/test")
        .says("/beside/ringfence");
}
