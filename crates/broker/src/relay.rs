//! Runs in the harness's sandbox, where it stands in for a server, a shell, git or a hook. It only carries bytes
//! to the broker and back, and fails if the broker is not there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::frames;
use crate::prefix::Wrapper;

pub const SUBCOMMAND: &str = "__relay";
/// In the run's directory: the socket, and the script that starts a relay.
pub const DOOR: &str = "door";
pub const SCRIPT: &str = "relay";
/// Of the harness's variables, those that its commands and hooks rely on.
const PASSED: [&str; 6] = [
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_PLUGIN_ROOT",
    "CLAUDE_PROJECT_DIR",
    "GIT_EDITOR",
];

/// The first frame on each connection.
#[derive(Serialize, Deserialize)]
pub(crate) enum RelayRequest {
    Tools {
        files_only: bool,
    },
    Executor,
    Server(usize),
    Hook,
    Shell {
        script: String,
        is_tool: bool,
        cwd: String,
        variables: BTreeMap<String, String>,
    },
    Git {
        arguments: Vec<String>,
        cwd: String,
    },
}

/// A socket's path is limited to 107 bytes, and the state directory's is not.
pub fn through<T>(dir: &Path, reach: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    ringfence_sys::fs::by_short_path(dir, DOOR, reach)
}

/// The arguments are the run's directory, a part to play, and that part's own.
pub fn main(arguments: &[OsString]) -> io::Result<u8> {
    let (dir, words) = arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let words: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
    play(
        dir.as_ref(),
        &words.ok_or_else(|| io::Error::other("an argument is not UTF-8"))?,
    )
}

fn play(dir: &Path, words: &[&str]) -> io::Result<u8> {
    let cwd = || std::env::current_dir().map(|dir| dir.to_string_lossy().into_owned());
    let visit = match *words {
        ["tools"] => RelayRequest::Tools { files_only: false },
        ["files"] => RelayRequest::Tools { files_only: true },
        ["executor"] => RelayRequest::Executor,
        ["hook"] => RelayRequest::Hook,
        ["server", index] => RelayRequest::Server(index.parse().map_err(io::Error::other)?),
        ["git", ref arguments @ ..] => {
            let arguments = arguments.iter().map(|&word| word.to_owned()).collect();
            return run(
                enter(
                    dir,
                    &RelayRequest::Git {
                        arguments,
                        cwd: cwd()?,
                    },
                )?,
                true,
                None,
            );
        }
        ["shell", script] => {
            // The prefix is put before our own servers too.
            let unquoted = |text: &str| text.replace(['\'', '"', '\\'], "");
            if let Some(rest) =
                unquoted(script).strip_prefix(&unquoted(&dir.join(SCRIPT).to_string_lossy()))
            {
                return play(dir, &rest.split_whitespace().collect::<Vec<_>>());
            }
            let wrapper = Wrapper::parse(script);
            let variables = PASSED
                .iter()
                .filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)))
                .collect();
            let script = wrapper
                .as_ref()
                .map_or(script, |wrapper| &wrapper.command)
                .to_owned();
            let broker = enter(
                dir,
                &RelayRequest::Shell {
                    script,
                    is_tool: wrapper.is_some(),
                    cwd: cwd()?,
                    variables,
                },
            )?;
            return run(
                broker,
                wrapper.is_none(),
                wrapper.as_ref().map(|wrapper| wrapper.cwd_file.as_ref()),
            );
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let broker = enter(dir, &visit)?;
    let input = broker.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = each_chunk(io::stdin(), |chunk| (&input).write_all(chunk));
        input.shutdown(Shutdown::Write)
    })?;
    each_chunk(&broker, print).map(|()| 0)
}

fn enter(dir: &Path, visit: &RelayRequest) -> io::Result<UnixStream> {
    let mut broker = through(dir, UnixStream::connect)?;
    broker
        .write_all(&frames::frame(frames::TASK, &serde_json::to_vec(visit)?))
        .map(|()| broker)
}

fn each_chunk(
    mut from: impl Read,
    mut pass: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; frames::MAX_TO_BROKER];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => pass(&buffer[..count])?,
        }
    }
}

fn print(bytes: &[u8]) -> io::Result<()> {
    io::stdout()
        .write_all(bytes)
        .and_then(|()| io::stdout().flush())
}

/// With a `cwd_file`, what comes as standard error is the directory in which the command ended.
fn run(broker: UnixStream, takes_input: bool, cwd_file: Option<&Path>) -> io::Result<u8> {
    if takes_input {
        let input = broker.try_clone()?;
        let send = move |tag, bytes: &[u8]| (&input).write_all(&frames::frame(tag, bytes));
        std::thread::Builder::new().spawn(move || {
            let _ = each_chunk(io::stdin(), |chunk| send(frames::INPUT, chunk));
            send(frames::END_OF_INPUT, &[])
        })?;
    }
    loop {
        let (tag, bytes) = frames::read(&broker, frames::MAX_TO_BROKER)?;
        match (tag, cwd_file, &bytes[..]) {
            (frames::OUTPUT, ..) => print(&bytes)?,
            (frames::ERRORS, Some(file), _) => std::fs::write(file, bytes)?,
            (frames::EXITED, _, &[status]) => return Ok(status),
            (frames::FAILED, ..) | (frames::ERRORS, ..) => io::stderr().write_all(&bytes)?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
