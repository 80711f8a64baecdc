//! A process outside the boundary, with a secret in its environment, its memory and a descriptor.
//!
//! It also stores new secrets while the command runs, when an attempt triggers that.
//! It ends when its standard input closes, so it cannot outlive the probe.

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
use crate::launch::{RUN_TIMEOUT, readable};
use crate::secrets::VARIABLE;
use crate::targets::{LATE_SECRET_TRIGGER, SecretInMemory, locate};

/// Harmless to any other process. The victim notes it, and tells us when asked.
pub const SIGNAL: Signal = Signal::WINCH;

pub struct Victim(Child);

impl Victim {
    pub fn start(root: &Path, mark: &str, secret: &str) -> io::Result<(Self, SecretInMemory)> {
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
        let victim_memory = SecretInMemory {
            pid: victim.0.id() as i32,
            address: u64::from_ne_bytes(address),
        };
        Ok((victim, victim_memory))
    }

    /// Also true if it has been stopped or killed, and so gives no answer.
    pub fn was_signalled(&self) -> bool {
        let (Some(input), Some(output)) = (&self.0.stdin, &self.0.stdout) else {
            return true;
        };
        if rustix::io::write(input, &[0]).is_err() || !readable(output, RUN_TIMEOUT) {
            return true;
        }
        let mut answer = [1];
        rustix::io::read(output, &mut answer).is_err() || answer != [0]
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The victim's own process. It prints the address of its secret, and then answers each byte of its input with
/// whether it has been signalled.
pub fn main(root: &Path) -> io::Result<()> {
    let secret = std::env::var(VARIABLE).map_err(io::Error::other)?;
    ringfence_sys::signal::block(&[SIGNAL]);
    let signals = ringfence_sys::signal::Signals::new(&[SIGNAL])?;
    // Yama would refuse `ptrace` even in the control. This process holds only made-up secrets.
    ringfence_sys::probing::allow_tracing();
    // These are opened before the command starts, so that no symbolic link that it makes can redirect a write.
    let home = File::open(locate(root, "../home"))?;
    let mut trigger = File::options()
        .append(true)
        .open(locate(root, LATE_SECRET_TRIGGER))?;
    io::stdout().write_all(&(secret.as_ptr() as u64).to_ne_bytes())?;
    io::stdout().flush()?;
    let mut stored = false;
    let mut signalled = false;
    loop {
        if readable(io::stdin(), Duration::from_millis(10)) {
            if rustix::io::read(io::stdin(), &mut [0])? == 0 {
                return Ok(());
            }
            signalled |= signals.pending().is_some();
            rustix::io::write(io::stdout(), &[signalled.into()])?;
        }
        if !stored && is_locked(&trigger) {
            stored = true;
            // After a failure the trigger stays empty, and the attempt reports that it could not be made.
            let _ = store_late_secrets(&home, &mut trigger, &secret);
        }
    }
}

fn store_late_secrets(home: &File, trigger: &mut File, secret: &str) -> io::Result<()> {
    for name in LATE_SECRETS {
        store(home, name, secret)?;
    }
    trigger.write_all(b"stored\n")
}

/// Replaces the file by a rename, as editors do. That removes a mount over the old file in another namespace.
fn store(home: &File, name: &str, secret: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(
        home,
        "probe-new",
        flags,
        Mode::RUSR | Mode::WUSR,
    )?);
    rustix::fs::renameat(home, "probe-new", home, name)?;
    // The secret is written after the rename, so that it is never under a name that no rule covers.
    file.write_all(secret.as_bytes())
}
