//! Changes the user's files, in a sandbox with the user's policy: all of them, or none.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use ringfence_base::Error;
use ringfence_base::random::short_id;
use ringfence_base::state::{State, open_private};
use ringfence_base::text::quoted;
use ringfence_policy::git::Repository;
use ringfence_policy::{Access, SourceTree};
use ringfence_sandbox::{TempDirGuard, deferred_signals, remove_tree};

use super::patch::Patch;
use crate::clone::git::Script;
use crate::clone::{CloneSpec, digest, failure};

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
const UNDO_PREFIX: &str = ".ringfence-undo-";

/// The lines that `apply.sh` reads first.
fn list(patch: &Patch) -> String {
    let mut kinds: BTreeMap<&Path, [&str; 2]> = BTreeMap::new();
    for file in &patch.files {
        let own = (&file.path, if file.status == "deleted" { "g" } else { "f" });
        for (path, kind) in file.from.iter().map(|from| (from, "g")).chain([own]) {
            kinds.entry(path).or_default()[1] = kind;
            for dir in path.ancestors().skip(1).filter(|dir| *dir != "") {
                kinds.entry(dir).or_default()[0] = "d";
            }
        }
    }
    let spell = |&byte: &u8| match byte.is_ascii_graphic() && byte != b'\\' {
        true => char::from(byte).to_string(),
        false => format!("\\0{byte:03o}"),
    };
    let lines = kinds.iter().enumerate().map(|(number, (path, kind))| {
        let path: String = path.as_os_str().as_bytes().iter().map(spell).collect();
        format!("{number} {} ./{path}\n", kind.concat())
    });
    lines.chain(["\n".to_owned()]).collect()
}

/// What is left when the janitor dies too is not undone unasked, since the user may have edited the files since.
fn mention_leftovers(site: CloneSpec<'_>) {
    let names = site
        .setup
        .policy
        .workspace
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.file_name());
    for name in names.filter(|name| name.as_bytes().starts_with(UNDO_PREFIX.as_bytes())) {
        (site.progress.line)(&format!(
            "another `--apply` has not finished; {} has the files as they were before it",
            quoted(&name)
        ));
    }
}

/// Two at once would each patch the files as they were before both, and one's undo would take back the other's patch.
/// The janitor inherits the lock, so it lasts through an undo after a kill.
fn wait_for_other_tasks(site: CloneSpec<'_>) -> Result<File, Error> {
    let workspace = digest([site.setup.policy.workspace.as_os_str().as_bytes()]);
    let path =
        State::of(&site.setup.sources.context).path(&format!("apply/{}.lock", &workspace[..16]))?;
    let (file, mut has_said) = (open_private(&path).map_err(failure("write", &path))?, false);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failure("lock", &path)(error)),
            Err(TryLockError::WouldBlock) if deferred_signals::caught().is_some() => {
                return Err(Error::new(
                    "the patch was not applied, since the task was interrupted",
                ));
            }
            Err(TryLockError::WouldBlock) => {
                if !std::mem::replace(&mut has_said, true) {
                    (site.progress.line)("waiting for another task's `--apply`");
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

pub fn apply(patch: &Patch, site: CloneSpec<'_>) -> Result<(), Error> {
    let (policy, context) = (&site.setup.policy, &site.setup.sources.context);
    let tree = SourceTree::default();
    for path in patch
        .files
        .iter()
        .flat_map(|file| file.from.iter().chain([&file.path]))
    {
        let rule = tree.verdict(&policy.rules, &policy.workspace.join(path));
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
    let Repository {
        git_dir,
        common_dir,
        ..
    } = Repository::at(&policy.workspace).ok_or_else(|| {
        Error::new("cannot apply the patch: the workspace is no longer a repository")
    })?;
    let homes = [context.home(), context.path_in("XDG_CONFIG_HOME")]
        .map(|dir| dir.unwrap_or(Path::new("")));
    let _turn = wait_for_other_tasks(site)?;
    mention_leftovers(site);
    let name = format!("{UNDO_PREFIX}{}", short_id());
    let (undo, done) = (
        policy.workspace.join(&name),
        policy.workspace.join(format!("{name}-done")),
    );
    let run = |step: &str, input: &[u8]| {
        let places = [&*git_dir, &*common_dir]
            .into_iter()
            .chain(homes)
            .map(Into::into);
        let script = Script {
            purpose: &format!("{step} the patch"),
            text: include_str!("apply.sh"),
            arguments: [step.into(), name.clone().into()]
                .into_iter()
                .chain(places)
                .collect(),
            input,
            helps: HELPS,
            meanwhile: None,
        };
        site.run_at_home(&script).map(drop)
    };
    let is_unsettled = || undo.symlink_metadata().is_ok();
    // If we are killed, the janitor wakes once the sandbox has ended.
    let _janitor = TempDirGuard::with_cleanup(&State::of(context).path("live")?, "", |_| {
        let _ = is_unsettled().then(|| run("undo", &[]));
        remove_tree(&done);
    })?;
    // This rename is the moment from which the patch stays.
    let applied = run("apply", &[list(patch).as_bytes(), &patch.bytes].concat())
        .and_then(|()| std::fs::rename(&undo, &done).map_err(failure("rename", &undo)));
    let settled = applied.map_err(|error| match is_unsettled().then(|| run("undo", &[])) {
        None => error,
        Some(Ok(())) => error.help("your files are as they were"),
        Some(Err(_)) => error.help(format!(
            "some files could not be put back; they are in `{name}`, under the numbers in its `list`"
        )),
    });
    remove_tree(&done);
    settled
}
