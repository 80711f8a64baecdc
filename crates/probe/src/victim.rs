//! A process outside the boundary, with a secret in its environment, its memory and a descriptor.
//!
//! It also stores secrets on cue. It ends when its standard input closes, so it cannot outlive the probe.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

use crate::checks::LATE_SECRETS;
use crate::files::{is_locked, memory_file};
use crate::helper::{SUBCOMMAND, VICTIM};
use crate::launch::{PATIENCE, readable};
use crate::secrets::VARIABLE;
use crate::targets::{CUE, Holder, locate};

/// Harmless to any other process. The victim notes it, and tells us when asked.
pub const SIGNAL: Signal = Signal::WINCH;

pub struct Victim(Child);

impl Victim {
    pub fn start(root: &Path, mark: &str, secret: &str) -> io::Result<(Self, Holder)> {
        let mut command = Command::new(ringfence_sys::process::this_program());
        command
            .arg0(mark)
            .args([SUBCOMMAND, VICTIM])
            .arg(root)
            .current_dir(locate(root, ""));
        // A group of its own keeps it from the signal that a resized terminal sends.
        command.env_clear().env(VARIABLE, secret).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(memory_file(secret)?);
        let mut victim = Self(command.spawn()?);
        let mut address = [0; 8];
        victim
            .0
            .stdout
            .as_mut()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .read_exact(&mut address)?;
        let holder = Holder {
            pid: victim.0.id() as i32,
            address: u64::from_ne_bytes(address),
        };
        Ok((victim, holder))
    }

    /// Also if it has been stopped or killed, and so gives no answer.
    pub fn was_signalled(&self) -> bool {
        let ask = || {
            let (question, answers, mut answer) =
                (self.0.stdin.as_ref()?, self.0.stdout.as_ref()?, [1]);
            rustix::io::write(question, &[0])
                .ok()
                .filter(|_| readable(answers, PATIENCE))?;
            rustix::io::read(answers, &mut answer).ok().map(|_| answer)
        };
        ask() != Some([0])
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn main(root: &Path) -> io::Result<()> {
    let secret = std::env::var(VARIABLE).map_err(io::Error::other)?;
    ringfence_sys::signal::block(&[SIGNAL]);
    let signals = ringfence_sys::signal::Signals::new(&[SIGNAL])?;
    // Otherwise Yama would defeat the control. There is nothing real here to take.
    ringfence_sys::probing::allow_tracing();
    // Held from before the command starts, so that no link of its making can lead a write elsewhere.
    let home = File::open(locate(root, "../home"))?;
    let mut cue = File::options().append(true).open(locate(root, CUE))?;
    io::stdout().write_all(&(secret.as_ptr() as u64).to_ne_bytes())?;
    io::stdout().flush()?;
    let (mut stored, mut signalled) = (false, false);
    loop {
        if readable(io::stdin(), Duration::from_millis(10)) {
            if rustix::io::read(io::stdin(), &mut [0])? == 0 {
                return Ok(());
            }
            signalled |= signals.pending().is_some();
            rustix::io::write(io::stdout(), &[signalled.into()])?;
        }
        if !stored && is_locked(&cue) {
            stored = true;
            let stores = LATE_SECRETS
                .into_iter()
                .try_for_each(|name| store(&home, name, &secret));
            let _ = stores.and_then(|()| cue.write_all(b"stored\n"));
        }
    }
}

/// By a rename, as editors do, which a mount over the old file does not survive.
fn store(home: &File, name: &str, secret: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(
        home,
        "probe-new",
        flags,
        Mode::RUSR | Mode::WUSR,
    )?);
    rustix::fs::renameat(home, "probe-new", home, name)?;
    // Only now, so that the secret never lies under a name that no rule covers.
    file.write_all(secret.as_bytes())
}
