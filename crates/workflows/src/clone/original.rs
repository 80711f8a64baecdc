//! What a clone borrows from the user's repository, and what it must not see of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::{Found, read_regular, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::git::Repository;
use ringfence_policy::{Access, Kind, Policy};

const MAX_STORES: usize = 32;
const MAX_ALTERNATES_BYTES: u64 = 64 << 10;

pub struct Original {
    pub repository: Repository,
    /// The object store, and then its alternates.
    pub stores: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

impl Original {
    pub fn of(policy: &Policy) -> Result<Self, Error> {
        let workspace = &policy.workspace;
        if policy.full_access {
            return Err(Error::new("a throwaway clone needs a sandbox")
                .labelled(&policy.name.origin, "full access is chosen by")
                .help("use `-P :workspace`"));
        }
        let repository = Repository::at(workspace).ok_or_else(|| {
            Error::new(format!(
                "{} is not the top of a git work tree",
                escaped(workspace)
            ))
            .help("start in a repository, or name its top with `-C DIR`")
        })?;
        let mut hidden = vec![workspace.clone()];
        if repository.links_back() {
            let common = &repository.common_dir;
            hidden.push(
                common
                    .parent()
                    .filter(|_| common.ends_with(".git"))
                    .unwrap_or(common)
                    .into(),
            );
        }
        let mut original = Self {
            stores: Vec::new(),
            hidden,
            repository,
        };
        original.borrow(policy, &original.repository.common_dir.join("objects"))?;
        Ok(original)
    }

    /// The repository chooses these paths, so they must open nothing that is closed.
    fn borrow(&mut self, policy: &Policy, store: &Path) -> Result<(), Error> {
        let at = resolve(store);
        if self.stores.contains(&at.path)
            || (at.found != Found::Directory && !self.stores.is_empty())
        {
            return Ok(());
        }
        let rule = policy.rules.verdict(&at.path);
        let is_own = at.path == self.repository.common_dir.join("objects");
        let problem = if at.found != Found::Directory {
            "it is not a directory; if the work tree was moved, run `git worktree repair`"
                .to_owned()
        } else if self.stores.len() == MAX_STORES {
            format!("there are more than {MAX_STORES} alternates")
        } else if rule.access == Access::Deny || matches!(rule.kind, Kind::Private | Kind::Kernel) {
            format!("commands may not read it: {}", policy.describe(rule))
        } else if self
            .hidden
            .iter()
            .any(|tree| tree.starts_with(&at.path) || (at.path.starts_with(tree) && !is_own))
        {
            "that would show the work tree's own files".to_owned()
        } else {
            self.stores.push(at.path.clone());
            let listed = read_regular(&at.path.join("info/alternates"), MAX_ALTERNATES_BYTES)
                .unwrap_or_default();
            let mut lines = listed
                .split(|&byte| byte == b'\n')
                .filter(|line| !matches!(line, [] | [b'#', ..]));
            return lines
                .try_for_each(|line| self.borrow(policy, &at.path.join(OsStr::from_bytes(line))));
        };
        Err(Error::new(format!(
            "cannot borrow git's objects from {}: {problem}",
            escaped(&at.path)
        )))
    }

    /// The text of the clone's `objects/info/alternates`, quoted so that any path will do.
    pub fn alternates(&self) -> String {
        let path = self
            .stores
            .iter()
            .take(1)
            .flat_map(|store| store.as_os_str().as_bytes());
        let spell = |&byte: &u8| match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        let spelled: String = path.map(spell).collect();
        // Not every library that reads repositories knows the quotes.
        if spelled.contains('\\') {
            format!("\"{spelled}\"\n")
        } else {
            spelled + "\n"
        }
    }
}
