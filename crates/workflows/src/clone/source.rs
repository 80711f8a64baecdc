//! The user's repository: the object stores that a clone shares with it, and the files that a clone must not see.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::{Found, read_regular, resolve};
use ringfence_base::text::escaped;
use ringfence_policy::git::Repository;
use ringfence_policy::{Access, Kind, Policy};
use ringfence_run::RunContext;

const MAX_STORES: usize = 32;
const MAX_ALTERNATES_BYTES: u64 = 64 << 10;

pub struct SourceRepository {
    pub repository: Repository,
    /// The object store, and then its alternates.
    pub object_stores: Vec<PathBuf>,
    /// The work trees, whose uncommitted files the clone's commands must not read.
    pub hidden: Vec<PathBuf>,
}

impl SourceRepository {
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
            // The workspace is a linked work tree, so the main one is hidden too, or else the bare repository.
            let common_dir = &repository.common_dir;
            match common_dir.parent() {
                Some(main_tree) if common_dir.ends_with(".git") => hidden.push(main_tree.into()),
                _ => hidden.push(common_dir.clone()),
            }
        }
        let objects = repository.common_dir.join("objects");
        let mut source = Self {
            repository,
            object_stores: Vec::new(),
            hidden,
        };
        source.add_store(policy, &objects)?;
        Ok(source)
    }

    /// Adds an object store, and those that its `info/alternates` names.
    fn add_store(&mut self, policy: &Policy, store: &Path) -> Result<(), Error> {
        let resolved = resolve(store);
        let store = &resolved.path;
        let is_directory = resolved.found == Found::Directory;
        let is_alternate = !self.object_stores.is_empty();
        // Git skips an alternate that is missing.
        if self.object_stores.contains(store) || (is_alternate && !is_directory) {
            return Ok(());
        }
        let refuse = |why: &str| {
            Error::new(format!(
                "cannot borrow git's objects from {}: {why}",
                escaped(store)
            ))
        };
        if !is_directory {
            return Err(refuse(
                "it is not a directory; if the work tree was moved, run `git worktree repair`",
            ));
        }
        if self.object_stores.len() == MAX_STORES {
            return Err(refuse(&format!(
                "there are more than {MAX_STORES} alternates"
            )));
        }
        // The clone's commands can read each store, and the repository chooses the paths. So a store must not
        // open anything that the policy closes.
        let rule = policy.rules.verdict(store);
        if rule.access == Access::Deny || matches!(rule.kind, Kind::Private | Kind::Kernel) {
            return Err(refuse(&format!(
                "commands may not read it: {}",
                policy.describe(rule)
            )));
        }
        let is_own = *store == self.repository.common_dir.join("objects");
        let overlaps =
            |tree: &PathBuf| tree.starts_with(store) || (store.starts_with(tree) && !is_own);
        if self.hidden.iter().any(overlaps) {
            return Err(refuse("that would show the work tree's own files"));
        }
        self.object_stores.push(store.clone());

        let alternates =
            read_regular(&store.join("info/alternates"), MAX_ALTERNATES_BYTES).unwrap_or_default();
        for line in alternates.split(|&byte| byte == b'\n') {
            if !line.is_empty() && !line.starts_with(b"#") {
                self.add_store(policy, &store.join(OsStr::from_bytes(line)))?;
            }
        }
        Ok(())
    }

    /// The text of the clone's `objects/info/alternates`. It names the first store, from which git finds the rest.
    pub fn alternates(&self) -> String {
        let mut path = String::new();
        if let Some(store) = self.object_stores.first() {
            for &byte in store.as_os_str().as_bytes() {
                match byte {
                    b' '..=b'~' if byte != b'"' && byte != b'\\' => path.push(byte.into()),
                    _ => path += &format!("\\{byte:03o}"),
                }
            }
        }
        // Some libraries that read repositories do not know git's quotes, so they are used only where needed.
        if path.contains('\\') {
            format!("\"{path}\"\n")
        } else {
            path + "\n"
        }
    }

    /// A `PATH` in which neither a command nor this repository can have put a `git`.
    pub fn search_path(&self, run_context: &RunContext) -> OsString {
        let mut dirs = Vec::new();
        for dir in ringfence_harness::install::search_path(run_context) {
            let real = resolve(&dir).path;
            if !self.hidden.iter().any(|tree| real.starts_with(tree)) {
                dirs.push(dir);
            }
        }
        dirs.extend(["/usr/bin", "/bin"].map(PathBuf::from));
        std::env::join_paths(dirs).unwrap_or_default()
    }
}
