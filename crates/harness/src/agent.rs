//! A harness as its user knows it. This process is its launcher, and so has the terminal and the signals.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::RunContext;
use ringfence_base::paths::{create_plain, is_absent, read_regular, resolve};
use ringfence_base::{Error, failed, failed_on};
use ringfence_broker::Broker;
use ringfence_policy::harness::Harness;
use ringfence_sandbox::{Channel, ControlEvent, Options, RunHooks, TtyLock};
use serde_json::json;

use crate::child::{Child, Word, answer, ending, has_explanation, unlimited};
use crate::isolation::{LaunchContext, Purpose};
use crate::role::ResolvedHarness;
use crate::stage::{self, PreparedLaunch};

const MAX_OUTPUT: u64 = 64 << 20;
const START_TIME: Duration = Duration::from_secs(120);

/// Whether the harness will draw its own screen.
pub fn is_interactive(harness: Harness, arguments: &[OsString]) -> bool {
    let headless: &[&str] = if harness == Harness::Codex {
        &["e", "exec", "review"]
    } else {
        &["-p", "--print"]
    };
    std::io::stdout().is_terminal()
        && !arguments
            .iter()
            .any(|word| headless.iter().any(|name| word == name))
}

/// Returns the harness's exit status. The process must have no other thread.
pub fn agent(
    setup: &Arc<RunContext>,
    options: &Options,
    harness: Harness,
    arguments: &[OsString],
    warn: fn(&str),
) -> Result<u8, Error> {
    let staffer = ResolvedHarness::for_agent(setup, options, harness, arguments, warn)?;
    crate::prepare_reviewer(setup, warn)?;
    let dir = stage::directory(setup)?;
    let purpose = Purpose::Agent(arguments);
    let site = LaunchContext {
        setup,
        options,
        staffer: &staffer,
        purpose,
        is_personal: true,
        has_tools: true,
        duty: None,
        trial: None,
        dir: dir.path(),
    };
    let mut stage = PreparedLaunch::set(&site, warn)?;
    let is_interactive = is_interactive(harness, arguments);
    let broker = Child::start(|owner| {
        // Claude Code lets a hook end the turn. Codex does not, so it gets the keys that its user would press.
        let broker = stage.serve(&site, &owner, harness == Harness::Codex, warn);
        match broker.and_then(|broker| broker.iter().try_for_each(Broker::open).map(|()| broker)) {
            Err(error) => owner.notify(&Word::Ended(error.message().to_owned())),
            Ok(broker) => {
                broker
                    .iter()
                    .filter(|_| is_interactive)
                    .for_each(|broker| broker.offer_ports());
                owner.notify(&Word::Ready);
                let _ = owner.receive::<()>();
                broker.iter().for_each(|broker| broker.end());
            }
        }
    })?;
    stage.leave_door();
    match broker.hear(START_TIME) {
        Some((Word::Ready, _)) => {}
        Some((Word::Ended(why), _)) => return Err(Error::new(why)),
        _ => return Err(Error::new("the broker did not start")),
    }

    let floor = Arc::new(TtyLock::new().map_err(failed("prepare for questions"))?);
    let (channel, asking) = (broker.channel.clone(), floor.clone());
    let cue = move || match channel.receive() {
        Ok(Some((Word::Ask(question), Some(reply)))) => {
            let (floor, reply) = (asking.clone(), Channel::from(reply));
            let _ = std::thread::Builder::new()
                .spawn(move || floor.hold(|| answer(&question, &reply, warn)));
            ControlEvent::GoOn
        }
        Ok(Some((Word::Interrupt, _))) if is_interactive => ControlEvent::Escape,
        Ok(Some((Word::Interrupt, _))) => {
            warn(crate::turn::TRIPPED);
            ControlEvent::Interrupt
        }
        _ => {
            warn("the broker was killed, so the harness is ended");
            ControlEvent::End
        }
    };
    let (lifeline, cue) = (Some(broker.channel.clone()), Some(Arc::new(cue) as _));
    let hooks = RunHooks {
        floor: Some(floor),
        lifeline,
        cue,
        ..RunHooks::default()
    };
    let outcome = ringfence_sandbox::run(
        &stage.policy,
        &unlimited(options),
        &stage.launch.argv,
        &hooks,
        |_, _| {},
    )?;
    drop(broker);
    let status = outcome.end.exit_status();
    let end = json!({ "command": harness.name(), "exit_status": status, "why": ending(&outcome) });
    setup.audit.warn_once(setup.audit.record("end", end), warn);
    // On its own screen it says what it could not reach, and tries hosts that it does not need.
    if status != 0 && !is_interactive && has_explanation(&outcome) {
        warn(&format!("{} ended: {}", harness.title(), ending(&outcome)));
    }
    if let Some((file, wanted)) = &stage.launch.output {
        deliver(setup, file, wanted)?;
    }
    Ok(status)
}

/// `None` if the harness wrote nothing. It has ended, so nothing can make the file a link after the check.
fn collect(file: &Path) -> std::io::Result<Option<Vec<u8>>> {
    if file.is_symlink() {
        return Err(std::io::Error::other("it is a symlink"));
    }
    match read_regular(file, MAX_OUTPUT) {
        Err(error) if is_absent(&error) => Ok(None),
        content => content.map(Some),
    }
}

/// Copies what the harness wrote to where its user asked, through no link that a command could have made.
fn deliver(setup: &RunContext, file: &Path, wanted: &Path) -> Result<(), Error> {
    let Some(content) = collect(file).map_err(failed("read the harness's last message"))? else {
        return Ok(());
    };
    let at = resolve(wanted);
    let is_planted = |link: &PathBuf| {
        link.parent()
            .is_some_and(|dir| setup.policy.is_tainted(dir))
    };
    let write = || match at.links.iter().any(is_planted) {
        true => Err(std::io::Error::other("a symlink is on the way")),
        false if wanted == Path::new("/dev/stdout") => print_message(setup, &content),
        false => create_plain(&at.path)?.write_all(&content),
    };
    write().map_err(failed_on("write", wanted))
}

/// The model wrote `content`, so on a terminal it is filtered as a command's output is.
fn print_message(setup: &RunContext, content: &[u8]) -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    if !stdout.is_terminal() {
        return stdout.write_all(content);
    }
    let mut escapes = ringfence_sandbox::EscapeFilter::new(&setup.policy);
    stdout.write_all(&escapes.filter(content))?;
    stdout.write_all(&escapes.reset_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absent_last_message_is_passed_over() {
        let dir = ringfence_sandbox::Scratch::named(&std::env::temp_dir(), "ringfence-").unwrap();
        let [plain, link, large, absent] =
            ["plain", "link", "large", "absent"].map(|name| dir.path().join(name));
        std::fs::write(&plain, "done").unwrap();
        std::os::unix::fs::symlink(&plain, &link).unwrap();
        std::fs::File::create(&large)
            .unwrap()
            .set_len(MAX_OUTPUT + 1)
            .unwrap();
        assert_eq!(collect(&plain).unwrap().unwrap(), b"done");
        assert_eq!(collect(&absent).unwrap(), None);
        for (file, why) in [
            (&*link, "symlink"),
            (&*large, "larger"),
            (dir.path(), "not a regular file"),
        ] {
            assert!(
                collect(file).unwrap_err().to_string().contains(why),
                "{why}"
            );
        }
    }
}
