//! The git settings that a command may change. Each row has to say which values are safe, and when.

use super::config::Setting;

/// The values that a row allows. [`Values::describe`] says what each variant means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    /// Git only shows, stores or compares it.
    Text,
    Boolean,
    True,
    False,
    Integer,
    Words(&'static str),
    BooleanOr(&'static str),
    Address,
    TrackingRefspec,
    TagRefspec,
    UsersRemote,
    Upstream,
    SubmoduleAddress,
    SubmoduleGitDir,
    WorkTree,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// It may also replace or remove the user's value.
    Always,
    /// It may not override or remove a value of the user's, from whichever file.
    UnlessSet,
    /// For a remote that this run added.
    AddedRemote,
    /// In a repository that this run made.
    NewRepository,
}

pub struct Row {
    /// `NAME` stands for any subsection.
    pub keys: &'static str,
    pub values: Values,
    pub when: When,
}

const fn row(when: When, values: Values, keys: &'static str) -> Row {
    Row { keys, values, when }
}

use Values::*;
use When::*;

/// A change passes if one row allows it.
const ALLOWED: &[Row] = &[
    row(
        Always,
        Text,
        "user.name user.email init.defaultbranch branch.sort tag.sort core.abbrev submodule.active \
         submodule.NAME.branch branch.NAME.description branch.NAME.vscode-merge-base branch.NAME.gh-merge-base \
         branch.NAME.github-pr-base-branch branch.NAME.github-pr-owner-number remote.NAME.gh-resolved",
    ),
    row(
        Always,
        Boolean,
        "core.filemode core.quotepath core.sparsecheckout core.sparsecheckoutcone index.sparse \
         rebase.autostash rebase.autosquash rerere.enabled rerere.autoupdate advice.detachedhead \
         submodule.NAME.active",
    ),
    row(
        Always,
        Integer,
        "core.compression index.version lfs.repositoryformatversion",
    ),
    row(Always, Words("0 1"), "core.repositoryformatversion"),
    row(Always, BooleanOr("input"), "core.autocrlf"),
    row(Always, BooleanOr("warn"), "core.safecrlf"),
    row(Always, Words("lf crlf native"), "core.eol"),
    row(Always, BooleanOr("keep"), "core.untrackedcache"),
    row(Always, BooleanOr("always never auto"), "color.ui"),
    row(Always, BooleanOr("0 1 2"), "commit.verbose"),
    row(
        Always,
        Words("default myers minimal patience histogram"),
        "diff.algorithm",
    ),
    row(Always, BooleanOr("copy copies"), "diff.renames"),
    row(Always, Words("merge diff3 zdiff3"), "merge.conflictstyle"),
    row(Always, BooleanOr("only"), "merge.ff pull.ff"),
    row(
        Always,
        BooleanOr("merges m interactive i"),
        "pull.rebase branch.NAME.rebase",
    ),
    row(
        Always,
        BooleanOr("always inherit simple"),
        "branch.autosetupmerge",
    ),
    row(
        Always,
        Words("never local remote always"),
        "branch.autosetuprebase",
    ),
    // `!command` is the other form.
    row(
        Always,
        Words("none checkout rebase merge"),
        "submodule.NAME.update",
    ),
    row(Always, UsersRemote, "branch.NAME.remote"),
    row(Always, Upstream, "branch.NAME.merge"),
    row(Always, TrackingRefspec, "remote.NAME.fetch"),
    row(Always, SubmoduleAddress, "submodule.NAME.url"),
    row(Always, WorkTree, "core.worktree"),
    row(
        UnlessSet,
        Boolean,
        "core.bare core.symlinks core.ignorecase core.precomposeunicode user.useconfigonly commit.gpgsign \
         tag.gpgsign push.autosetupremote rebase.updaterefs gc.autodetach maintenance.auto",
    ),
    row(UnlessSet, Integer, "gc.auto"),
    // Turning an extension off would hide the user's `config.worktree`, and the others are safeguards.
    row(
        UnlessSet,
        True,
        "extensions.worktreeconfig extensions.relativeworktrees core.logallrefupdates \
         receive.denycurrentbranch receive.denynonfastforwards",
    ),
    row(UnlessSet, Words("always"), "core.logallrefupdates"),
    row(UnlessSet, Words("refuse"), "receive.denycurrentbranch"),
    // Pruning deletes refs, and with the user's `pruneTags` tags too. Following tags publishes them.
    row(
        UnlessSet,
        False,
        "fetch.prune remote.NAME.prune push.followtags",
    ),
    // `matching` and `upstream` push to other branches than the one of the same name.
    row(UnlessSet, Words("nothing simple current"), "push.default"),
    row(UnlessSet, Words("--tags --no-tags"), "remote.NAME.tagopt"),
    row(UnlessSet, UsersRemote, "branch.NAME.pushremote"),
    row(UnlessSet, SubmoduleGitDir, "submodule.NAME.gitdir"),
    row(AddedRemote, Address, "remote.NAME.url remote.NAME.pushurl"),
    row(
        AddedRemote,
        True,
        "remote.NAME.skipfetchall remote.NAME.ringfence-added",
    ),
    row(
        NewRepository,
        Words("sha1 sha256"),
        "extensions.objectformat",
    ),
    // `FORMAT://PATH` keeps the refs at that path.
    row(
        NewRepository,
        Words("files reftable"),
        "extensions.refstorage",
    ),
    row(
        NewRepository,
        Boolean,
        "extensions.submodulepathconfig core.logallrefupdates receive.denynonfastforwards",
    ),
    row(
        NewRepository,
        BooleanOr("ignore warn updateInstead"),
        "receive.denycurrentbranch",
    ),
    row(NewRepository, TagRefspec, "remote.NAME.fetch"),
];

/// Why no row has these keys, which everyday git commands set.
const REFUSED: [(&str, &str); 3] = [
    (
        "remote.NAME.mirror",
        "would make `git push` delete and overwrite the server's branches",
    ),
    (
        "remote.NAME.push",
        "would choose what `git push` overwrites",
    ),
    (
        "remote.NAME.promisor remote.NAME.partialclonefilter extensions.partialclone",
        "would make even `git status` on the host connect to the remote; clone and fetch without `--filter`",
    ),
];

fn pattern(setting: &Setting) -> String {
    let middle = if setting.subsection.is_some() {
        ".NAME."
    } else {
        "."
    };
    [&setting.section, middle, &setting.name].concat()
}

/// The rows that have the key of `setting`.
pub fn rows(setting: &Setting) -> impl Iterator<Item = &'static Row> {
    let pattern = pattern(setting);
    ALLOWED
        .iter()
        .filter(move |row| super::listed(row.keys, pattern.as_bytes()))
}

/// Continues a sentence that starts with a key that has no row.
pub fn why_refused(setting: &Setting) -> &'static str {
    let pattern = pattern(setting);
    match REFUSED
        .iter()
        .find(|(keys, _)| super::listed(keys, pattern.as_bytes()))
    {
        Some((_, why)) => why,
        None => "is not among the git settings that a command may change",
    }
}

impl Values {
    pub fn describe(self) -> String {
        let list = |words: &str| format!("`{}`", words.replace(' ', "`, `"));
        match self {
            Text => "any text",
            Boolean => "a boolean",
            True => "true",
            False => "false",
            Integer => "a number",
            Words(words) => return list(words),
            BooleanOr(words) => return format!("a boolean, {}", list(words)),
            Address => "a path, `host:path`, or an https, http, ssh, git or file URL",
            TrackingRefspec => "a refspec into `refs/remotes/NAME/` that renames no branch",
            TagRefspec => "a refspec for one tag",
            UsersRemote => "`.`, or the name of one of your remotes",
            Upstream => "a full ref name",
            SubmoduleAddress => "the address in `.gitmodules`",
            SubmoduleGitDir => "a path in `.git/modules`",
            WorkTree => "a writable directory, for a submodule",
        }
        .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_row_and_no_other() {
        let manual = std::fs::read_to_string("../../docs/reference/git.md").unwrap();
        let mut table = "| Keys | Values | When |\n|---|---|---|\n".to_owned();
        for row in ALLOWED {
            let keys = row.keys.split_whitespace().collect::<Vec<_>>().join("`, `");
            let when = match row.when {
                Always => "always",
                UnlessSet => "unless set",
                AddedRemote => "added remote",
                NewRepository => "new repository",
            };
            table += &format!("| `{keys}` | {} | {when} |\n", row.values.describe());
        }
        assert!(
            manual.contains(&format!("{table}\n")),
            "the manual should have this table:\n{table}"
        );
    }
}
