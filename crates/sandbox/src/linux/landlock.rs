//! Builds the two Landlock layers. The policy's layer confines init, and with it the gate and the command. The
//! command's layer takes away the right to write, so that each change to a guarded tree has to go through the gate.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use ringfence_base::text::escaped;
use ringfence_policy::Kind;
use rustix::fs::{CWD, FileType, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;

use crate::channel::{Failure, Step};
use crate::linux::plan::{Plan, Right, abi};

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const WRITE_FILE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
/// Handled by the policy's layer, and never granted.
const NEVER: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock});

/// A Landlock ruleset that has not been enforced yet.
pub struct Layer {
    ruleset: RulesetCreated,
    /// The rights that it denies unless a rule grants them.
    handled: BitFlags<AccessFs>,
}

pub struct Layers {
    pub policy: Layer,
    /// `None` without the gate.
    pub command: Option<Layer>,
}

/// Opens a resolved path. A symlink on the way means that it has been tampered with since.
pub fn open_resolved(path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

impl Layer {
    fn new(
        landlock_abi: u32,
        rights: BitFlags<AccessFs>,
        scopes: BitFlags<Scope>,
    ) -> Result<Self, Failure> {
        let version = ABI::from(landlock_abi.cast_signed());
        let handled = rights & AccessFs::from_all(version);
        let scopes = scopes & Scope::from_all(version);
        let action = "create a Landlock ruleset";
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(handled)
            .step(action)?;
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes).step(action)?;
        }
        Ok(Self {
            ruleset: ruleset.create().step(action)?,
            handled,
        })
    }

    /// The layer of all that the policy allows, still empty. Rules attach to inodes, so the launcher
    /// can add those on the host's files while init builds the view.
    pub fn for_policy(plan: &Plan) -> Result<Self, Failure> {
        Self::new(
            plan.host.landlock_abi,
            READ | WRITE | NEVER | AccessFs::ResolveUnix,
            Scope::AbstractUnixSocket | Scope::Signal,
        )
    }

    /// A layer that leaves nothing but `tree`.
    pub fn for_tree(tree: OwnedFd, landlock_abi: u32) -> Result<Self, Failure> {
        let mut layer = Self::new(landlock_abi, READ | WRITE | NEVER, BitFlags::empty())?;
        layer
            .allow(tree, READ | WRITE)
            .step("grant an approved path")?;
        Ok(layer)
    }

    /// Adds the rules on single entries of the host's directories, which are many, while init makes the mounts.
    pub fn add_launcher_rules(self, plan: &Plan) -> Result<(), Failure> {
        let Some(ruleset) = Option::<OwnedFd>::from(self.ruleset) else {
            return Err("the kernel made none").step("use the Landlock ruleset");
        };
        for right in &plan.rights {
            if let Right::ReadEntries { dir, except } = right {
                allow_reading_entries(&ruleset, dir, except)?;
            }
        }
        Ok(())
    }

    /// Adds all other rules. Call it once the mounts are made, since some rules are on the sandbox's own.
    pub fn add_init_rules(&self, plan: &Plan) -> Result<Layers, Failure> {
        let mut layer = Self {
            ruleset: self.ruleset.try_clone().step("copy the Landlock ruleset")?,
            ..*self
        };
        for right in &plan.rights {
            match right {
                Right::Read(path) => layer.allow_path(path, READ)?,
                Right::ReadCopy(path) => layer.allow_copy(path)?,
                Right::Write(path) => layer.allow_path(path, READ | WRITE)?,
                Right::List(path) => layer.allow_path(path, AccessFs::ReadDir.into())?,
                Right::Connect(path) => layer.allow_path(path, AccessFs::ResolveUnix.into())?,
                Right::ReadEntries { .. } => {}
            }
        }
        let command = match plan.gate {
            Some(_) => Some(Self::for_command(plan)?),
            None => None,
        };
        Ok(Layers {
            policy: layer,
            command,
        })
    }

    /// `/dev/stdout` must open even if it is a file in a place that is not granted. Call it once the
    /// standard streams are final.
    pub fn allow_streams(&mut self) -> Result<(), Failure> {
        for stream in crate::streams::all() {
            let stat = rustix::fs::fstat(stream).step("inspect a standard stream")?;
            let kind = FileType::from_raw_mode(stat.st_mode);
            let flags = rustix::fs::fcntl_getfl(stream).step("inspect a standard stream")?;
            let rights = match flags & OFlags::ACCMODE {
                OFlags::RDONLY => AccessFs::ReadFile.into(),
                OFlags::WRONLY => WRITE_FILE,
                _ => WRITE_FILE | AccessFs::ReadFile,
            };
            if kind != FileType::Socket {
                // Landlock takes no rule on a pipe or a memfd, and needs none.
                let _ = self.allow(stream, rights);
            }
        }
        Ok(())
    }

    /// What the command may change by itself when the gate does the rest.
    fn for_command(plan: &Plan) -> Result<Self, Failure> {
        let mut layer = Self::new(plan.host.landlock_abi, WRITE, Scope::Signal.into())?;
        for tree in plan.ungated_trees() {
            layer.allow_path(tree, WRITE)?;
        }
        let devices = plan
            .policy
            .rules
            .iter()
            .filter(|rule| rule.kind == Kind::Device)
            .map(|rule| rule.path.as_path());
        // `TIOCGPTPEER` opens a terminal without naming it, so the gate cannot do that for the command.
        for device in devices.chain([Path::new("/dev/pts")]) {
            layer.allow_path(device, WRITE_FILE)?;
        }
        Ok(layer)
    }

    /// Before ABI 2, every layer forbids moving a file to another directory. The gate must be able to, so there init
    /// stays outside the policy's layer, and only the command enters it.
    pub fn allows_moves_between_directories(plan: &Plan) -> bool {
        plan.host.landlock_abi >= abi::REFER
    }

    fn allow(
        &mut self,
        fd: impl AsFd,
        rights: BitFlags<AccessFs>,
    ) -> Result<(), landlock::RulesetError> {
        let rights = rights & self.handled;
        if rights.is_empty() {
            Ok(())
        } else {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(fd, rights))
                .map(drop)
        }
    }

    fn allow_path(&mut self, path: &Path, mut rights: BitFlags<AccessFs>) -> Result<(), Failure> {
        let action = || format!("grant {}", escaped(path));
        let fd = match open_resolved(path, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(()),
            opened => opened.step_with(action)?,
        };
        match FileType::from_raw_mode(rustix::fs::fstat(&fd).step_with(action)?.st_mode) {
            FileType::Directory => {}
            FileType::Symlink => return Ok(()),
            _ => rights &= WRITE_FILE | AccessFs::ReadFile | AccessFs::ResolveUnix,
        }
        self.allow(fd, rights).step_with(action)
    }

    /// If the host has replaced its file since the copy was mounted, the mount has gone and `path` leads to the
    /// secrets. Copies are made in the file system of `/dev`.
    fn allow_copy(&mut self, path: &Path) -> Result<(), Failure> {
        let action = || format!("grant {}", escaped(path));
        let Ok(fd) = open_resolved(path, OFlags::PATH) else {
            return Ok(());
        };
        let file = rustix::fs::fstat(&fd).step_with(action)?;
        let dev = rustix::fs::stat("/dev").step_with(action)?;
        if file.st_dev == dev.st_dev {
            self.allow(fd, AccessFs::ReadFile.into())
                .step_with(action)?;
        }
        Ok(())
    }

    /// Confines the calling thread, and what it starts. It fails unless the kernel enforces every part of the layer.
    pub fn enforce(&self) -> Result<(), Failure> {
        let status = self
            .ruleset
            .try_clone()
            .step("copy the Landlock ruleset")?
            .restrict_self()
            .step("enforce the Landlock ruleset")?;
        match status.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            partial => Err(format!("{partial:?}")).step("enforce the whole Landlock ruleset"),
        }
    }
}

/// An entry that cannot be granted stays unreadable, which is the safe side.
fn allow_reading_entries(
    ruleset: &OwnedFd,
    dir: &Path,
    except: &BTreeSet<OsString>,
) -> Result<(), Failure> {
    let Ok(fd) = open_resolved(dir, OFlags::RDONLY | OFlags::DIRECTORY) else {
        return Ok(());
    };
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(&fd, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry.step_with(|| format!("list {}", escaped(dir)))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let excepted = name == "." || name == ".." || except.contains(name);
        if excepted || entry.file_type() == FileType::Symlink {
            continue;
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if let Ok(child) = rustix::fs::openat(&fd, entry.file_name(), flags, Mode::empty()) {
            let _ = ringfence_sys::landlock_allow(
                ruleset.as_fd(),
                child.as_fd(),
                AccessFs::ReadFile as u64,
            );
        }
    }
    Ok(())
}
