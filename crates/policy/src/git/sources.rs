//! Reads the config files that the host's git would read, with their includes.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringfence_base::Context;
use ringfence_base::paths::{read_regular, resolve};

use super::config::{Setting, parse};
use super::layout::{MAX_FILE_BYTES, path_value};

const MAX_FILES: usize = 1024;
/// Git fails on a deeper include.
const MAX_INCLUDE_DEPTH: usize = 10;

/// Keys that name a file or a directory that git reads.
const INPUT_KEYS: [(&str, &str); 6] = [
    ("core", "hookspath"),
    ("core", "excludesfile"),
    ("core", "attributesfile"),
    ("commit", "template"),
    ("init", "templatedir"),
    ("mailmap", "file"),
];

/// Some config files and all that they include. Conditional includes count as if their condition held.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Present or not.
    pub files: Vec<PathBuf>,
    pub settings: Vec<Setting>,
    /// There were too many files, or one was too large.
    pub is_partial: bool,
}

/// The user's and the system's git configuration, which applies to every repository.
#[derive(Clone, Debug, Default)]
pub struct GlobalGitConfig {
    pub config: Config,
    home: Option<PathBuf>,
    search_path: OsString,
    /// Where each git on the search path is installed. A launch does not look for them; `with_installed_gits` does.
    prefixes: Vec<PathBuf>,
}

pub fn read_settings(file: &Path) -> io::Result<Vec<Setting>> {
    let text = read_regular(file, MAX_FILE_BYTES)?;
    if let Some(settings) = parse(&text) {
        return Ok(settings);
    }
    let lines = text.split(|&byte| byte == b'\n');
    Ok(lines.filter_map(parse_line_leniently).collect())
}

/// Parses one line of a file that our parser rejects, but git may accept. The line's section is
/// unknown, so `path` is taken for `include.path` and any other name for one in `core`. A setting may
/// follow section headers on the same line.
fn parse_line_leniently(line: &[u8]) -> Option<Setting> {
    let after_headers = (0..line.len())
        .filter(|&at| line[at] == b']')
        .map(|at| at + 1)
        .take(8);
    let mut settings = [0]
        .into_iter()
        .chain(after_headers)
        .filter_map(|start| parse(&[b"[core]", &line[start..]].concat())?.pop());
    let setting = settings.next()?;
    let section = if setting.name == "path" {
        "include"
    } else {
        "core"
    };
    Some(Setting {
        section: section.to_owned(),
        ..setting
    })
}

/// The setting that `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n` give, if `name` is the first of these.
fn from_variable(context: &Context, name: &OsStr, key: &OsStr) -> Option<Setting> {
    let number = name.as_bytes().strip_prefix(b"GIT_CONFIG_KEY_")?;
    let value = context.variable(OsStr::from_bytes(&[b"GIT_CONFIG_VALUE_", number].concat()))?;
    let (head, name) = key.to_str()?.rsplit_once('.')?;
    let (section, subsection) = match head.split_once('.') {
        Some((section, subsection)) => (section, Some(subsection.into())),
        None => (head, None),
    };
    Some(Setting {
        section: section.to_ascii_lowercase(),
        subsection,
        name: name.to_ascii_lowercase(),
        value: Some(value.as_bytes().into()),
    })
}

/// The home of the account `name`, if `/etc/passwd` lists it.
fn home_of(name: &[u8]) -> Option<PathBuf> {
    let accounts = std::fs::read("/etc/passwd").ok()?;
    let mut lines = accounts.split(|&byte| byte == b'\n');
    let line = lines.find(|line| line.split(|&byte| byte == b':').next() == Some(name))?;
    Some(OsStr::from_bytes(line.split(|&byte| byte == b':').nth(5)?).into())
}

impl GlobalGitConfig {
    pub(crate) fn of(context: &Context) -> Self {
        let mut global = Self {
            home: context.home().map(Into::into),
            search_path: context.variable("PATH".as_ref()).unwrap_or_default().into(),
            ..Self::default()
        };
        let files = [
            Some("/etc/gitconfig".into()),
            context.path_in("GIT_CONFIG_SYSTEM").map(Into::into),
            context.config_home().map(|dir| dir.join("git/config")),
            context.home().map(|home| home.join(".gitconfig")),
            context.path_in("GIT_CONFIG_GLOBAL").map(Into::into),
        ];
        let mut config = global.read(files.into_iter().flatten());
        for setting in context
            .variables
            .iter()
            .filter_map(|(name, key)| from_variable(context, name, key))
        {
            global.add_includes(&mut config, &setting, Path::new("/"), 0);
            config.settings.push(setting);
        }
        global.config = config;
        global
    }

    /// The config files, with all that they include.
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.config.files
    }

    /// The config files, with all that they include, and the other paths in them that git reads.
    pub(crate) fn needed_paths(&self) -> Vec<PathBuf> {
        let is_input = |setting: &&Setting| {
            INPUT_KEYS
                .iter()
                .any(|(section, key)| setting.is(section, key))
        };
        let mut paths = self.config.files.clone();
        for value in self
            .config
            .settings
            .iter()
            .filter(is_input)
            .filter_map(path_value)
        {
            paths.extend(self.expand(value));
        }
        paths.retain(|path| path.is_absolute());
        paths
    }

    /// Adds the system config of each git on the search path, and the includes that start with `%(prefix)`.
    #[must_use]
    pub fn with_installed_gits(&self) -> Self {
        let mut all = self.clone();
        for dir in std::env::split_paths(&self.search_path).filter(|dir| dir.is_absolute()) {
            let git = dir.join("git");
            if git.is_file() {
                let program = resolve(&git).path;
                all.prefixes.extend(
                    [dir.parent(), program.ancestors().nth(2)]
                        .into_iter()
                        .flatten()
                        .map(Into::into),
                );
            }
        }
        all.prefixes.sort();
        all.prefixes.dedup();
        let mut config = self.config.clone();
        for setting in &self.config.settings {
            if setting.text().starts_with(b"%(prefix)") {
                all.add_includes(&mut config, setting, Path::new("/"), 0);
            }
        }
        for prefix in &all.prefixes {
            all.add_file(&mut config, prefix.join("etc/gitconfig"), 0);
        }
        Self { config, ..all }
    }

    /// What a path in a setting can mean, once `~`, `~USER` or `%(prefix)` is expanded.
    pub(super) fn expand(&self, path: &Path) -> Vec<PathBuf> {
        let mut names = path.iter();
        let homes: Vec<PathBuf> = match names.next().map(OsStr::as_bytes) {
            Some(b"~") => self.home.iter().cloned().collect(),
            Some([b'~', user @ ..]) => home_of(user).into_iter().collect(),
            // `%(prefix)//a` is the absolute path `/a`.
            Some(b"%(prefix)") if path.as_os_str().as_bytes().starts_with(b"%(prefix)//") => {
                vec!["/".into()]
            }
            Some(b"%(prefix)") => self.prefixes.clone(),
            _ => return vec![path.into()],
        };
        homes
            .iter()
            .map(|home| home.join(names.as_path()))
            .collect()
    }

    /// Reads `files` and all that they include.
    pub fn read(&self, files: impl IntoIterator<Item = PathBuf>) -> Config {
        let mut config = Config::default();
        for file in files {
            self.add_file(&mut config, file, 0);
        }
        config
    }

    /// What `file` includes, without its own settings.
    pub fn included_by(&self, file: &Path) -> Config {
        let mut config = Config {
            files: vec![file.into()],
            ..Config::default()
        };
        for setting in read_settings(file).unwrap_or_default() {
            self.add_includes(&mut config, &setting, file, 0);
        }
        config
    }

    fn add_file(&self, config: &mut Config, file: PathBuf, depth: usize) {
        if depth > MAX_INCLUDE_DEPTH || config.files.contains(&file) {
            return;
        }
        if config.files.len() == MAX_FILES {
            config.is_partial = true;
            return;
        }
        config.files.push(file.clone());
        match read_settings(&file) {
            Ok(settings) => {
                for setting in settings {
                    self.add_includes(config, &setting, &file, depth);
                    config.settings.push(setting);
                }
            }
            // Git cannot read the file either.
            Err(error) if error.raw_os_error().is_some() => {}
            Err(_) => {
                config.is_partial |= file
                    .metadata()
                    .is_ok_and(|found| found.len() > MAX_FILE_BYTES)
            }
        }
    }

    fn add_includes(&self, config: &mut Config, setting: &Setting, file: &Path, depth: usize) {
        if (setting.is("include", "path") || setting.is("includeif", "path"))
            && let Some(path) = path_value(setting)
        {
            for included in self.expand(path) {
                self.add_file(config, file.with_file_name("").join(included), depth + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_expand_as_git_expands_them() {
        let global = GlobalGitConfig {
            home: Some("/home/me".into()),
            prefixes: vec!["/opt/git".into()],
            ..Default::default()
        };
        let root = std::process::Command::new("sh")
            .args(["-c", "printf %s ~root/a"])
            .env_clear()
            .output()
            .unwrap();
        for (written, expected) in [
            ("~/a", "/home/me/a"),
            ("~root/a", &String::from_utf8(root.stdout).unwrap()),
            ("%(prefix)/a", "/opt/git/a"),
            ("%(prefix)//a", "/a"),
            ("a/~", "a/~"),
        ] {
            assert_eq!(global.expand(Path::new(written)), [Path::new(expected)]);
        }
    }
}
