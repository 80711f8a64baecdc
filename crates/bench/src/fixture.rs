//! A throwaway home, the repositories in it, and commands that know of nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use crate::Result;
use crate::settings::Settings;

const DOTFILES: [(&str, &str); 11] = [
    (".bash_history", "git status\n"),
    (".bashrc", "alias ll='ls -l'\n"),
    (".profile", "export EDITOR=vi\n"),
    (
        ".gitconfig",
        "[user]\nname = Bench\nemail = bench@example.invalid\n[init]\ndefaultBranch = main\n",
    ),
    (".ssh/config", "ServerAliveInterval 60\n"),
    (".ssh/id_ed25519", "not a key\n"),
    (".aws/credentials", "[default]\n"),
    (".codex/config.toml", ""),
    (".config/gh/hosts.yml", "{}\n"),
    (".cache/pip/selfcheck.json", "{}\n"),
    (".local/share/notes.txt", "nothing yet\n"),
];

pub struct Fixture<'a> {
    pub settings: &'a Settings,
    pub home: PathBuf,
}

impl<'a> Fixture<'a> {
    /// `scripts/bench` removes the files, so that they go after an interrupt too.
    pub fn new(settings: &'a Settings, name: &str) -> Result<Self> {
        let home = Path::new(&settings.scratch).join(name);
        fs::create_dir(&home).map_err(|error| format!("{}: {error}", home.display()))?;
        for (path, text) in DOTFILES {
            write(home.join(path), text)?;
        }
        Ok(Self { settings, home })
    }

    pub fn repository(&self, name: &str) -> Result<PathBuf> {
        let dir = self.home.join("projects").join(name);
        fs::create_dir_all(&dir)?;
        self.run(&dir, &["git", "init", "--quiet"])?;
        Ok(dir)
    }

    pub fn ringfence(&self, flags: &[&str]) -> Vec<String> {
        words(&[&[&self.settings.ringfence, "run"], flags, &["--"]].concat())
    }

    pub fn command(&self, dir: &Path, argv: &[impl AsRef<str>]) -> Result<Command> {
        let path = format!("{}/bin:/usr/bin:/bin", self.settings.sysroot);
        let name = argv[0].as_ref();
        // Given a bare name and a new PATH, std would start this contender by a slower route than the rest.
        let program = std::env::split_paths(&path)
            .map(|dir| dir.join(name))
            .find(|file| file.is_file());
        let mut command = Command::new(program.ok_or_else(|| format!("{name} is not in {path}"))?);
        command
            .args(argv[1..].iter().map(AsRef::as_ref))
            .current_dir(dir)
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", &self.home)
            .env("LANG", "C.UTF-8");
        // Otherwise nono's time would include asking a server for updates.
        command
            .env("NONO_NO_UPDATE_CHECK", "1")
            .env("NONO_NO_PACK_UPDATE_HINTS", "1");
        Ok(command)
    }

    pub fn run(&self, dir: &Path, argv: &[impl AsRef<str>]) -> Result<Output> {
        succeeded(self.command(dir, argv)?.output()?)
    }

    pub fn sync(&self) -> Result {
        self.run(&self.home, &["sync", "--file-system", "."])
            .map(drop)
    }
}

pub fn succeeded(output: Output) -> Result<Output> {
    if output.status.success() {
        return Ok(output);
    }
    Err(format!(
        "{}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    )
    .into())
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn write(path: PathBuf, text: impl AsRef<[u8]>) -> Result {
    fs::create_dir_all(path.parent().ok_or("a file needs a directory")?)?;
    Ok(fs::write(path, text)?)
}

/// Lays `files` copies of `text` out as a source tree, 50 to a directory.
pub fn tree(root: &Path, files: usize, text: &str) -> Result {
    for file in 0..files {
        write(
            root.join(format!(
                "package{}/module{}/file{file}.txt",
                file / 1000,
                file / 50
            )),
            text,
        )?;
    }
    Ok(())
}

pub fn count_files(dir: &Path) -> Result<usize> {
    let mut count = 0;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        count += if entry.file_type()?.is_dir() {
            count_files(&entry.path())?
        } else {
            1
        };
    }
    Ok(count)
}
