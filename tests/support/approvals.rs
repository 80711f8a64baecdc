//! Answers a run's questions with `ringfence approve`, as a user at another terminal would.

use std::process::Stdio;
use std::thread::sleep;

use super::{Host, POLL_INTERVAL, Ran, World, binary};

/// Runs `script`, and gives each question in turn the next of `answers`. There must be exactly as
/// many questions as answers. Returns the run, and the subject of each question.
#[track_caller]
pub fn run_with_answers(
    world: &World,
    host: Host,
    flags: &[&str],
    script: &str,
    answers: &[&str],
) -> (Ran, Vec<String>) {
    let mut flags = flags.to_vec();
    if !flags.contains(&"-a") {
        flags.extend(["-a", "on-request"]);
    }
    let mut command = world.confined(host, &flags, script);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut subjects = Vec::new();
    while child.try_wait().unwrap().is_none() {
        let listed = Ran::of(world.program(binary()).args(["approve", "--json"]))
            .ok()
            .json();
        let item = &listed["items"][0];
        let Some(id) = item["id"].as_str() else {
            sleep(POLL_INTERVAL);
            continue;
        };
        let answer = answers.get(subjects.len()).unwrap_or(&"--deny");
        world
            .host(&format!("$RINGFENCE approve {id} {answer}"))
            .ok();
        let subject = item["question"]["subject"].as_str().unwrap();
        subjects.push(subject.replace(&*world.root.path().to_string_lossy(), ""));
    }
    let output = child.wait_with_output().unwrap();
    let ran = Ran::from(output, format!("{host:?} {flags:?} {script}"));
    assert_eq!(
        subjects.len(),
        answers.len(),
        "asked about {subjects:?} in {ran:#?}"
    );
    (ran, subjects)
}
