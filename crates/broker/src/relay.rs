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

pub const SUBCOMMAND: &str = "__relay";
/// The broker's socket, in the run's directory.
pub const SOCKET: &str = "broker";
/// The script that starts a relay, in the run's directory.
pub const SCRIPT: &str = "relay";

/// The first frame on each connection.
#[derive(Serialize, Deserialize)]
pub(crate) enum RelayRequest {
    /// The broker's tools, over MCP.
    Tools {
        files_only: bool,
    },
    Executor,
    /// The user's MCP server with this index.
    Server(usize),
    Hook,
    Shell(ShellRequest),
    Git {
        arguments: Vec<String>,
        cwd: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ShellRequest {
    pub script: String,
    /// Whether it is a command of the model's, and not one of the user's hooks.
    pub is_tool: bool,
    pub cwd: String,
    pub variables: BTreeMap<String, String>,
}

/// What a harness has handed to its shell prefix.
pub struct ShellScript {
    /// What is screened and run.
    pub text: String,
    /// Set for a command of the model's: the file in which the harness expects the command's last directory.
    pub cwd_file: Option<PathBuf>,
    /// The names of the harness's variables that the script gets.
    pub passed_variables: &'static [&'static str],
}

/// Takes a harness's name and its script. `None` if that harness has no shell prefix.
pub type ScriptReader = fn(&str, &str) -> Option<ShellScript>;

/// Calls `open` with a short path to the broker's socket in `dir`. A socket's path is limited to 107 bytes, and
/// the state directory's is not.
pub fn with_socket_path<T>(
    dir: &Path,
    open: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    ringfence_sys::fs::with_short_path(dir, SOCKET, open)
}

/// The arguments are the run's directory, what the relay stands in for, and the arguments of that.
pub fn main(arguments: &[OsString], read_script: ScriptReader) -> io::Result<u8> {
    let (dir, words) = arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let words: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
    let words = words.ok_or_else(|| io::Error::other("an argument is not UTF-8"))?;
    let dir = Path::new(dir);
    let ["shell", harness, script] = words[..] else {
        return relay(dir, &words);
    };
    // The harness puts the prefix before the relays that it starts as MCP servers, too.
    let own_script = without_quotes(&dir.join(SCRIPT).to_string_lossy());
    if let Some(rest) = without_quotes(script).strip_prefix(&own_script) {
        return relay(dir, &rest.split_whitespace().collect::<Vec<_>>());
    }
    relay_script(
        dir,
        read_script(harness, script).ok_or(io::ErrorKind::InvalidInput)?,
    )
}

fn without_quotes(text: &str) -> String {
    text.replace(['\'', '"', '\\'], "")
}

fn current_dir() -> io::Result<String> {
    Ok(std::env::current_dir()?.to_string_lossy().into_owned())
}

fn relay(dir: &Path, words: &[&str]) -> io::Result<u8> {
    let request = match *words {
        ["tools"] => RelayRequest::Tools { files_only: false },
        ["files"] => RelayRequest::Tools { files_only: true },
        ["executor"] => RelayRequest::Executor,
        ["hook"] => RelayRequest::Hook,
        ["server", index] => RelayRequest::Server(index.parse().map_err(io::Error::other)?),
        ["git", ref arguments @ ..] => {
            let request = RelayRequest::Git {
                arguments: arguments.iter().map(|&word| word.to_owned()).collect(),
                cwd: current_dir()?,
            };
            return relay_command(connect(dir, &request)?, None);
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let broker = connect(dir, &request)?;
    let input = broker.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = each_chunk(io::stdin(), |chunk| (&input).write_all(chunk));
        input.shutdown(Shutdown::Write)
    })?;
    each_chunk(&broker, print)?;
    Ok(0)
}

fn relay_script(dir: &Path, script: ShellScript) -> io::Result<u8> {
    let mut variables = BTreeMap::new();
    for &name in script.passed_variables {
        if let Ok(value) = std::env::var(name) {
            variables.insert(name.to_owned(), value);
        }
    }
    let request = RelayRequest::Shell(ShellRequest {
        script: script.text,
        is_tool: script.cwd_file.is_some(),
        cwd: current_dir()?,
        variables,
    });
    relay_command(connect(dir, &request)?, script.cwd_file.as_deref())
}

fn connect(dir: &Path, request: &RelayRequest) -> io::Result<UnixStream> {
    let mut broker = with_socket_path(dir, UnixStream::connect)?;
    broker.write_all(&frames::frame(frames::TASK, &serde_json::to_vec(request)?))?;
    Ok(broker)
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

/// With a `cwd_file`, the command takes no input, and what comes as standard error is the directory in which it ended.
fn relay_command(broker: UnixStream, cwd_file: Option<&Path>) -> io::Result<u8> {
    if cwd_file.is_none() {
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
