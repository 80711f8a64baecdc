//! The forked process of an unattended turn that talks to the harness and hosts the broker.
//!
//! It is apart from the harness's launcher, since a launcher must have no threads and the broker needs them.

use std::io::{self, BufReader, PipeReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use ringfence_base::{failed, lock};
use ringfence_broker::Broker;
use ringfence_probe::harness::{Account, ReadBack};
use ringfence_sandbox::Parent;
use ringfence_sys::process::exit;

use crate::agents::adapter;
use crate::dialogue::{Dialogue, Input, brief};
use crate::launch::LaunchRequest;
use crate::prepared::BrokerMessage;
use crate::turn::Turn;

/// How much of the end of the harness's standard error is kept.
const MAX_STDERR: usize = 600;
/// How long a harness that has failed gets to say why.
const STDERR_TIME: Duration = Duration::from_millis(50);

/// Our ends of the harness's standard streams.
pub struct HarnessPipes {
    pub input: UnixStream,
    pub output: PipeReader,
    pub errors: PipeReader,
}

pub struct Driver<'a> {
    pub request: &'a LaunchRequest<'a>,
    pub turn: &'a Turn,
    /// Whether to keep all that the harness sends, for the probe.
    pub reads_back: bool,
    pub broker: Option<Broker>,
    pub session_settings: &'a serde_json::Value,
    pub parent: &'a Parent<Account>,
}

impl Driver<'_> {
    /// Sends the turn's account to the parent, and exits once the parent has closed the channel. That may come
    /// at any moment, so it is a second thread that waits for it.
    pub fn run(&self, pipes: HarnessPipes) -> ! {
        if let Some(broker) = &self.broker {
            broker.approvals().begin_turn(&self.turn.prompt);
        }
        let HarnessPipes {
            input,
            output,
            errors,
        } = pipes;
        let input = Input(input);
        let stderr = Mutex::new(Vec::new());
        let sandbox_is_open = OnceLock::new();
        thread::scope(|scope| {
            let control =
                thread::Builder::new().spawn_scoped(scope, || self.obey_parent(&sandbox_is_open));
            let reader =
                thread::Builder::new().spawn_scoped(scope, || keep_last_bytes(errors, &stderr));
            if let Some(error) = control.err().or(reader.err()) {
                self.parent
                    .send_result(&Err(failed("start a thread")(error)));
                exit(0);
            }
            let redactor = &self.request.run.audit.redactor;
            let mut dialogue = Dialogue {
                prompt: &self.turn.prompt,
                session_settings: self.session_settings,
                broker: self.broker.as_ref(),
                input: &input,
                output: BufReader::new(output),
                progress: &|line| (self.turn.progress)(&redactor.text(line)),
                has_used_tools: false,
                read_back: if self.reads_back {
                    Some(ReadBack::default())
                } else {
                    None
                },
            };
            let answer = adapter(self.request.resolved.harness)
                .converse(self.request, &mut dialogue)
                .map_err(|why| brief(&redactor.text(&with_stderr(why, &stderr)), 2 * MAX_STDERR));
            input.close();
            // An answer for which no command could have run is worth nothing.
            sandbox_is_open.wait();
            let account = Account {
                answer,
                has_used_tools: dialogue.has_used_tools,
                read_back: dialogue.read_back,
            };
            self.parent.send_result(&Ok(account));
            // A harness that cannot write would not get to its end.
            let _ = io::copy(&mut dialogue.output, &mut io::sink());
        });
        exit(0)
    }

    /// Starts the commands' sandbox when the parent says that the workspace is ready, and ends this process when
    /// the parent closes the channel.
    fn obey_parent(&self, sandbox_is_open: &OnceLock<()>) {
        if let Ok(Some((BrokerMessage::Ready, _))) = self.parent.receive() {
            match self.broker.as_ref().map(Broker::open) {
                None | Some(Ok(())) => _ = sandbox_is_open.set(()),
                Some(Err(error)) => self.parent.send_result(&Err(error)),
            }
            let _ = self.parent.receive::<()>();
        }
        if let Some(broker) = &self.broker {
            broker.end();
        }
        exit(0)
    }
}

fn keep_last_bytes(mut pipe: PipeReader, kept: &Mutex<Vec<u8>>) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = pipe.read(&mut buffer) {
        let kept = &mut *lock(kept);
        kept.extend(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(MAX_STDERR));
    }
}

/// Adds the end of the harness's standard error to the reason why its turn failed.
fn with_stderr(why: String, stderr: &Mutex<Vec<u8>>) -> String {
    thread::sleep(STDERR_TIME);
    match String::from_utf8_lossy(&lock(stderr)).trim() {
        "" => why,
        said => format!("{why}; it said: {said}"),
    }
}
