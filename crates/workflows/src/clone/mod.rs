//! A throwaway clone of the user's repository. Both are hostile, so git runs only in a sandbox.
//!
//! The clone has two git directories. Commands get a copy, as `.git`; ours they cannot reach.

pub mod binary;
pub mod files;
pub mod git;
mod original;
mod slot;
pub mod step;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_policy::CloneLayout;
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, Outcome};
use sha2::{Digest, Sha256};

use self::git::Script;
use self::original::Original;
use self::slot::Slot;

const FULL: &str = "free some space, as with `ringfence cache clear --all` or by removing `ringfence-clones/kept-*` \
                    in XDG_STATE_HOME (~/.local/state), or point that at another disk";
const PREPARE: &str = include_str!("checkout.sh");
/// What a change is compared with.
pub const BASE: &str = "refs/review/base";
const MAX_WORKERS: usize = 16;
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

/// Where the user is told how the work goes. Every text is escaped.
#[derive(Clone, Copy)]
pub struct Progress {
    /// A part of the work begins.
    pub step: fn(&str),
    pub line: fn(&str),
    /// A moment has passed in silence.
    pub tick: fn(),
    /// Puts a command's denials into words.
    pub summary: fn(&Outcome) -> Vec<String>,
}

pub enum Change {
    /// A commit, and no change.
    None(OsString),
    /// A commit against its first parent.
    Commit(OsString),
    /// What `head` has gained since it parted from `base`.
    Since {
        base: OsString,
        head: OsString,
    },
    Patch {
        base: OsString,
        patch: Vec<u8>,
    },
}

/// What reviews and tasks start from.
#[derive(Clone, Copy)]
pub struct CloneSpec<'a> {
    /// Of the user's own workspace.
    pub setup: &'a RunContext,
    pub options: &'a Options,
    pub progress: Progress,
}

pub struct Checkout<'a> {
    pub site: CloneSpec<'a>,
    pub slot: Slot,
    pub tree: PathBuf,
    pub git_dir: PathBuf,
    pub head: String,
    pub base: String,
    /// Names the content of the paths that were asked about.
    pub inputs: Vec<u8>,
    original: Original,
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    ringfence_base::text::hex(&digest.finalize())
}

/// Like [`failed_on`], with advice if the disk is full.
pub fn failure(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let error = failed_on(verb, path)(&cause);
        let is_full = matches!(
            cause.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        );
        if is_full { error.help(FULL) } else { error }
    }
}

/// Git's workers often wait for each other's directory, so two share a core.
fn unpacking() -> String {
    let workers =
        std::thread::available_parallelism().map_or(1, |cores| MAX_WORKERS.min(2 * cores.get()));
    format!("git -c checkout.workers={workers} read-tree -u --reset HEAD || exit 13")
}

impl CloneSpec<'_> {
    /// Finds what is wrong with the workspace, before anything slow is begun.
    pub fn check(&self) -> Result<(), Error> {
        Original::of(&self.setup.policy).map(drop)
    }

    /// Runs `script` in the user's work tree, under the user's policy, and out of any repository's reach.
    pub fn run_at_home(&self, script: &Script<'_>) -> Result<Vec<u8>, Error> {
        let path = self.path(&Original::of(&self.setup.policy)?);
        let policy = (*self.setup.policy).clone();
        script.run(
            policy,
            self.options,
            false,
            (&path, Path::new("/dev/null")),
            self.progress.tick,
        )
    }

    /// Where neither a command nor the repository can have put a `git`.
    fn path(&self, original: &Original) -> OsString {
        let is_theirs = |dir: &PathBuf| {
            original
                .hidden
                .iter()
                .any(|tree| resolve(dir).path.starts_with(tree))
        };
        let dirs = ringfence_harness::install::search_path(self.setup)
            .into_iter()
            .filter(|dir| !is_theirs(dir));
        std::env::join_paths(dirs.chain(["/usr/bin", "/bin"].map(Into::into))).unwrap_or_default()
    }
}

impl<'a> Checkout<'a> {
    /// It has only its place, until [`Self::fill`]. `purpose` is part of its path.
    pub fn claim(site: CloneSpec<'a>, purpose: &str) -> Result<Self, Error> {
        let original = Original::of(&site.setup.policy)?;
        let slot = Slot::claim(
            &site.setup.sources.context,
            purpose,
            &site.setup.policy.workspace,
        )?;
        let (tree, git_dir) = (slot.path.join(slot::TREE), slot.path.join("git"));
        fs::create_dir(&tree).map_err(failure("make", &tree))?;
        let (head, base) = Default::default();
        Ok(Self {
            site,
            slot,
            tree,
            git_dir,
            head,
            base,
            inputs: Vec::new(),
            original,
        })
    }

    pub fn empty(
        site: CloneSpec<'a>,
        purpose: &str,
        change: &Change,
        inputs: &[String],
    ) -> Result<Self, Error> {
        let mut checkout = Self::claim(site, purpose)?;
        checkout.fill(change, inputs).map(|()| checkout)
    }

    /// Calls `meanwhile` while git is at work.
    pub fn unpack(&self, meanwhile: &dyn Fn()) -> Result<(), Error> {
        let (purpose, meanwhile) = ("check out the commit", Some(meanwhile));
        self.git(&Script {
            purpose,
            text: &unpacking(),
            helps: HELPS,
            meanwhile,
            ..Script::default()
        })?;
        self.finish()
    }

    fn finish(&self) -> Result<(), Error> {
        let packed = self.git_dir.join("packed-refs");
        fs::rename(self.git_dir.join("tags"), &packed).map_err(failure("write", &packed))?;
        files::copy([(self.git_dir.clone(), self.tree.join(".git"))]).map(drop)
    }

    fn lay_out(&self, change: &Change) -> io::Result<()> {
        ["objects/info", "refs/review", "info"]
            .iter()
            .try_for_each(|dir| fs::create_dir_all(self.git_dir.join(dir)))?;
        fs::write(
            self.git_dir.join("objects/info/alternates"),
            self.original.alternates(),
        )?;
        // A change must not pass its text off as binary, or show a reviewer other bytes than it holds.
        let rewritten = if matches!(change, Change::None(_)) {
            ""
        } else {
            " !ident !working-tree-encoding"
        };
        fs::write(
            self.git_dir.join("info/attributes"),
            format!("* !diff !filter{rewritten}\n"),
        )
    }

    /// It then knows its commit and the content of `inputs`, but has no files until [`Self::unpack`].
    pub fn fill(&mut self, change: &Change, inputs: &[String]) -> Result<(), Error> {
        self.lay_out(change)
            .map_err(failure("write to", &self.slot.path))?;
        let (kind, revision, since, input) = match change {
            Change::None(head) => ("plain", head, head, &[][..]),
            Change::Commit(head) => ("commit", head, head, &[][..]),
            Change::Since { base, head } => ("since", head, base, &[][..]),
            Change::Patch { base, patch } => ("patch", base, base, &patch[..]),
        };
        let repository = &self.original.repository;
        let mut arguments: Vec<OsString> = vec![
            repository.git_dir.clone().into(),
            repository.common_dir.clone().into(),
        ];
        arguments.extend([kind.into(), revision.clone(), since.clone()]);
        arguments.extend(inputs.iter().map(Into::into));
        let purpose = &format!("clone {}", escaped(&repository.work_tree));
        let output = self.git(&Script {
            purpose,
            text: PREPARE,
            arguments,
            input,
            helps: HELPS,
            meanwhile: None,
        })?;

        let is_id = |id: &str| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut lines = output.splitn(2, |&byte| byte == b'\n');
        let ids = lines
            .next()
            .and_then(|line| str::from_utf8(line).ok()?.split_once(' '));
        let (head, base) = ids
            .filter(|(head, base)| is_id(head) && is_id(base))
            .ok_or_else(|| Error::new(format!("cannot {purpose}: git did not name the commits")))?;
        (self.head, self.base, self.inputs) = (
            head.into(),
            base.into(),
            lines.next().unwrap_or_default().into(),
        );
        let named = self.git_dir.join(BASE);
        if head == base {
            Ok(())
        } else {
            fs::write(&named, base).map_err(failure("write", &named))
        }
    }

    /// Runs `script` at the top of the clone, with our own git directory.
    pub fn git(&self, script: &Script<'_>) -> Result<Vec<u8>, Error> {
        let mut stage = CloneLayout {
            hidden: Vec::new(),
            ..self.stage()
        };
        let common_dir = &self.original.repository.common_dir;
        let git_dirs = [common_dir, &self.original.repository.git_dir].into_iter();
        let is_open = |dir: &&PathBuf| {
            self.site.setup.policy.rules.verdict(dir).access != ringfence_policy::Access::Deny
        };
        stage.readable.extend(git_dirs.filter(is_open).cloned());
        stage.writable = vec![self.tree.clone(), self.git_dir.clone()];
        let (policy, path) = (
            self.site.setup.sources.errand(stage)?,
            self.site.path(&self.original),
        );
        script.run(
            policy,
            self.site.options,
            true,
            (&path, &self.git_dir),
            self.site.progress.tick,
        )
    }

    /// What turns the user's policy into that of the clone's commands.
    pub fn stage(&self) -> CloneLayout {
        CloneLayout {
            original: self.original.repository.work_tree.clone(),
            tree: self.tree.clone(),
            caches: self.slot.path.join("caches"),
            hidden: self.original.hidden.clone(),
            readable: self.original.stores.clone(),
            ..CloneLayout::default()
        }
    }

    /// False too if the history is too shallow to tell.
    pub fn descends_from(&self, commit: &str) -> bool {
        let (purpose, text) = (
            "compare commits",
            r#"git merge-base --is-ancestor --end-of-options "$1" HEAD"#,
        );
        self.git(&Script {
            purpose,
            text,
            arguments: vec![commit.into()],
            ..Script::default()
        })
        .is_ok()
    }

    pub fn has_submodules(&self) -> bool {
        self.tree.join(".gitmodules").symlink_metadata().is_ok()
    }
}
