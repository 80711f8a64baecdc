//! Makes the clone, in three steps: [`Checkout::claim`] takes a directory, [`Checkout::resolve`] fills the private
//! git directory, and [`Checkout::write_files`] checks the commit out. Objects are shared with the user's repository
//! through git's alternates, and never copied.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, io};

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::{Access, CloneLayout};

use super::directory::{CACHES, CloneDir, TREE};
use super::git::{GitSandbox, GitScript, WritableTree};
use super::source::SourceRepository;
use super::{Change, CloneSpec, disk_error, files};

/// The reference that names what a change is compared with.
pub const BASE_REF: &str = "refs/review/base";
const MAX_WORKERS: usize = 16;
/// The remedy for each exit status of `checkout.sh`, and for 13, which is that of [`Checkout::write_files`].
const HELPS: &[(u8, &str)] = &[
    (
        10,
        "name a commit that this repository has; a new repository needs its first one",
    ),
    (
        11,
        "if the repository is shallow, run `git fetch --unshallow`",
    ),
    (
        12,
        "the patch must be one that `git apply` takes, made against HEAD or `--base REV`",
    ),
    (
        13,
        "a partial clone must have that commit's files; checking it out once fetches them",
    ),
    (
        14,
        "each of the task's `inputs` must match a file that is committed",
    ),
    (
        15,
        "give its full name, such as `refs/heads/NAME` or `refs/tags/NAME`, or the commit's id",
    ),
];

pub struct Checkout<'a> {
    pub spec: CloneSpec<'a>,
    pub dir: CloneDir,
    /// The work tree.
    pub tree: PathBuf,
    /// The private git directory, which no command can reach.
    pub git_dir: PathBuf,
    /// The id of the commit that is checked out.
    pub head: String,
    /// The id of the commit that it is compared with, which is `head` if there is no change.
    pub base: String,
    /// Git's list of the files that match a task's `inputs`, with the id of each one's content.
    pub inputs: Vec<u8>,
    source: SourceRepository,
}

impl<'a> Checkout<'a> {
    /// Takes an empty directory for the clone. `purpose` becomes part of its name.
    pub fn claim(spec: CloneSpec<'a>, purpose: &str) -> Result<Self, Error> {
        let policy = &spec.run_context.policy;
        let source = SourceRepository::of(policy)?;
        let dir = CloneDir::claim(
            &spec.run_context.sources.context,
            purpose,
            &policy.workspace,
        )?;
        let tree = dir.path.join(TREE);
        fs::create_dir(&tree).map_err(disk_error("make", &tree))?;
        Ok(Self {
            spec,
            git_dir: dir.path.join("git"),
            dir,
            tree,
            head: String::new(),
            base: String::new(),
            inputs: Vec::new(),
            source,
        })
    }

    /// Fills the private git directory, and sets `head`, `base` and `inputs`. The work tree stays empty.
    pub fn resolve(&mut self, change: &Change, inputs: &[String]) -> Result<(), Error> {
        self.create_git_dir(change)
            .map_err(disk_error("write to", &self.dir.path))?;
        let (kind, revision, since) = match change {
            Change::None(head) => ("plain", head, head),
            Change::Commit(head) => ("commit", head, head),
            Change::Since { base, head } => ("since", head, base),
            Change::Patch { base, .. } => ("patch", base, base),
        };
        let patch: &[u8] = match change {
            Change::Patch { patch, .. } => patch,
            _ => &[],
        };
        let repository = &self.source.repository;
        let mut arguments: Vec<OsString> = vec![
            repository.git_dir.clone().into(),
            repository.common_dir.clone().into(),
            kind.into(),
            revision.clone(),
            since.clone(),
        ];
        arguments.extend(inputs.iter().map(Into::into));
        let purpose = &format!("clone {}", escaped(&repository.work_tree));
        let output = self.git(&GitScript {
            purpose,
            text: include_str!("checkout.sh"),
            arguments,
            input: patch,
            helps: HELPS,
            meanwhile: None,
        })?;

        let mut parts = output.splitn(2, |&byte| byte == b'\n');
        let Some((head, base)) = parts.next().and_then(two_commit_ids) else {
            return Err(Error::new(format!(
                "cannot {purpose}: git did not name the commits"
            )));
        };
        self.head = head.into();
        self.base = base.into();
        self.inputs = parts.next().unwrap_or_default().into();
        if head != base {
            let reference = self.git_dir.join(BASE_REF);
            fs::write(&reference, base).map_err(disk_error("write", &reference))?;
        }
        Ok(())
    }

    fn create_git_dir(&self, change: &Change) -> io::Result<()> {
        for dir in ["objects/info", "refs/review", "info"] {
            fs::create_dir_all(self.git_dir.join(dir))?;
        }
        fs::write(
            self.git_dir.join("objects/info/alternates"),
            self.source.alternates(),
        )?;
        // This file overrides the commit's `.gitattributes`, with which a change could pass its text off as
        // binary, or show a reviewer other bytes than it holds.
        let attributes = match change {
            Change::None(_) => "* !diff !filter\n",
            _ => "* !diff !filter !ident !working-tree-encoding\n",
        };
        fs::write(self.git_dir.join("info/attributes"), attributes)
    }

    /// Checks out `head`, and gives commands their `.git`. Calls `meanwhile` while git is at work.
    pub fn write_files(&self, meanwhile: Option<&dyn Fn()>) -> Result<(), Error> {
        // Git's workers often wait for each other's lock on a directory, so two share a core.
        let workers = match std::thread::available_parallelism() {
            Ok(cores) => MAX_WORKERS.min(2 * cores.get()),
            Err(_) => 1,
        };
        self.git(&GitScript {
            purpose: "check out the commit",
            text: &format!(
                "git -c checkout.workers={workers} read-tree -u --reset HEAD || exit 13"
            ),
            helps: HELPS,
            meanwhile,
            ..GitScript::default()
        })?;
        let packed = self.git_dir.join("packed-refs");
        fs::rename(self.git_dir.join("tags"), &packed).map_err(disk_error("write", &packed))?;
        files::copy([(self.git_dir.clone(), self.tree.join(".git"))])?;
        Ok(())
    }

    /// Runs `script` at the top of the clone, with the private git directory.
    pub fn git(&self, script: &GitScript<'_>) -> Result<Vec<u8>, Error> {
        let run_context = self.spec.run_context;
        let mut layout = CloneLayout {
            hidden: Vec::new(),
            writable: vec![self.tree.clone(), self.git_dir.clone()],
            ..self.layout()
        };
        let repository = &self.source.repository;
        for dir in [&repository.common_dir, &repository.git_dir] {
            if run_context.policy.rules.verdict(dir).access != Access::Deny {
                layout.readable.push(dir.clone());
            }
        }
        script.run(
            self.spec,
            GitSandbox {
                policy: run_context.sources.internal_git_policy(layout)?,
                search_path: self.source.search_path(run_context),
                writable: WritableTree::Clone,
                git_dir: &self.git_dir,
            },
        )
    }

    /// What turns the user's policy into that of the clone's commands.
    pub fn layout(&self) -> CloneLayout {
        CloneLayout {
            original: self.source.repository.work_tree.clone(),
            tree: self.tree.clone(),
            caches: self.dir.path.join(CACHES),
            hidden: self.source.hidden.clone(),
            readable: self.source.object_stores.clone(),
            ..CloneLayout::default()
        }
    }

    /// Whether `commit` is an ancestor of `head`. It is false too if the history is too shallow to tell.
    pub fn descends_from(&self, commit: &str) -> bool {
        let script = GitScript {
            purpose: "compare commits",
            text: r#"git merge-base --is-ancestor --end-of-options "$1" HEAD"#,
            arguments: vec![commit.into()],
            ..GitScript::default()
        };
        self.git(&script).is_ok()
    }

    pub fn has_submodules(&self) -> bool {
        self.tree.join(".gitmodules").symlink_metadata().is_ok()
    }
}

/// Parses two SHA-1 or SHA-256 ids with a space between them.
fn two_commit_ids(line: &[u8]) -> Option<(&str, &str)> {
    let is_id =
        |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let ids = str::from_utf8(line).ok()?.split_once(' ');
    ids.filter(|(first, second)| is_id(first) && is_id(second))
}
