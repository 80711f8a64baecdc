//! The first process under the profile. It has no variables, so nothing of the command's reaches `sandbox-exec`,
//! and it learns the command only once init has seen that it is confined.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use ringfence_base::Error;
use ringfence_sys::process;
use ringfence_sys::signal::Mask;

use crate::command::Command;
use crate::outcome::End;

/// Returns only if init has gone.
pub fn enter(init: i32) -> Error {
    let Err(error) = receive_and_execute(init);
    Error::new(format!("cannot start the command: {error}"))
}

fn receive_and_execute(init: i32) -> io::Result<Infallible> {
    let mut init = UnixStream::from(process::inherited(init)?);
    process::close_others_on_exec()?;
    // This byte tells init that `sandbox-exec` has succeeded.
    init.write_all(&[0])?;
    let command: Command = serde_json::from_reader(io::BufReader::new(&init))?;
    if command.is_dry_run() {
        process::exit(0);
    }
    let failure = command.execute(Mask::of(&[]));
    serde_json::to_writer(&init, &failure)?;
    process::exit(125)
}

/// Init's side: whether [`enter`] is running.
pub fn is_running(mut entered: &UnixStream) -> bool {
    entered.read_exact(&mut [0]).is_ok()
}

/// Init's side: returns why the command could not be executed, if it could not.
pub fn send_command(mut entered: &UnixStream, command: &Command) -> io::Result<Option<End>> {
    entered.write_all(&serde_json::to_vec(command)?)?;
    entered.shutdown(Shutdown::Write)?;
    let answer = ringfence_base::paths::read_limited(entered, 4096)?;
    if answer.is_empty() {
        // The socket has closed on `exec`.
        return Ok(None);
    }
    Ok(Some(serde_json::from_slice(&answer)?))
}
