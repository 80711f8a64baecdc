//! Finds the files to mask with a mount at launch, where no gate will check them as they are opened.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::{Found, is_absent, resolve};
use ringfence_policy::{Glob, Kind, Policy, Progress, Rules};

use super::view::Masked;

/// Each match is a mount, and the kernel's default limit on those is 100,000.
const MAX_MATCHES: usize = 10_000;
/// The kernel cannot look up a longer path, so an error on one does not show that it is absent.
const PATH_MAX: usize = 4096;

/// Every existing match of the deny globs, in one walk per directory that globs start from.
pub fn glob_matches(policy: &Policy) -> Result<Vec<Masked>, Error> {
    let all = policy.rules.globs();
    let mut bases: Vec<&Path> = all.iter().map(|glob| glob.base.as_path()).collect();
    bases.sort();
    bases.dedup();
    let mut masks = Vec::new();
    for base in bases {
        let globs: Vec<&Glob> = all
            .iter()
            .filter(|glob| glob.base == base)
            .flat_map(|glob| &glob.alternatives)
            .collect();
        let start: Vec<Progress> = globs.iter().map(|glob| glob.start()).collect();
        let mut pending = vec![(base.to_owned(), start, 1)];
        while let Some((dir, progress, depth)) = pending.pop() {
            let entries = match fs::read_dir(&dir).and_then(Iterator::collect::<Result<Vec<_>, _>>)
            {
                Ok(entries) => entries,
                Err(error) if is_absent(&error) && dir.as_os_str().len() < PATH_MAX => continue,
                // What cannot be inspected may hold a match, and its owner could open it up.
                Err(_) => {
                    let reachable = dir
                        .ancestors()
                        .find(|dir| dir.symlink_metadata().is_ok())
                        .unwrap_or(&dir);
                    masks.push(Masked {
                        path: reachable.into(),
                        pinned: true,
                    });
                    continue;
                }
            };
            for entry in entries {
                let name = entry.file_name();
                let next: Vec<_> = globs
                    .iter()
                    .zip(&progress)
                    .map(|(glob, &at)| glob.step(at, &name))
                    .collect();
                if next.iter().any(|at| at.matched()) {
                    masks.extend(mask_for(entry.path(), &globs));
                } else if next.iter().any(|&at| at != Progress::NONE)
                    && policy.scan_depth.is_none_or(|limit| depth < limit)
                    && entry.file_type().is_ok_and(|kind| kind.is_dir())
                {
                    pending.push((entry.path(), next, depth + 1));
                }
            }
            if masks.len() > MAX_MATCHES {
                return Err(Error::new(format!(
                    "the deny globs match more than {MAX_MATCHES} files"
                ))
                .help("deny their directory instead, or leave out the snapshot"));
            }
        }
    }
    masks.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(masks)
}

fn mask_for(path: PathBuf, globs: &[&Glob]) -> Option<Masked> {
    let name = Path::new(path.file_name()?);
    // A glob that matches the name at any depth still holds if a directory above is renamed.
    let anywhere = |glob: &&Glob| {
        glob.after(name).matched() && glob.after(&Path::new("a/b").join(name)).matched()
    };
    let target = resolve(&path);
    let pinned = !target.links.is_empty() || !globs.iter().any(anywhere);
    if target.found == Found::Absent || target.path.parent().is_none() {
        return None;
    }
    Some(Masked {
        path: target.path,
        pinned,
    })
}

/// The socket files that something in this network namespace is bound to.
pub fn host_sockets(rules: &Rules) -> Vec<Masked> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let mut names: Vec<&[u8]> = table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Some(&line[line.windows(2).position(|pair| pair == b" /")? + 1..]))
        .collect();
    names.sort();
    names.dedup();
    let paths = names
        .into_iter()
        .map(|name| resolve(Path::new(OsStr::from_bytes(name))).path);
    paths
        .filter(|path| {
            path.symlink_metadata()
                .is_ok_and(|metadata| metadata.file_type().is_socket())
        })
        .filter(|path| rules.region(path).kind != Kind::Socket)
        .map(|path| Masked {
            path,
            pinned: false,
        })
        .collect()
}
