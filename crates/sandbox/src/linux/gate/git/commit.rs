//! Puts vetted content in place. It always goes into a fresh file, since whoever wrote the old one
//! may still have it open, or know it by another name.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ringfence_base::paths::{self, read_limited, resolve};
use ringfence_policy::git::{self, MAX_FILE_BYTES};
use ringfence_policy::{Access, Kind};
use ringfence_sys::seccomp::Giving;
use rustix::fs::{AtFlags, Dir, FileType, MemfdFlags, Mode, OFlags, RenameFlags, SealFlags};
use rustix::io::Errno;

use super::links::{Holder, Link, is_direct};
use super::site::is_git_dir;
use super::{Guard, LEGACY_REMOTE, REPLACE_WHOLE, RUNS_ON_HOST, Role, Vetted, folded, role_within};
use crate::linux::gate::decide::{Act, Permit};
use crate::linux::gate::resolve::{DIRECTORY, Found, Inode, Target, open_plain};
use crate::linux::gate::{Gate, Reply, Request, Result, Stop, lock};

/// A vetted file that is opened for writing is really a memory file with one of these numbers. The
/// filter sends the `close` of just these to the gate, which is when it judges the content.
pub const STAGING_DESCRIPTORS: Range<i32> = 1008..1016;
const MAX_STAGED: usize = 64;
const WRITE_FIRST: &str = "it must be written before it is closed; move a finished file into place";
const CONFLICTS_DROPPED: &str = "git on the host would copy the files that it lists, so it stays empty and rerere records nothing";
const READING: OFlags = OFlags::RDONLY
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

struct Staged {
    content: File,
    inode: Inode,
    target: Target,
}

#[derive(Default)]
pub struct Ledger {
    staged: Mutex<Vec<Staged>>,
}

fn io_errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::FBIG)
}

/// Empty if there is no such file.
pub fn read(dir: impl AsFd, name: impl rustix::path::Arg) -> Result<Vec<u8>, Errno> {
    match open_plain(dir, name, READING, 0) {
        Err(Errno::NOENT) => Ok(Vec::new()),
        file => read_limited(File::from(file?), MAX_FILE_BYTES).map_err(io_errno),
    }
}

impl Guard {
    /// A directory that is gone may pass its inode on.
    pub fn forget(&self, removed: Found) {
        if removed.kind.is_dir() {
            self.records.forget(removed.inode);
        }
    }
}

impl Gate {
    /// A staged file that was never closed has not been written.
    pub fn report_unfinished(&self) {
        for Staged { target, .. } in lock(&self.git.ledger.staged).drain(..) {
            self.denials.record_git(
                Act::Write,
                &target.path,
                "it was never closed, so its content could not be judged",
            );
        }
    }
}

impl Request<'_> {
    pub(in crate::linux::gate) fn stage(
        &self,
        target: Target,
        flags: OFlags,
        mode: u32,
    ) -> Result<Reply> {
        if flags.contains(OFlags::APPEND) {
            return Err(self.refuse_git(Act::Write, &target.path, REPLACE_WHOLE));
        }
        let mut content = File::from(rustix::fs::memfd_create(
            c"staged",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        if !flags.contains(OFlags::TRUNC) {
            content
                .write_all(&read(&target.fd, target.entry())?)
                .and_then(|()| content.rewind())
                .map_err(io_errno)?;
        }

        rustix::fs::fchmod(
            &content,
            Mode::from_raw_mode(
                target
                    .found
                    .map_or(mode & !self.umask()?, |found| found.mode),
            ),
        )?;

        let number = { STAGING_DESCRIPTORS }
            .find(|&number| self.descriptor(number).err() == Some(Errno::BADF));
        let mut staged = lock(&self.gate.git.ledger.staged);
        if number.is_none() || staged.len() == MAX_STAGED {
            return Err(self.refuse_git(
                Act::Write,
                &target.path,
                "too many of git's files are open for writing",
            ));
        }
        let giving = Giving {
            close_on_exec: flags.contains(OFlags::CLOEXEC),
            number,
            as_answer: false,
        };
        let number = self
            .gate
            .listener
            .give(self.call.id, content.as_fd(), giving)
            .map_err(|errno| match errno {
                Errno::BADF => self.refuse_git(
                    Act::Write,
                    &target.path,
                    "judging it needs `ulimit -n 1024` or more",
                ),
                other => other.into(),
            })?;
        staged.push(Staged {
            inode: Found::of(&content)?.inode,
            content,
            target,
        });
        Ok(Reply::Value(number.into()))
    }

    /// If the content is refused, `close` fails and the descriptor stays open, sealed.
    pub(in crate::linux::gate) fn close(&self, fd: i32) -> Result<Reply> {
        let closing = self
            .descriptor(fd)
            .and_then(Found::of)
            .map(|found| found.inode);
        let mut staged = lock(&self.gate.git.ledger.staged);
        let Some(at) = staged.iter().position(|staged| Ok(staged.inode) == closing) else {
            return Ok(Reply::Continue);
        };
        let Staged {
            content, target, ..
        } = staged.swap_remove(at);
        drop(staged);
        // A shell closes the descriptor before it writes through a copy. That write must fail, not vanish.
        let _ = rustix::fs::fcntl_add_seals(
            &content,
            SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
        );
        let is_redirection = self
            .descriptor(1)
            .and_then(Found::of)
            .map(|found| found.inode)
            == closing;
        let mode = Found::of(&content)?.mode;
        let content = (&content)
            .rewind()
            .and_then(|()| read_limited(&content, MAX_FILE_BYTES))
            .map_err(io_errno)?;
        self.on_tree(|| {
            // The directory may have been moved, or the file made, since it was opened.
            let target = self.entry_in(&target.fd, &target.entry())?;
            match self.decide(Act::Create(FileType::RegularFile), &target)? {
                Permit::Vet(Vetted::Instructions(_))
                    if content.is_empty() && target.found.is_some() =>
                {
                    Err(self.refuse_git(Act::Write, &target.path, WRITE_FIRST))
                }
                Permit::Vet(Vetted::Pointer | Vetted::Attributes | Vetted::Alternates)
                    if content.is_empty() && is_redirection =>
                {
                    Err(self.refuse_git(Act::Write, &target.path, WRITE_FIRST))
                }
                Permit::Vet(vetted) => self.commit(&target, vetted, &content, mode),
                _ => Err(Errno::STALE.into()),
            }
        })?;
        Ok(Reply::Continue)
    }

    fn entry_in(&self, dir: &OwnedFd, name: &OsStr) -> Result<Target> {
        let dir = self.object(rustix::io::fcntl_dupfd_cloexec(dir, 0)?)?;
        Ok(Target {
            path: dir.path.join(name),
            found: Found::at(&dir.fd, name)?,
            name: Some(name.into()),
            ..dir
        })
    }

    /// Stands in for renaming or linking `from` to `to`.
    pub(in crate::linux::gate) fn commit_copy(
        &self,
        from: &Target,
        to: &Target,
        vetted: Vetted,
    ) -> Result<()> {
        let source = File::from(self.gate.anchors.reopen(from.pin()?, READING)?);
        self.commit(
            to,
            vetted,
            &read_limited(source, MAX_FILE_BYTES).map_err(io_errno)?,
            from.existing()?.mode,
        )
    }

    fn commit(&self, target: &Target, vetted: Vetted, content: &[u8], mode: u32) -> Result<()> {
        let current = target
            .found
            .map(|_| read(&target.fd, target.entry()))
            .transpose()?;
        let content = self.vet(target, vetted, current.as_deref(), content)?;
        if matches!(vetted, Vetted::CommonDir) && self.would_complete(&target.fd, "commondir")? {
            self.adopt(&target.fd, target.path.parent().ok_or(Errno::INVAL)?)?;
        }
        self.replace(target, &content, mode)
    }

    /// Returns the content to store.
    pub(super) fn vet(
        &self,
        target: &Target,
        vetted: Vetted,
        current: Option<&[u8]>,
        content: &[u8],
    ) -> Result<Vec<u8>> {
        let dir = target.path.parent().ok_or(Errno::INVAL)?;
        let refuse = |why: String| self.refuse_git(Act::Write, &target.path, &why);
        let (existing, current) = (current, current.unwrap_or_default());
        let verdict = match vetted {
            Vetted::Config => return self.vet_config(target, existing, content)?.map_err(refuse),
            Vetted::Conflicts => {
                // A refusal would make git give up the merge.
                if !content.is_empty() {
                    self.gate
                        .denials
                        .record_git(Act::Write, &target.path, CONFLICTS_DROPPED);
                }
                return Ok(Vec::new());
            }
            Vetted::Instructions(vet) => vet(content),
            Vetted::Attributes => self.host_config().drivers.vet(current, content),
            Vetted::Alternates => self.vet_alternates(dir, current, content),
            _ if !content.is_empty() && content == current => Ok(()),
            // It leads nowhere. Tools make one to keep git out of their caches.
            Vetted::Pointer if content.is_empty() && current.is_empty() => Ok(()),
            Vetted::Pointer => self.vet_pointer(dir, content),
            Vetted::CommonDir => {
                let common = dir
                    .parent()
                    .filter(|parent| parent.ends_with("worktrees"))
                    .and_then(Path::parent);
                let is_usual = content == b"../..\n"
                    && common.is_some_and(|common| self.is_guarded_git_dir(common));
                if is_usual {
                    Ok(())
                } else {
                    Err("it may only lead from `worktrees/NAME` to the repository above".to_owned())
                }
            }
        };
        verdict.map(|()| content.into()).map_err(refuse)
    }

    /// The host's git would copy objects from there into the repository, and push them.
    fn vet_alternates(
        &self,
        info_dir: &Path,
        current: &[u8],
        content: &[u8],
    ) -> Result<(), String> {
        let current: HashSet<_> = current.split(|&byte| byte == b'\n').collect();
        for line in content.split(|&byte| byte == b'\n') {
            if line.is_empty() || line.starts_with(b"#") || current.contains(line) {
                continue;
            }
            let written = Path::new(OsStr::from_bytes(line));
            let store = resolve(&info_dir.with_file_name("").join(written));
            let is_readable = self.policy().rules.verdict(&store.path).access != Access::Deny;
            if line.starts_with(b"\"")
                || line.contains(&0)
                || store.found != paths::Found::Directory
                || !is_readable
            {
                return Err(
                    "it may only name, without quotes, object stores that the command can read"
                        .to_owned(),
                );
            }
        }
        Ok(())
    }

    fn is_guarded(&self, path: &Path) -> bool {
        let policy = self.policy();
        let rule = policy.rules.verdict(path);
        rule.access == Access::Write && rule.kind != Kind::Private
    }

    pub(super) fn is_guarded_git_dir(&self, path: &Path) -> bool {
        let name = path.file_name().map(folded).unwrap_or_default();
        self.is_guarded(path)
            && open_plain(&self.gate.anchors.root, path, DIRECTORY, 0)
                .and_then(|dir| is_git_dir(dir, &name))
                == Ok(true)
    }

    fn vet_pointer(&self, work_tree: &Path, content: &[u8]) -> Result<(), String> {
        let refusal = "it does not lead to a git directory that the guard has vetted";
        let written = git::pointer_target(content)
            .filter(|written| is_direct(written))
            .ok_or(refusal)?;
        let git_dir = resolve(&work_tree.join(written));
        // git writes the pointer first, and then fills the directory.
        let is_place = |dir: &Path| {
            (dir.ends_with("worktrees") || dir.ends_with("modules"))
                && dir.parent().is_some_and(|dir| self.is_guarded_git_dir(dir))
        };
        let is_vetted = self.is_guarded_git_dir(&git_dir.path)
            || git_dir.path.ancestors().skip(1).any(is_place);
        if !git_dir.links.is_empty() || !is_vetted {
            return Err(refusal.to_owned());
        }
        self.check_no_hooks_await(work_tree, &git_dir.path)?;
        self.remember_link(Link::new(Holder::GitFile, work_tree, written))
    }

    /// `core.worktree` decides where a checkout on the host writes. Only submodules need it.
    pub(super) fn is_work_tree(&self, git_dir: &Path, value: &Path) -> bool {
        let tree = resolve(&git_dir.join(value));
        git_dir.iter().any(|name| name == "modules")
            && is_direct(value)
            && tree.links.is_empty()
            && self.may_be_work_tree(git_dir, &tree.path)
    }

    pub(super) fn may_be_work_tree(&self, git_dir: &Path, tree: &Path) -> bool {
        self.is_guarded(tree)
            && self.policy().rules.anchored_in(tree).is_none()
            && !tree.ancestors().any(|dir| self.is_guarded_git_dir(dir))
            && self.check_no_hooks_await(tree, git_dir).is_ok()
    }

    /// Vets all that `dir` holds, because it is about to become a git directory.
    pub(super) fn adopt(&self, dir: &OwnedFd, path: &Path) -> Result<()> {
        let host = self.host_config();
        let mut pending = vec![PathBuf::new()];
        while let Some(below) = pending.pop() {
            let inner = open_plain(
                dir,
                Path::new(".").join(&below),
                READING | OFlags::DIRECTORY,
                0,
            )?;
            let names: Vec<_> = Dir::read_from(&inner)?
                .map(|entry| Ok(entry?.file_name().to_owned()))
                .collect::<Result<_, Errno>>()?;
            for name in names
                .iter()
                .map(|name| OsStr::from_bytes(name.to_bytes()))
                .filter(|&name| name != "." && name != "..")
            {
                let (relative, Some(found)) = (below.join(name), Found::at(&inner, name)?) else {
                    continue;
                };
                let refuse = |why| {
                    Err::<(), Stop>(self.refuse_git(
                        Act::Create(found.kind),
                        &path.join(&relative),
                        why,
                    ))
                };
                match (role_within(&relative, &host), found.kind) {
                    (_, FileType::Symlink) => {
                        refuse("git on the host would read or write through the link")?
                    }
                    (Some(Role::Hook), _) => refuse(RUNS_ON_HOST)?,
                    (Some(Role::LegacyRemote), _) => refuse(LEGACY_REMOTE)?,
                    (Some(Role::File(vetted)), FileType::RegularFile) => {
                        let (target, content) = (self.entry_in(&inner, name)?, read(&inner, name)?);
                        let content = self.vet(&target, vetted, None, &content)?;
                        self.replace(&target, &content, found.mode)?;
                    }
                    (Some(Role::File(_)), _) => {
                        refuse("git obeys this file, so it must be a plain one")?
                    }
                    (_, FileType::Directory) => pending.push(relative),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn replace(&self, target: &Target, content: &[u8], mode: u32) -> Result<()> {
        let name = format!(
            ".ringfence-{}",
            crate::launcher::random_name().map_err(io_errno)?
        );
        let fresh = self.entry_in(&target.fd, name.as_ref())?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(self.open_to_change(&fresh, flags, 0o600)?);
        let replaced = file
            .write_all(content)
            .map_err(io_errno)
            .and_then(|()| rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777 | 0o400)))
            .and_then(|()| self.move_entry(&fresh, target, RenameFlags::empty()));
        Ok(replaced.inspect_err(|_| _ = self.unlink(&fresh, AtFlags::empty()))?)
    }
}
