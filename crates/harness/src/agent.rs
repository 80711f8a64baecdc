//! `ringfence agent`: runs a harness with its user's settings and its usual screen.
//!
//! This process is its launcher, and so has the terminal and the signals. The broker needs threads, which a launcher
//! must not have, so it is a forked child. Each ends when the channel between them closes.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ringfence_approval::prompt::ask_on_terminal;
use ringfence_base::paths::{create_plain, is_absent, read_regular, resolve};
use ringfence_base::{Error, failed, failed_on};
use ringfence_broker::Broker;
use ringfence_policy::harness::Harness;
use ringfence_run::RunContext;
use ringfence_sandbox::{
    Channel, Child, ControlEvent, Options, RunHooks, Spawner, Streams, TtyLock,
};
use serde_json::json;

use crate::agents::adapter;
use crate::launch::{LastMessage, LaunchRequest, Purpose};
use crate::launcher::{describe_end, has_explanation, unlimited};
use crate::prepared::{BrokerMessage, PreparedLaunch, run_directory};
use crate::role::ResolvedHarness;

const MAX_OUTPUT: u64 = 64 << 20;
const START_TIME: Duration = Duration::from_secs(120);

/// Whether the harness will draw its own screen.
fn is_interactive(harness: Harness, arguments: &[OsString]) -> bool {
    let headless = adapter(harness).headless_arguments();
    std::io::stdout().is_terminal()
        && !arguments
            .iter()
            .any(|word| headless.iter().any(|name| word == name))
}

/// Returns the harness's exit status. The process must have no other thread.
pub fn agent(
    run: &Arc<RunContext>,
    options: &Options,
    harness: Harness,
    arguments: &[OsString],
    warn: fn(&str),
) -> Result<u8, Error> {
    let resolved = ResolvedHarness::for_agent(run, options, harness, arguments, warn)?;
    crate::prepare_reviewer(run, warn)?;
    let dir = run_directory(run)?;
    let purpose = Purpose::Agent(arguments);
    let request = LaunchRequest {
        run,
        options,
        resolved: &resolved,
        purpose,
        is_personal: true,
        has_tools: true,
        cache_name: None,
        dir: dir.path(),
    };
    let launch = adapter(harness).prepare(&request)?;
    let mut prepared = PreparedLaunch::new(&request, launch, warn)?;
    let is_interactive = is_interactive(harness, arguments);
    let broker = Spawner::spawn_directly(Streams::only_stderr(), |parent| {
        let sends_interrupt = !adapter(harness).hook_can_end_turn();
        let broker = prepared.start_broker(&request, parent, sends_interrupt, warn)?;
        serve_until_parent_ends(broker, parent, is_interactive)
    })?;
    prepared.close_broker_socket();
    await_ready(&broker)?;

    let tty_lock = Arc::new(TtyLock::new().map_err(failed("prepare for questions"))?);
    let on_control = {
        let channel = broker.channel.clone();
        let tty_lock = tty_lock.clone();
        move || receive_from_broker(&channel, &tty_lock, is_interactive, warn)
    };
    let hooks = RunHooks {
        tty_lock: Some(tty_lock),
        control: Some(broker.channel.clone()),
        on_control: Some(Arc::new(on_control)),
        ..RunHooks::default()
    };
    let outcome = ringfence_sandbox::run(
        &prepared.policy,
        &unlimited(options),
        &prepared.launch.argv,
        &hooks,
        |_, _| {},
    )?;
    drop(broker);
    let status = outcome.end.exit_status();
    let end =
        json!({ "command": harness.name(), "exit_status": status, "why": describe_end(&outcome) });
    run.audit.record_or_warn("end", end, warn);
    // On its own screen it says what it could not reach, and tries hosts that it does not need.
    if status != 0 && !is_interactive && has_explanation(&outcome) {
        warn(&format!(
            "{} ended: {}",
            harness.title(),
            describe_end(&outcome)
        ));
    }
    if let Some(LastMessage { written, wanted }) = &prepared.launch.last_message {
        copy_last_message(run, written, wanted)?;
    }
    Ok(status)
}

/// Runs in the broker's process.
fn serve_until_parent_ends(
    broker: Option<Broker>,
    parent: &Channel,
    is_interactive: bool,
) -> Result<(), Error> {
    if let Some(broker) = &broker {
        broker.open()?;
        if is_interactive {
            broker.offer_ports();
        }
    }
    parent.notify(&BrokerMessage::Ready);
    let _ = parent.receive::<()>();
    if let Some(broker) = &broker {
        broker.end();
    }
    Ok(())
}

fn await_ready(broker: &Child<()>) -> Result<(), Error> {
    if broker.channel.is_ready(START_TIME) {
        match broker.channel.receive() {
            Ok(Some((BrokerMessage::Ready, _))) => return Ok(()),
            Ok(Some((BrokerMessage::Returned, _))) => broker.result()?,
            _ => {}
        }
    }
    Err(Error::new("the broker did not start"))
}

/// Handles one message while the harness runs.
fn receive_from_broker(
    broker: &Channel,
    tty_lock: &Arc<TtyLock>,
    is_interactive: bool,
    warn: fn(&str),
) -> ControlEvent {
    match broker.receive() {
        Ok(Some((BrokerMessage::Ask(question), Some(reply)))) => {
            // The launcher's loop has to go on, to hand over the terminal.
            let tty_lock = tty_lock.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                tty_lock.hold(|| {
                    Channel::answer(reply, |is_waiting| {
                        ask_on_terminal(&question, &|| !is_waiting(), warn)
                    })
                })
            });
            ControlEvent::Continue
        }
        Ok(Some((BrokerMessage::Interrupt, _))) if is_interactive => ControlEvent::Escape,
        Ok(Some((BrokerMessage::Interrupt, _))) => {
            warn(crate::turn::TRIPPED);
            ControlEvent::Interrupt
        }
        _ => {
            warn("the broker was killed, so the harness is ended");
            ControlEvent::End
        }
    }
}

/// `None` if the harness wrote nothing. It has ended, so nothing can make the file a link after the check.
fn read_last_message(file: &Path) -> std::io::Result<Option<Vec<u8>>> {
    if file.is_symlink() {
        return Err(std::io::Error::other("it is a symlink"));
    }
    match read_regular(file, MAX_OUTPUT) {
        Err(error) if is_absent(&error) => Ok(None),
        content => content.map(Some),
    }
}

/// Copies what the harness wrote to where its user asked, through no link that a command could have made.
fn copy_last_message(run: &RunContext, file: &Path, wanted: &Path) -> Result<(), Error> {
    let Some(content) =
        read_last_message(file).map_err(failed("read the harness's last message"))?
    else {
        return Ok(());
    };
    let at = resolve(wanted);
    let is_planted = |link: &PathBuf| link.parent().is_some_and(|dir| run.policy.is_tainted(dir));
    let written = if at.links.iter().any(is_planted) {
        Err(std::io::Error::other("a symlink is on the way"))
    } else if wanted == Path::new("/dev/stdout") {
        print_message(run, &content)
    } else {
        create_plain(&at.path).and_then(|mut file| file.write_all(&content))
    };
    written.map_err(failed_on("write", wanted))
}

/// The model wrote `content`, so on a terminal it is filtered as a command's output is.
fn print_message(run: &RunContext, content: &[u8]) -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    if !stdout.is_terminal() {
        return stdout.write_all(content);
    }
    let mut escapes = ringfence_sandbox::EscapeFilter::new(&run.policy);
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
        assert_eq!(read_last_message(&plain).unwrap().unwrap(), b"done");
        assert_eq!(read_last_message(&absent).unwrap(), None);
        for (file, why) in [
            (&*link, "symlink"),
            (&*large, "larger"),
            (dir.path(), "not a regular file"),
        ] {
            assert!(
                read_last_message(file)
                    .unwrap_err()
                    .to_string()
                    .contains(why),
                "{why}"
            );
        }
    }
}
