//! The facts about the caller that a policy is resolved against, and how the workspace is found.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringfence_sys::{HOST, Platform};

use crate::error::Error;
use crate::text::escaped;

const VERSION_CONTROL: [&str; 5] = [".git", ".hg", ".jj", ".sl", ".svn"];

#[derive(Clone, Debug)]
pub struct Context {
    pub current_dir: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
    /// The account's home directory, which `HOME` may hide but ssh and others still use.
    pub account_home: Option<PathBuf>,
    /// Where the administrator's files are.
    pub system_dir: PathBuf,
    /// Whose built-in rules apply.
    pub platform: Platform,
}

/// The directory that a command works on, and the projects around it.
#[derive(Clone)]
pub struct Workspace {
    pub root: PathBuf,
    pub start_dir: PathBuf,
    /// The work tree that holds `root`, unless that is the home directory or above it.
    pub work_tree: Option<PathBuf>,
    /// The directories above `root`, nearest first, up to but not including the home directory or `/`.
    pub outer_dirs: Vec<PathBuf>,
}

impl Workspace {
    /// A workspace that lies in no project.
    pub fn alone(dir: &Path) -> Self {
        Self {
            root: dir.to_owned(),
            start_dir: dir.to_owned(),
            work_tree: None,
            outer_dirs: Vec::new(),
        }
    }
}

impl Context {
    pub fn of_this_process() -> Result<Self, Error> {
        let current_dir = std::env::current_dir()
            .map_err(|error| Error::new(format!("cannot find the current directory: {error}")))?;
        let variables = std::env::vars_os().collect();
        let account_home = ringfence_sys::fs::account_home()
            .filter(|home| home.is_absolute() && home.parent().is_some());
        Ok(Self {
            current_dir,
            variables,
            account_home,
            system_dir: "/etc/ringfence".into(),
            platform: HOST,
        })
    }

    pub fn variable(&self, name: &OsStr) -> Option<&OsStr> {
        self.variables
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_os_str())
    }

    /// A variable that holds an absolute path. Anything else counts as unset, as XDG says.
    pub fn path_in(&self, name: &str) -> Option<&Path> {
        self.variable(name.as_ref())
            .map(Path::new)
            .filter(|path| path.is_absolute())
    }

    pub fn home(&self) -> Option<&Path> {
        self.path_in("HOME").or(self.account_home.as_deref())
    }

    /// The directory that `HOME` names, and then the account's if that is another.
    pub fn homes(&self) -> impl Iterator<Item = &Path> {
        let other = self
            .account_home
            .as_deref()
            .filter(|&other| Some(other) != self.home());
        self.home().into_iter().chain(other)
    }

    pub fn config_home(&self) -> Option<PathBuf> {
        self.path_in("XDG_CONFIG_HOME")
            .map(Into::into)
            .or_else(|| Some(self.home()?.join(".config")))
    }

    pub fn state_home(&self) -> Option<PathBuf> {
        self.path_in("XDG_STATE_HOME")
            .map(Into::into)
            .or_else(|| Some(self.home()?.join(".local/state")))
    }

    /// Where Ringfence keeps what it remembers. No command can read or write there.
    pub fn state_dir(&self) -> Option<PathBuf> {
        Some(self.state_home()?.join("ringfence"))
    }

    /// Where throwaway clones lie, each in a directory that only its own commands reach.
    pub fn clones_dir(&self) -> Option<PathBuf> {
        Some(self.state_home()?.join("ringfence-clones"))
    }

    /// The workspace that `-C` or the current directory selects.
    pub fn workspace_root(&self, chosen: Option<&Path>) -> Result<PathBuf, Error> {
        Ok(self.workspace(chosen)?.root)
    }

    /// Expands a leading `~`; joins anything else that is relative to `base`.
    pub fn absolute(&self, path: &Path, base: &Path) -> Result<PathBuf, Error> {
        match path.strip_prefix("~") {
            Ok(rest) => {
                let home = self
                    .home()
                    .ok_or_else(|| Error::new("`~` is used, but HOME is not set"))?;
                Ok(home.join(rest))
            }
            Err(_) => Ok(base.join(path)),
        }
    }

    /// For the requirements, whose `~` no variable may move.
    pub fn account_path(&self, path: &Path) -> Result<PathBuf, Error> {
        match (path.strip_prefix("~"), &self.account_home) {
            (Ok(rest), Some(home)) => Ok(home.join(rest)),
            _ => self.absolute(path, Path::new("/")),
        }
    }

    pub fn workspace(&self, chosen: Option<&Path>) -> Result<Workspace, Error> {
        let start_dir = match chosen {
            Some(dir) => fs::canonicalize(self.absolute(dir, &self.current_dir)?.join(""))
                .map_err(|error| {
                    Error::new(format!("cannot use `-C {}`: {error}", escaped(dir)))
                })?,
            None => self.current_dir.clone(),
        };
        let homes: Vec<_> = self
            .homes()
            .filter_map(|home| fs::canonicalize(home).ok())
            .collect();
        let may_be_project =
            |dir: &&Path| dir.parent().is_some() && !homes.iter().any(|home| home.starts_with(dir));
        let work_tree = start_dir
            .ancestors()
            .take_while(may_be_project)
            .find(|dir| is_work_tree(dir))
            .map(Path::to_owned);
        let root = match &work_tree {
            Some(tree) if chosen.is_none() => tree.clone(),
            _ => start_dir.clone(),
        };
        let outer_dirs = root
            .ancestors()
            .skip(1)
            .take_while(may_be_project)
            .map(Path::to_owned)
            .collect();
        Ok(Workspace {
            root,
            start_dir,
            work_tree,
            outer_dirs,
        })
    }
}

pub fn is_work_tree(dir: &Path) -> bool {
    VERSION_CONTROL
        .iter()
        .any(|name| dir.join(name).symlink_metadata().is_ok())
        && !is_shared(dir)
}

/// Whether `dir` is sticky and writable by everyone.
///
/// Anyone can make `/tmp/.git` or `/tmp/.ringfence`; that must not turn all of `/tmp` into a project.
pub fn is_shared(dir: &Path) -> bool {
    dir.metadata()
        .is_ok_and(|metadata| metadata.mode() & 0o1002 == 0o1002)
}

/// The start of each name that [`passthrough_variable`] makes.
pub const PASSTHROUGH_PREFIX: &str = "RINGFENCE_ENV_";

/// The variable from which `--env NAME` takes its value first. On the command line every user could read
/// the value, and under its own name it would act on Ringfence, as `HOME` does.
pub fn passthrough_variable(name: &OsStr) -> OsString {
    [PASSTHROUGH_PREFIX.as_ref(), name].into_iter().collect()
}
