//! Fetches a secret from a variable, a file or a command, before the sandbox starts.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ringfence_base::paths::{read_regular, resolve};
use ringfence_base::text::{escaped, without_bom};
use ringfence_policy::network::Secret;
use ringfence_policy::{Access, Policy};
use secrecy::SecretString;

/// A shorter one would be found, and masked, in responses that have nothing to do with it.
const MIN_BYTES: usize = 8;
const MAX_BYTES: usize = 16 << 10;
/// Long enough to unlock a password manager.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// The error never holds any of the value.
pub fn fetch(source: &Secret, policy: &Policy) -> Result<SecretString, String> {
    let bytes = match source {
        Secret::Variable(name) => std::env::var_os(name)
            .ok_or_else(|| format!("the variable `{}` is not set", escaped(name)))?
            .into_encoded_bytes(),
        Secret::File(path) => read_regular(path, MAX_BYTES as u64)
            .map_err(|error| format!("cannot read {}: {error}", escaped(path)))?,
        Secret::Command(words) => {
            run(words, policy).map_err(|why| format!("`{}` {why}", escaped(words.join(" "))))?
        }
    };
    let secret = without_bom(&bytes).trim_ascii();
    if !(MIN_BYTES..=MAX_BYTES).contains(&secret.len()) {
        return Err(format!(
            "it must have from {MIN_BYTES} to {MAX_BYTES} bytes"
        ));
    }
    match str::from_utf8(secret) {
        Ok(text) if text.chars().all(|c| c.is_ascii_graphic() || c == ' ') => Ok(text.into()),
        _ => Err("it is not one line of printable ASCII".to_owned()),
    }
}

/// Whether neither the repository's author nor a sandboxed command can have put something at `path`.
fn is_trusted(path: &Path, policy: &Policy) -> bool {
    // A repository is untrusted even where this policy cannot write to it: under `read-only`, or beside its clone.
    if !path.is_absolute() || policy.is_tainted(path) {
        return false;
    }
    let is_writable = |path: &Path| policy.rules.region(path).access == Access::Write;
    let may_be_planted = |path: &PathBuf| {
        let is_in_writable_workspace =
            path.starts_with(&policy.workspace) && is_writable(&policy.workspace);
        is_in_writable_workspace || (!policy.full_access && is_writable(path))
    };
    let resolved = resolve(path);
    !resolved.links.iter().any(may_be_planted) && !may_be_planted(&resolved.path)
}

/// Runs a credential's command outside the sandbox, and returns its output. The error continues a sentence that
/// starts with the command.
fn run(words: &[String], policy: &Policy) -> Result<Vec<u8>, String> {
    let (name, arguments) = words.split_first().ok_or("is empty")?;
    // The program may start others in turn, so it too gets only the trusted part of `PATH`.
    let dirs: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .filter(|dir| is_trusted(dir, policy))
        .collect();
    let candidates = if name.contains('/') {
        vec![name.into()]
    } else {
        dirs.iter().map(|dir| dir.join(name)).collect()
    };
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let program = candidates
        .into_iter()
        .find(|path| is_trusted(path, policy) && is_program(path));
    let mut command = Command::new(program.ok_or(
        "is not found outside the repository and the places that a sandboxed command can write to",
    )?);
    command
        .args(arguments)
        .env("PATH", std::env::join_paths(dirs).unwrap_or_default())
        .current_dir("/");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot be started: {error}"))?;
    let output = read_output(&mut child);
    let _ = child.kill();
    let _ = child.wait();
    output
}

fn read_output(child: &mut Child) -> Result<Vec<u8>, String> {
    let mut pipe = child.stdout.take().ok_or("has no output")?;
    let mut output = Vec::new();
    let start = Instant::now();
    rustix::io::ioctl_fionbio(&pipe, true).map_err(|errno| errno.to_string())?;
    // The end of the pipe is not waited for: a daemon that the program starts, such as `gpg-agent`, may keep it open.
    while start.elapsed() < COMMAND_TIMEOUT && output.len() <= MAX_BYTES {
        let exit_status = child.try_wait().map_err(|error| error.to_string())?;
        let _ = (&mut pipe)
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut output);
        match exit_status {
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(format!("failed ({status})")),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    Err(format!(
        "printed more than {MAX_BYTES} bytes or took more than {} s",
        COMMAND_TIMEOUT.as_secs()
    ))
}
