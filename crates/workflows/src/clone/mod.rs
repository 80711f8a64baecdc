//! A throwaway clone of the user's repository, in which a review or a task does its work.
//!
//! Either repository may be hostile, so git runs only in a sandbox. The clone has two git directories: a private
//! one, which only Ringfence's own scripts use, and a copy of it as `.git`, which commands may change.

pub mod binary;
mod checkout;
pub mod directory;
pub mod files;
pub mod git;
mod source;
pub mod step;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use ringfence_base::{Error, failed_on};
use ringfence_run::RunContext;
use ringfence_sandbox::{Options, Outcome};
use serde_json::Value;

pub use self::checkout::{BASE_REF, Checkout};
use self::git::{GitSandbox, GitScript, WritableTree};
use self::source::SourceRepository;

const DISK_FULL_HELP: &str = "free some space, as with `ringfence cache clear --all` or by removing `ringfence-clones/kept-*` \
                    in XDG_STATE_HOME (~/.local/state), or point that at another disk";

/// The callbacks through which the user sees how the work goes. Every text is already escaped.
#[derive(Clone, Copy)]
pub struct Progress {
    /// Announces the next step of the work.
    pub step: fn(&str),
    /// Shows a line of output, or a warning.
    pub line: fn(&str),
    /// Called often while there is nothing to show, so that a clock can be redrawn.
    pub tick: fn(),
    /// Puts a command's denials into words.
    pub summary: fn(&Outcome) -> Vec<String>,
}

/// What a clone checks out, and what it is compared with.
pub enum Change {
    /// A commit, with nothing to compare.
    None(OsString),
    /// A commit against its first parent.
    Commit(OsString),
    /// What `head` has gained since its common ancestor with `base`.
    Since { base: OsString, head: OsString },
    /// A patch, which is applied to `base`.
    Patch { base: OsString, patch: Vec<u8> },
}

/// What a clone is made from.
#[derive(Clone, Copy)]
pub struct CloneSpec<'a> {
    /// That of the user's own workspace, not of the clone.
    pub run_context: &'a RunContext,
    pub options: &'a Options,
    pub progress: Progress,
}

impl CloneSpec<'_> {
    /// Fails if the workspace cannot be cloned, so that the user learns it before anything slow starts.
    pub fn check(&self) -> Result<(), Error> {
        SourceRepository::of(&self.run_context.policy)?;
        Ok(())
    }

    /// Runs `script` in the user's work tree, under the user's policy. Git is given no repository, so it reads no
    /// configuration that could name a program.
    pub fn git_in_workspace(&self, script: &GitScript<'_>) -> Result<Vec<u8>, Error> {
        let source = SourceRepository::of(&self.run_context.policy)?;
        script.run(
            *self,
            GitSandbox {
                search_path: source.search_path(self.run_context),
                policy: (*self.run_context.policy).clone(),
                writable: WritableTree::Workspace,
                git_dir: Path::new("/dev/null"),
            },
        )
    }
}

/// Writes to the audit log. A failure is only shown, since the work is done by now and its result must not be lost.
pub fn audit(run_context: &RunContext, progress: Progress, event: &str, entry: Value) {
    if let Err(error) = run_context.audit.record(event, entry) {
        (progress.line)(error.message());
    }
}

/// Like [`failed_on`], with advice if the disk is full.
pub fn disk_error(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let error = failed_on(verb, path)(&cause);
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error.help(DISK_FULL_HELP),
            _ => error,
        }
    }
}
