//! Changes the user's files, in a sandbox with the user's policy: all of them, or none.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringfence_policy::git::Repository;
use ringfence_policy::text::quoted;
use ringfence_policy::{Access, Error};

use super::patch::Patch;
use crate::clone::Site;
use crate::clone::git::Script;

const HELPS: &[(u8, &str)] = &[
    (1, "your files differ from the task's commit; try `git apply --3way` on the saved patch"),
    (4, "the patch has a file where you have a directory, or the reverse; move yours, and use `git apply`"),
    (5, "your files are as they were; if the workspace's disk is full, free some space there"),
    (6, "some files could not be put back; they are in `.ringfence-undo-*`, under the numbers in its `list`"),
];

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

pub fn apply(patch: &Patch, site: Site<'_>) -> Result<(), Error> {
    let (policy, context) = (&site.setup.policy, &site.setup.sources.context);
    for path in patch.files.iter().flat_map(|file| file.from.iter().chain([&file.path])) {
        let rule = policy.rules.verdict(&policy.workspace.join(path));
        if rule.access != Access::Write {
            return Err(Error::new(format!("cannot apply the patch: {}", policy.describe(rule)))
                .help(format!("read its change to {}, and then use `git apply`", quoted(path))));
        }
    }
    let Repository { git_dir, common_dir, .. } = Repository::at(&policy.workspace)
        .ok_or_else(|| Error::new("cannot apply the patch: the workspace is no longer a repository"))?;
    let homes = [context.home(), context.path_in("XDG_CONFIG_HOME")].map(|dir| dir.unwrap_or(Path::new("")));
    let script = Script {
        purpose: "apply the patch",
        text: include_str!("apply.sh"),
        arguments: [&*git_dir, &*common_dir].into_iter().chain(homes).map(Into::into).collect(),
        input: &[list(patch).as_bytes(), &patch.bytes].concat(),
        helps: HELPS,
        meanwhile: None,
    };
    site.run_at_home(&script).map(drop)
}
