//! Finds a work tree's git directories, and the files outside them that git would run or obey.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ringfence_base::paths::{Found, is_absent, read_regular, resolve};

use super::config::Setting;
use super::listed;
use super::sources::{Config, GlobalGitConfig, read_settings};

/// The largest config, pointer or todo list that is read.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// The most links in a hook directory that are followed, besides those with a hook's name.
const MAX_OTHER_LINKS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

/// The path that the text of a `.git` file names. A relative one starts at the file's directory.
pub fn pointer_target(text: &[u8]) -> Option<&Path> {
    line(text.strip_prefix(b"gitdir: ")?)
}

/// The path that a one-line file holds.
fn line(mut text: &[u8]) -> Option<&Path> {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    if text.is_empty() || text.contains(&0) {
        return None;
    }
    Some(Path::new(OsStr::from_bytes(text)))
}

/// Resolves the path that the file `dir/name` holds. `target` parses the file.
fn follow(dir: &Path, name: &str, target: fn(&[u8]) -> Option<&Path>) -> Option<PathBuf> {
    let text = read_regular(&dir.join(name), MAX_FILE_BYTES).ok()?;
    Some(resolve(&dir.join(target(&text)?)).path)
}

/// What `dir/.git` says, if it is a file that names a git directory.
pub fn pointer_in(dir: &Path) -> io::Result<Option<PathBuf>> {
    let file = dir.join(".git");
    match file.symlink_metadata() {
        Ok(found) if found.is_file() => {
            Ok(pointer_target(&read_regular(&file, MAX_FILE_BYTES)?).map(Into::into))
        }
        Err(error) if !is_absent(&error) => Err(error),
        _ => Ok(None),
    }
}

/// The values of `core.worktree` in a git directory.
pub fn work_trees_of(git_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut values = Vec::new();
    for name in ["config", "config.worktree"] {
        let settings = match read_settings(&git_dir.join(name)) {
            Err(error) if is_absent(&error) => continue,
            settings => settings?,
        };
        values.extend(
            settings
                .iter()
                .filter(|one| one.is("core", "worktree"))
                .filter_map(path_value)
                .map(Into::into),
        );
    }
    Ok(values)
}

/// The setting's value as a path, unless it is empty.
pub(super) fn path_value(setting: &Setting) -> Option<&Path> {
    setting
        .value
        .as_deref()
        .filter(|value| !value.is_empty())
        .map(|value| Path::new(OsStr::from_bytes(value)))
}

impl Repository {
    /// Follows `.git` wherever it leads. A command may have forged that, so the result may be
    /// protected, but granted only if it [links back](Self::links_back).
    pub fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = resolve(&work_tree.join(".git"));
        let git_dir = match dot_git.found {
            Found::Directory => dot_git.path,
            Found::File => follow(work_tree, ".git", pointer_target)?,
            Found::Absent | Found::Opaque => return None,
        };
        let common_dir = follow(&git_dir, "commondir", line).unwrap_or_else(|| git_dir.clone());
        Some(Self {
            work_tree: work_tree.into(),
            git_dir,
            common_dir,
        })
    }

    /// A git directory on its own, as when it is bare or is pushed to.
    pub fn bare(git_dir: &Path) -> Self {
        let common_dir = follow(git_dir, "commondir", line).unwrap_or_else(|| git_dir.into());
        Self {
            work_tree: git_dir.into(),
            git_dir: git_dir.into(),
            common_dir,
        }
    }

    /// The work tree that the git directory of a linked worktree names.
    pub fn linked_work_tree(&self) -> Option<PathBuf> {
        Some(follow(&self.git_dir, "gitdir", line)?.parent()?.into())
    }

    /// Whether the git directory names this work tree in turn, which a forged pointer cannot arrange.
    pub fn links_back(&self) -> bool {
        let dot_git = self.work_tree.join(".git");
        if self.git_dir.parent() == Some(&self.common_dir.join("worktrees")) {
            return follow(&self.git_dir, "gitdir", line) == Some(dot_git);
        }
        let names_us =
            |target: &PathBuf| resolve(&self.git_dir.join(target)).path == self.work_tree;
        self.git_dir == self.common_dir
            && (self.git_dir == dot_git
                || work_trees_of(&self.git_dir)
                    .unwrap_or_default()
                    .iter()
                    .any(names_us))
    }

    /// The repository's own config files, with what they include.
    pub fn config(&self, global: &GlobalGitConfig) -> Config {
        global.read([
            self.common_dir.join("config"),
            self.git_dir.join("config.worktree"),
        ])
    }

    /// The hook directories, linked hooks and config files of this repository, as written.
    pub fn trusted_files(&self, global: &GlobalGitConfig) -> Vec<PathBuf> {
        self.hooks_and_configs(global, &self.config(global))
    }

    /// Like `trusted_files`, and also the programs that settings name by their path.
    pub fn trusted_files_and_programs(
        &self,
        global: &GlobalGitConfig,
        own: &Config,
    ) -> Vec<PathBuf> {
        let mut files = self.hooks_and_configs(global, own);
        for setting in global.config.settings.iter().chain(&own.settings) {
            for program in programs_named_by(setting) {
                files.extend(
                    global
                        .expand(program)
                        .iter()
                        .map(|path| self.work_tree.join(path)),
                );
            }
        }
        files
    }

    fn hooks_and_configs(&self, global: &GlobalGitConfig, own: &Config) -> Vec<PathBuf> {
        let mut files = [&global.config.files[..], &own.files].concat();
        let mut hook_dirs = vec![self.common_dir.join("hooks")];
        let settings = global.config.settings.iter().chain(&own.settings);
        for value in settings
            .filter(|setting| setting.is("core", "hookspath"))
            .filter_map(path_value)
        {
            for dir in global.expand(value) {
                // Hooks start in the work tree, but in the git directory if that is bare or is pushed to.
                hook_dirs.extend([self.work_tree.join(&dir), self.git_dir.join(&dir)]);
            }
        }
        for hooks in hook_dirs {
            let entries = fs::read_dir(&hooks).into_iter().flatten().flatten();
            let links =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            let (linked_hooks, others): (Vec<_>, Vec<_>) =
                links.partition(|link| is_hook_name(&link.file_name()));
            files.extend(
                linked_hooks
                    .iter()
                    .chain(others.iter().take(MAX_OTHER_LINKS))
                    .map(fs::DirEntry::path),
            );
            if resolve(&hooks).path == self.work_tree {
                // Protecting this directory would make the whole work tree read-only, so only the
                // names of hooks are protected.
                files.extend(HOOKS.split_whitespace().map(|hook| hooks.join(hook)));
            } else if hooks.ends_with(".husky/_") {
                // Husky's hooks only call the scripts one level up.
                files.extend(hooks.parent().map(Into::into));
            } else {
                files.push(hooks);
            }
        }
        files
    }
}

pub(crate) const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update \
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite \
    sendemail-validate post-index-change fsmonitor-watchman p4-changelist p4-prepare-changelist \
    p4-post-changelist p4-pre-submit";

pub fn is_hook_name(name: &OsStr) -> bool {
    // The gate asks about every file that changes, and most have a dot.
    !name.as_bytes().contains(&b'.') && listed(HOOKS, name.as_bytes())
}

/// The settings whose value git runs without being asked for that program: section and names.
const COMMANDS: [(&str, &str); 8] = [
    ("hook", "command"),
    ("core", "fsmonitor sshcommand askpass editor pager"),
    ("sequence", "editor"),
    ("filter", "clean smudge process"),
    ("diff", "command textconv external"),
    ("merge", "driver"),
    ("credential", "helper"),
    ("gpg", "program"),
];
const INTERPRETERS: &str = "sh bash zsh python python3 node perl ruby";
/// Installing packages rewrites these, and what is in them runs other files that stay writable.
const PACKAGE_DIRS: &str = "node_modules .venv venv";

/// The program of a command line if it is given by its path, and the script if that is an interpreter.
fn programs_named_by(setting: &Setting) -> Vec<&Path> {
    let is_command = COMMANDS.iter().any(|(section, names)| {
        setting.section == *section && listed(names, setting.name.as_bytes())
    });
    if !is_command {
        return Vec::new();
    }
    let line = setting.text().strip_prefix(b"!").unwrap_or(setting.text());
    let (program, rest) = first_word(line);
    let (script, _) = first_word(rest);
    let is_interpreter = program
        .rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| listed(INTERPRETERS, name));
    let mut words = Vec::new();
    if program.contains(&b'/') {
        words.push(program);
    }
    if is_interpreter && !script.is_empty() && !script.starts_with(b"-") {
        words.push(script);
    }
    let is_installed = |path: &Path| {
        path.iter()
            .any(|name| listed(PACKAGE_DIRS, name.as_bytes()))
    };
    words
        .into_iter()
        .map(|word| Path::new(OsStr::from_bytes(word)))
        .filter(|path| !is_installed(path))
        .collect()
}

/// Splits off a word, which may be in quotes.
fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let (end, line) = match line.trim_ascii_start() {
        [quote @ (b'"' | b'\''), rest @ ..] => (*quote, rest),
        line => (b' ', line),
    };
    let mut parts = line.splitn(2, |&byte| byte == end);
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::parse_config;

    #[test]
    fn a_setting_names_its_program_and_its_script() {
        for (config, expected) in [
            (
                "[hook \"a\"]\ncommand = ./check.sh src/",
                &["./check.sh"][..],
            ),
            (
                "[filter \"a\"]\nclean = /usr/bin/python3 'my tools/a.py'",
                &["/usr/bin/python3", "my tools/a.py"],
            ),
            ("[credential]\nhelper = !sh login.sh", &["login.sh"]),
            ("[filter \"a\"]\nclean = .venv/bin/python -m strip", &[]),
            ("[hook \"a\"]\ncommand = lint src/a.js", &[]),
            ("[user]\nname = ./a", &[]),
        ] {
            let settings = parse_config(config.as_bytes()).unwrap();
            assert_eq!(
                programs_named_by(&settings[0]),
                expected.iter().map(Path::new).collect::<Vec<_>>()
            );
        }
    }
}
