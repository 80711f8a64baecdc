//! The files of `/etc` that must say something else inside the namespaces for the network to work.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, read_regular, resolve};
use ringfence_policy::network::{Filter, Host};
use ringfence_policy::{Access, Kind, Policy};

const MAX_BYTES: u64 = 1 << 20;
const MAX_SSH_FILES: usize = 32;

/// Each file's real path, and the text to show in its place.
pub fn of(policy: &Policy) -> Vec<(PathBuf, Vec<u8>)> {
    let visible = |path: &Path| {
        let at = resolve(path);
        let rule = policy.rules.verdict(&at.path);
        let is_hosts = !matches!(rule.kind, Kind::Private | Kind::Kernel | Kind::Device);
        if at.found == Found::File && rule.access != Access::Deny && is_hosts {
            Some(at.path)
        } else {
            None
        }
    };
    let mut texts = Vec::new();
    if let Some(filter) = &policy.filter {
        // If the file is absent or hidden, resolvers ask the same address by default.
        if let Some(path) = visible("/etc/resolv.conf".as_ref()) {
            texts.push((path, b"nameserver 127.0.0.1\nsearch .\n".into()));
        }
        if let Some(path) = visible("/etc/hosts".as_ref()) {
            let text = hosts(&path, filter);
            texts.push((path, text));
        }
    }
    if policy.network.value && !rustix::process::geteuid().is_root() {
        texts.extend(ssh_includes(visible));
    }
    texts
}

/// Only names for the command's own loopback stay. Any other must reach the proxy as a name.
fn hosts(path: &Path, filter: &Filter) -> Vec<u8> {
    let own_name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let text = format!(
        "127.0.0.1 localhost\n::1 localhost\n{}\n127.0.0.1 {own_name}",
        String::from_utf8_lossy(&read_regular(path, MAX_BYTES).unwrap_or_default())
    );
    let stays = |name: &&str| {
        Host::parse(name).is_ok_and(|host| {
            host.is_localhost() || filter.local.is_none() || filter.admit_name(&host).is_err()
        })
    };
    let mut seen = std::collections::HashSet::new();
    let lines = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok().filter(IpAddr::is_loopback)?;
        let names: Vec<_> = words
            .filter(stays)
            .filter(|&name| seen.insert((address.is_ipv4(), name)))
            .collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("{address} {}\n", names.join(" ")))
    });
    lines.collect::<String>().into()
}

/// In a user namespace root's files belong to nobody, and ssh refuses to include such a file. It takes a copy.
fn ssh_includes(visible: impl Fn(&Path) -> Option<PathBuf>) -> Vec<(PathBuf, Vec<u8>)> {
    let mut pending = vec![PathBuf::from("/etc/ssh/ssh_config")];
    let mut copies: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    while copies.len() < MAX_SSH_FILES
        && let Some(path) = pending.pop()
    {
        let Some(path) = visible(&path) else {
            continue;
        };
        if copies.iter().any(|(copied, _)| *copied == path) {
            continue;
        }
        // A file that ssh would refuse outside stays as it is.
        let is_sound = path
            .metadata()
            .is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0);
        let Ok(text) = read_regular(&path, MAX_BYTES) else {
            continue;
        };
        if !is_sound {
            continue;
        }
        for line in String::from_utf8_lossy(&text).lines() {
            let mut words = line.split_whitespace();
            if words
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("include"))
            {
                pending
                    .extend(words.flat_map(|pattern| expand(&Path::new("/etc/ssh").join(pattern))));
            }
        }
        copies.push((path, text));
    }
    // ssh does not check the first file.
    copies.into_iter().skip(1).collect()
}

/// The files that an `Include` pattern names. Only one `*`, in the last component, is understood.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let parts = pattern
        .file_name()
        .and_then(|name| name.to_str()?.split_once('*'))
        .zip(pattern.parent());
    let Some(((start, end), dir)) = parts else {
        return vec![pattern.into()];
    };
    let matches = |name: &str| name.starts_with(start) && name.ends_with(end);
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(matches))
        .map(|entry| entry.path())
        .collect()
}
