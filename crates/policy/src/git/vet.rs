//! Judges what a command wants to leave in a git directory for the host's git to obey.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::config::{Setting, parse};
use crate::text::escaped;

/// Settings that name no program and no file: section, whether it has a subsection, and names.
const ALLOWED: &[(&str, bool, &str)] = &[
    (
        "core",
        false,
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf \
         safecrlf eol quotepath abbrev compression untrackedcache sparsecheckout sparsecheckoutcone",
    ),
    ("extensions", false, "objectformat refstorage worktreeconfig relativeworktrees"),
    ("user", false, "name email useconfigonly"),
    ("branch", true, "remote pushremote merge rebase description"),
    ("branch", false, "autosetupmerge autosetuprebase sort"),
    ("remote", true, "url pushurl fetch push mirror tagopt prune promisor partialclonefilter"),
    ("submodule", true, "url active branch"),
    ("submodule", false, "active"),
    ("init", false, "defaultbranch"),
    ("pull", false, "rebase ff"),
    ("push", false, "default autosetupremote followtags"),
    ("fetch", false, "prune"),
    ("merge", false, "ff conflictstyle"),
    ("rebase", false, "autostash autosquash updaterefs"),
    ("rerere", false, "enabled autoupdate"),
    ("diff", false, "algorithm renames"),
    ("commit", false, "gpgsign verbose"),
    ("tag", false, "gpgsign sort"),
    ("gc", false, "auto autodetach"),
    ("maintenance", false, "auto"),
    ("index", false, "version sparse"),
    ("color", false, "ui"),
    ("advice", false, "detachedhead"),
    ("receive", false, "denycurrentbranch denynonfastforwards"),
    ("lfs", false, "repositoryformatversion"),
];

const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
const TODO_COMMANDS: &str =
    "pick p reword r edit e squash s fixup f drop d break b label l reset t merge m update-ref u noop revert";
const APPLY_OPTIONS: [&str; 9] =
    ["-q", "-C", "-p", "--whitespace=", "--ignore-", "--directory=", "--exclude=", "--include=", "--reject"];

fn listed(words: &str, word: &[u8]) -> bool {
    words.split_whitespace().any(|listed| listed.as_bytes() == word)
}

/// A subsection can be as long as the file.
fn shown(setting: &Setting) -> String {
    escaped(setting.key().chars().take(200).collect::<String>())
}

/// Judges the replacement of the config `current` by `proposed`, key by key.
///
/// `original` is the config as the host left it, whose remotes must keep their addresses. Without one
/// the file only adds to a config, and may not touch any address.
/// `is_work_tree` says whether `core.worktree` may have a given value.
pub fn vet_config(
    original: Option<&[u8]>,
    current: &[u8],
    proposed: &[u8],
    is_work_tree: impl Fn(&Path) -> bool,
) -> Result<(), String> {
    let read = |text| parse(text).ok_or("the config is not valid git syntax");
    let (original, current, proposed) = (original.map(read).transpose()?, read(current)?, read(proposed)?);

    let is_free = |setting: &Setting| {
        let value = setting.value.as_deref().unwrap_or_default();
        if setting.is("core", "worktree") {
            return is_work_tree(Path::new(OsStr::from_bytes(value)));
        }
        let allowed = ALLOWED.iter().any(|&(section, subsection, names)| {
            (section, subsection) == (&setting.section, setting.subsection.is_some())
                && listed(names, setting.name.as_bytes())
        });
        let is_address = listed("url pushurl remote pushremote", setting.name.as_bytes());
        allowed && (!is_address || is_plain_address(value))
    };
    // Order matters: the last of two values wins.
    if let Some(setting) = difference(&current, &proposed, |setting| !is_free(setting)) {
        return Err(format!("`{}` is not among the git settings that a command may change", shown(setting)));
    }
    let is_address = |setting: &Setting| setting.is("remote", "url") || setting.is("remote", "pushurl");
    let existing: Option<HashSet<_>> = original.as_ref().map(|all| {
        all.iter().filter(|setting| is_address(setting)).map(|setting| &setting.subsection).collect()
    });
    let is_fixed = |setting: &Setting| {
        is_address(setting) && existing.as_ref().is_none_or(|existing| existing.contains(&setting.subsection))
    };
    match difference(original.as_ref().unwrap_or(&current), &proposed, is_fixed) {
        Some(setting) => Err(format!("`{}` is the address of an existing remote", shown(setting))),
        None => Ok(()),
    }
}

/// The first chosen setting that was added, removed, changed or moved.
fn difference<'a>(
    old: &'a [Setting],
    new: &'a [Setting],
    chosen: impl Fn(&Setting) -> bool,
) -> Option<&'a Setting> {
    let pick =
        |settings: &'a [Setting]| settings.iter().filter(|setting| chosen(setting)).collect::<Vec<_>>();
    let (old, new) = (pick(old), pick(new));
    let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    if old.len() > new.len() { old.get(same).copied() } else { new.get(same).copied() }
}

/// `helper::address` and `helper://address` start the program `git-remote-helper`.
fn is_plain_address(address: &[u8]) -> bool {
    let address = String::from_utf8_lossy(address);
    let before_host = address.split(['/', '[']).next().unwrap_or_default();
    let scheme = address.split_once("://").map(|(scheme, _)| scheme);
    !address.starts_with('-')
        && !before_host.contains("::")
        && scheme.is_none_or(|scheme| ["https", "http", "ssh", "git", "file"].contains(&scheme))
}

/// Says why a file's content is refused, if it is.
pub type Vet = fn(&[u8]) -> Result<(), String>;

/// Judges a file from which git resumes a rebase, cherry-pick or `am`. `None` if `file` is not one.
pub fn vet_instructions(dir: &str, file: &str) -> Option<Vet> {
    Some(match (dir, file) {
        ("rebase-merge", "git-rebase-todo") | ("sequencer", "todo") => vet_todo,
        ("rebase-merge", "strategy") => vet_strategy,
        ("sequencer", "opts") => vet_sequencer_options,
        ("rebase-apply", "apply-opt") => vet_apply_options,
        _ => return None,
    })
}

fn vet_todo(text: &[u8]) -> Result<(), String> {
    for line in text.split(|&byte| byte == b'\n') {
        let word = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        // What does not start with a letter is a comment, whichever character marks those.
        if word.first().is_some_and(u8::is_ascii_alphabetic) && !listed(TODO_COMMANDS, word) {
            let word = escaped(OsStr::from_bytes(&word[..word.len().min(40)]));
            return Err(format!("a line with `{word}` would run on the host when the rebase continues"));
        }
    }
    Ok(())
}

fn vet_strategy(name: &[u8]) -> Result<(), String> {
    match STRATEGIES.iter().any(|known| name.strip_suffix(b"\n").unwrap_or(name) == known.as_bytes()) {
        true => Ok(()),
        false => Err("git would start an unknown merge strategy as a program".to_owned()),
    }
}

fn vet_sequencer_options(text: &[u8]) -> Result<(), String> {
    let settings = parse(text).ok_or("the options are not valid git syntax")?;
    settings.iter().try_for_each(|setting| match (setting.section.as_str(), setting.name.as_str()) {
        ("options", "strategy") => vet_strategy(setting.value.as_deref().unwrap_or_default()),
        ("options", _) => Ok(()),
        _ => Err(format!("`{}` is not an option of a cherry-pick", shown(setting))),
    })
}

fn vet_apply_options(text: &[u8]) -> Result<(), String> {
    let is_known = |word: &str| {
        let option = word.strip_prefix('\'').and_then(|word| word.strip_suffix('\'')).unwrap_or_default();
        let bundled = !option.starts_with("--") && option.bytes().skip(2).any(|byte| !byte.is_ascii_digit());
        APPLY_OPTIONS.iter().any(|known| option.starts_with(known)) && !bundled
    };
    match String::from_utf8_lossy(text).split_whitespace().all(is_known) {
        true => Ok(()),
        false => Err("`git am` would continue with options that can write outside the work tree".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "[core]\n\tpager = less\n[remote \"origin\"]\n\turl = https://example.com/a\n";

    fn judge(proposed: &str) -> Result<(), String> {
        vet_config(Some(HOST.as_bytes()), HOST.as_bytes(), proposed.as_bytes(), |path| path == "../../../sub")
    }

    #[test]
    fn everyday_changes_pass_beside_the_hosts_own_settings() {
        for added in [
            "[user]\nname = A",
            "[branch \"x\"]\nremote = origin\nmerge = refs/heads/x",
            "[remote \"new\"]\nurl = git@example.com:b.git",
            "[remote \"six\"]\nurl = ssh://[::1]/b.git",
            "[core]\nworktree = ../../../sub",
        ] {
            assert_eq!(judge(&format!("{HOST}{added}")), Ok(()), "{added}");
        }
    }

    #[test]
    fn each_refusal_names_its_key() {
        for (added, key) in [
            ("[core]\nfsMonitor = x", "core.fsmonitor"),
            ("[core]\npager = evil", "core.pager"),
            ("[core]\nworktree = /", "core.worktree"),
            ("[user]name=a\n[include]path=x", "include.path"),
            ("[remote.origin]\npushurl = https://example.com/b", "remote.origin.pushurl"),
            ("[remote \"new\"]\nurl = ext::sh -c x", "remote.new.url"),
            ("[branch \"x\"]\nremote = evil://x", "branch.x.remote"),
            ("[submodule \"s\"]\nupdate = !x", "submodule.s.update"),
        ] {
            assert!(judge(&format!("{HOST}{added}")).unwrap_err().contains(key), "{added}");
        }
        assert!(judge("[core]\npager = less").unwrap_err().contains("existing remote"));
        assert!(judge(&HOST.replace("pager = less", "")).unwrap_err().contains("core.pager"));
    }

    #[test]
    fn instructions_may_not_start_programs() {
        let passes = |dir, file, text: &str| vet_instructions(dir, file).unwrap()(text.as_bytes()).is_ok();
        assert!(passes("rebase-merge", "git-rebase-todo", "pick 1 exec\n# exec x\n\n"));
        assert!(!passes("rebase-merge", "git-rebase-todo", "pick 1 a\n \tx\ttouch p\n"));
        assert!(passes("rebase-merge", "strategy", "ort\n") && !passes("rebase-merge", "strategy", "a/../b"));
        assert!(!passes("sequencer", "opts", "[options]\nstrategy = a/b"));
        assert!(passes("rebase-apply", "apply-opt", " '-p1' '--whitespace=fix'\n"));
        assert!(!passes("rebase-apply", "apply-opt", " '--unsafe-paths'\n"));
    }

    #[test]
    fn the_manual_lists_every_allowed_setting() {
        let manual = std::fs::read_to_string("../../docs/git.md").unwrap();
        for (section, subsection, names) in ALLOWED {
            let names = names.split_whitespace().collect::<Vec<_>>().join(", ");
            let line = format!("| `{section}{}` | {names} |", if *subsection { ".NAME" } else { "" });
            assert!(manual.contains(&line), "missing from the manual:\n{line}");
        }
    }
}
