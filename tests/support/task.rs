//! Runs `ringfence task` in a world, and looks for what it has left.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Host, Ran, World};

impl World {
    /// `file` is the task file's text. It is put outside the workspace, and so needs no trust.
    pub fn task_command(&self, host: Host, file: &str, flags: &[&str]) -> Command {
        fs::write(self.outside.join("task.toml"), file).unwrap();
        self.ringfence(
            host,
            "task",
            &[&["$OUT/task.toml", "--json"], flags].concat(),
        )
    }

    pub fn task(&self, host: Host, file: &str, flags: &[&str]) -> Ran {
        Ran::of(&mut self.task_command(host, file, flags))
    }

    pub fn clones(&self) -> Vec<PathBuf> {
        match fs::read_dir(self.home.join(".local/state/ringfence-clones")) {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Whether any process has this world's `HOME`.
    pub fn is_busy(&self) -> bool {
        let home = format!("HOME={}\0", self.home.display());
        fs::read_dir("/proc").unwrap().flatten().any(|process| {
            let environment = fs::read(process.path().join("environ")).unwrap_or_default();
            String::from_utf8_lossy(&environment).contains(&home)
        })
    }
}
