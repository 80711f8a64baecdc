//! Changes the user's files, in a sandbox with the user's policy: all of them, or none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::digest::sha256_of_parts;
use ringfence_base::random::short_id;
use ringfence_base::state::{State, open_private};
use ringfence_base::text::{escaped, quoted};
use ringfence_policy::git::Repository;
use ringfence_policy::{Access, Policy, SourceTree};
use ringfence_sandbox::{TempDirGuard, deferred_signals, remove_tree};

use super::patch::Patch;
use crate::clone::git::GitScript;
use crate::clone::{CloneSpec, disk_error};

/// The remedy for each exit status of `apply.sh`.
const HELPS: &[(u8, &str)] = &[
    (
        1,
        "your files differ from the task's commit; try `git apply --3way` on the saved patch",
    ),
    (
        4,
        "the patch has a file where you have a directory, or the reverse; move yours, and use `git apply`",
    ),
    (
        5,
        "your files are as they were; if the workspace's disk is full, free some space there",
    ),
];
/// Starts the name of the directory in the workspace where `apply.sh` saves the files that it changes.
const UNDO_PREFIX: &str = ".ringfence-undo-";

pub fn apply(patch: &Patch, spec: CloneSpec<'_>) -> Result<(), Error> {
    let policy = &spec.run_context.policy;
    (spec.progress.step)("applying the patch");
    for file in &patch.files {
        if let Some(why) = file.runs_on_host {
            (spec.progress.line)(&format!(
                "your machine may run {}: {why}",
                escaped(&file.path)
            ));
        }
    }
    check_writable(patch, policy)?;
    let Some(repository) = Repository::at(&policy.workspace) else {
        return Err(Error::new(
            "cannot apply the patch: the workspace is no longer a repository",
        ));
    };
    let _lock = lock_workspace(spec)?;
    warn_of_unfinished(spec);

    let transaction = Transaction {
        spec,
        repository,
        undo_name: format!("{UNDO_PREFIX}{}", short_id()),
    };
    // If this process is killed, the clean-up process undoes the patch once the sandbox has ended.
    let live_dir = State::of(&spec.run_context.sources.context).path("live")?;
    let _cleanup = TempDirGuard::with_cleanup(&live_dir, "", |_| {
        if transaction.needs_undo() {
            let _ = transaction.undo();
        }
        remove_tree(&transaction.committed_dir());
    })?;
    let result = transaction
        .apply_and_commit(patch)
        .map_err(|error| transaction.recover_from(error));
    remove_tree(&transaction.committed_dir());
    result
}

/// One use of `apply.sh`. While its undo directory exists, the user's files may be partly changed.
struct Transaction<'a> {
    spec: CloneSpec<'a>,
    repository: Repository,
    undo_name: String,
}

impl Transaction<'_> {
    fn undo_dir(&self) -> PathBuf {
        self.spec.run_context.policy.workspace.join(&self.undo_name)
    }

    /// What the undo directory is renamed to, once the patch is to stay.
    fn committed_dir(&self) -> PathBuf {
        self.undo_dir()
            .with_file_name(format!("{}-done", self.undo_name))
    }

    fn needs_undo(&self) -> bool {
        self.undo_dir().symlink_metadata().is_ok()
    }

    fn apply_and_commit(&self, patch: &Patch) -> Result<(), Error> {
        self.run_script(
            "apply",
            &[path_list(patch).as_bytes(), &patch.bytes].concat(),
        )?;
        // The rename is atomic, so after a kill at any moment the patch is either undone or whole.
        let undo_dir = self.undo_dir();
        std::fs::rename(&undo_dir, self.committed_dir()).map_err(disk_error("rename", &undo_dir))
    }

    fn undo(&self) -> Result<(), Error> {
        self.run_script("undo", &[])
    }

    /// Undoes what the script has not undone itself, and adds the state of the files to `error`.
    fn recover_from(&self, error: Error) -> Error {
        if !self.needs_undo() {
            return error;
        }
        match self.undo() {
            Ok(()) => error.help("your files are as they were"),
            Err(_) => error.help(format!(
                "some files could not be put back; they are in `{}`, under the numbers in its `list`",
                self.undo_name
            )),
        }
    }

    fn run_script(&self, step: &str, input: &[u8]) -> Result<(), Error> {
        let context = &self.spec.run_context.sources.context;
        let or_empty = |dir: Option<&Path>| dir.map(OsString::from).unwrap_or_default();
        self.spec.git_in_workspace(&GitScript {
            purpose: &format!("{step} the patch"),
            text: include_str!("apply.sh"),
            arguments: vec![
                step.into(),
                (&self.undo_name).into(),
                (&self.repository.git_dir).into(),
                (&self.repository.common_dir).into(),
                or_empty(context.home()),
                or_empty(context.path_in("XDG_CONFIG_HOME")),
            ],
            input,
            helps: HELPS,
            meanwhile: None,
        })?;
        Ok(())
    }
}

/// Fails unless a command could write every path of the patch.
fn check_writable(patch: &Patch, policy: &Policy) -> Result<(), Error> {
    let source_tree = SourceTree::default();
    for path in patch.paths() {
        let rule = source_tree.verdict(&policy.rules, &policy.workspace.join(path));
        if rule.access != Access::Write {
            return Err(Error::new(format!(
                "cannot apply the patch: {}",
                policy.describe(&rule)
            ))
            .help(format!(
                "read its change to {}, and then use `git apply`",
                quoted(path)
            )));
        }
    }
    Ok(())
}

/// What a patch does at one path, in the letters of `apply.sh`.
#[derive(Default)]
struct PathUse {
    /// `d` if the patch has files beneath the path.
    as_directory: &'static str,
    /// `f` if it writes a file there, and `g` if the file there goes.
    as_file: &'static str,
}

/// The lines that `apply.sh` reads before the patch.
fn path_list(patch: &Patch) -> String {
    let mut uses: BTreeMap<&Path, PathUse> = BTreeMap::new();
    for file in &patch.files {
        if let Some(from) = &file.from {
            uses.entry(from).or_default().as_file = "g";
        }
        uses.entry(&file.path).or_default().as_file =
            if file.status == "deleted" { "g" } else { "f" };
    }
    for path in patch.paths() {
        for dir in path.ancestors().skip(1).filter(|dir| *dir != "") {
            uses.entry(dir).or_default().as_directory = "d";
        }
    }
    let mut list = String::new();
    for (
        number,
        (
            path,
            PathUse {
                as_directory,
                as_file,
            },
        ),
    ) in uses.iter().enumerate()
    {
        list += &format!(
            "{number} {as_directory}{as_file} ./{}\n",
            printf_escaped(path)
        );
    }
    list + "\n"
}

/// `path` with the octal escapes that `printf %b` decodes, so that it is one word on one line.
fn printf_escaped(path: &Path) -> String {
    let mut text = String::new();
    for &byte in path.as_os_str().as_bytes() {
        if byte.is_ascii_graphic() && byte != b'\\' {
            text.push(byte.into());
        } else {
            text += &format!("\\0{byte:03o}");
        }
    }
    text
}

/// An undo directory is left if the clean-up process is killed too. It is only reported, and not undone, since the
/// user may have edited the files since.
fn warn_of_unfinished(spec: CloneSpec<'_>) {
    let Ok(entries) = spec.run_context.policy.workspace.read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if name.as_bytes().starts_with(UNDO_PREFIX.as_bytes()) {
            (spec.progress.line)(&format!(
                "another `--apply` has not finished; {} has the files as they were before it",
                quoted(&name)
            ));
        }
    }
}

/// Waits until no other task is applying a patch to this workspace.
///
/// Two at once would each patch the files as they were before both, and one's undo would take back the other's patch.
/// The clean-up process inherits the lock, so it lasts through an undo after a kill.
fn lock_workspace(spec: CloneSpec<'_>) -> Result<File, Error> {
    let digest = sha256_of_parts([spec.run_context.policy.workspace.as_os_str().as_bytes()]);
    let path =
        State::of(&spec.run_context.sources.context).path(&format!("apply/{digest:.16}.lock"))?;
    let file = open_private(&path).map_err(disk_error("write", &path))?;
    let mut has_warned = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(disk_error("lock", &path)(error)),
            Err(TryLockError::WouldBlock) => {}
        }
        if deferred_signals::caught().is_some() {
            return Err(Error::new(
                "the patch was not applied, since the task was interrupted",
            ));
        }
        if !has_warned {
            (spec.progress.line)("waiting for another task's `--apply`");
            has_warned = true;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
