//! A real terminal to type into and read from.

use super::{Ran, WAIT_TIMEOUT, World};

/// A tmux server of the test's own, with bash in its one window.
pub struct Terminal(pub World);

impl Terminal {
    pub fn new() -> Self {
        Self::of(World::new())
    }

    pub fn of(world: World) -> Self {
        world
            .host("echo 'PS1=\"${NAME:-outer}> \"; HISTFILE=' > ~/.bashrc")
            .ok();
        let screen = Self(world);
        screen.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "150",
            "-y",
            "60",
            "bash --rcfile ~/.bashrc",
        ]);
        screen.prompt("outer>");
        screen
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        Ran::of(
            self.0
                .program("tmux")
                .arg("-S")
                .arg(self.0.outside.join("tmux"))
                .args(arguments)
                .env("SHELL", "/bin/sh"),
        )
        .ok()
        .stdout
    }

    pub fn press(&self, keys: &str) {
        self.tmux(&["send-keys", keys]);
    }

    /// Types `line`, and presses Enter.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    /// What is on the screen.
    pub fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits until the screen passes `test`. `wanted` describes that, should it never happen.
    #[track_caller]
    pub fn until(&self, wanted: &str, test: impl Fn(&str) -> bool) {
        let start = std::time::Instant::now();
        while !test(&self.text()) {
            assert!(
                start.elapsed() < WAIT_TIMEOUT,
                "no {wanted:?} on this screen:\n{}",
                self.text()
            );
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// Waits for a whole line.
    #[track_caller]
    pub fn shows(&self, line: &str) {
        self.until(line, |text| {
            text.lines().any(|shown| shown.trim_end() == line)
        });
    }

    /// Waits until the screen ends with `prompt`.
    #[track_caller]
    pub fn prompt(&self, prompt: &str) {
        self.until(prompt, |text| text.trim_end().ends_with(prompt));
    }

    /// A terminal with an interactive bash in the sandbox.
    pub fn inner_shell(flag: &str) -> Self {
        let screen = Self::new();
        screen.enter(&format!(
            "$RINGFENCE run {flag} --env NAME=inner -- bash --rcfile ~/.bashrc -i"
        ));
        screen.prompt("inner>");
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self
            .0
            .program("tmux")
            .arg("-S")
            .arg(self.0.outside.join("tmux"))
            .arg("kill-server")
            .output();
    }
}
