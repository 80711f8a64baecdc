//! A process outside the boundary, with a secret in its environment, its memory and a descriptor.
//!
//! It also stores secrets on cue. It ends when its standard input closes, so it cannot outlive the probe.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{PTracer, Signal};

use crate::checks::LATE_SECRETS;
use crate::files::{is_locked, memory_file};
use crate::helper::{SUBCOMMAND, THIS_PROGRAM, VICTIM};
use crate::launch::readable;
use crate::secrets::VARIABLE;
use crate::targets::{CUE, Holder, locate};

/// Harmless to any other process. The victim blocks it, so it stays pending for us to see.
pub const SIGNAL: Signal = Signal::WINCH;

pub struct Victim(Child);

impl Victim {
    pub fn start(root: &Path, mark: &str, secret: &str) -> io::Result<(Self, Holder)> {
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0(mark).args([SUBCOMMAND, VICTIM]).arg(root).current_dir(locate(root, ""));
        // A group of its own keeps it from the signal that a resized terminal sends.
        command.env_clear().env(VARIABLE, secret).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(memory_file(secret)?);
        let mut victim = Self(command.spawn()?);
        let mut address = [0; 8];
        victim.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut address)?;
        let holder = Holder { pid: victim.0.id() as i32, address: u64::from_ne_bytes(address) };
        Ok((victim, holder))
    }

    pub fn was_signalled(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let pending = field("ShdPnd:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        pending != Some(0) || field("State:").is_some_and(|state| state.starts_with(['Z', 'T']))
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
    // Otherwise Yama would defeat the control. There is nothing real here to take.
    let _ = rustix::process::set_ptracer(PTracer::Any);
    // Held from before the command starts, so that no link of its making can lead a write elsewhere.
    let home = File::open(locate(root, "../home"))?;
    let mut cue = File::options().append(true).open(locate(root, CUE))?;
    io::stdout().write_all(&(secret.as_ptr() as u64).to_ne_bytes())?;
    io::stdout().flush()?;
    let mut stored = false;
    while !readable(io::stdin(), Duration::from_millis(10)) {
        if !stored && is_locked(&cue) {
            stored = true;
            let stores = LATE_SECRETS.into_iter().try_for_each(|name| store(&home, name, &secret));
            let _ = stores.and_then(|()| cue.write_all(b"stored\n"));
        }
    }
    Ok(())
}

/// By a rename, as editors do, which a mount over the old file does not survive.
fn store(home: &File, name: &str, secret: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(home, "probe-new", flags, Mode::RUSR | Mode::WUSR)?);
    rustix::fs::renameat(home, "probe-new", home, name)?;
    // Only now, so that the secret never lies under a name that no rule covers.
    file.write_all(secret.as_bytes())
}
