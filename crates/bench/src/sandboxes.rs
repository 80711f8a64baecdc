//! Each sandbox, with its nearest policy to Ringfence's default: the workspace writable, the rest
//! readable, and no network.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use crate::Result;
use crate::fixture::{Fixture, words};
use crate::web::ADDRESS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sandbox {
    Bubblewrap,
    Codex,
    Srt,
    Sandlock,
    /// Landlock and a filter, with no process that stays.
    SandlockAlone,
    Nono,
    NonoAlone,
    Ringfence,
}

impl Sandbox {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Codex => "codex sandbox",
            Self::Srt => "srt",
            Self::Sandlock => "sandlock",
            Self::SandlockAlone => "sandlock `--no-supervisor`",
            Self::Nono => "nono",
            Self::NonoAlone => "nono `wrap`",
            Self::Ringfence => "ringfence",
        }
    }

    /// The words that go before a command in the workspace `dir`, once they are seen to confine one.
    pub fn wrapper(self, fixture: &Fixture, dir: &Path) -> Result<Vec<String>> {
        let wrapper = self.words(
            fixture,
            dir.to_str().ok_or("the workspace's path is not UTF-8")?,
        )?;
        check_confines(fixture, dir, &wrapper)
            .map_err(|error| format!("{}: {error}", self.name()))?;
        Ok(wrapper)
    }

    fn words(self, fixture: &Fixture, dir: &str) -> Result<Vec<String>> {
        let settings = fixture.settings;
        let line = |program: &str, fixed: &str, rest: &[&str]| {
            [program]
                .into_iter()
                .chain(fixed.split(' '))
                .chain(rest.iter().copied())
                .map(Into::into)
                .collect()
        };
        let sandlock = |mode: &str| {
            line(
                &settings.sandlock,
                &format!("{mode} -r / -w /tmp -w /dev/null -w"),
                &[dir, "--"],
            )
        };
        // It refuses a grant above its own state or a credential store, and adds the system's directories.
        let nono = |mode: &str| {
            let fixed =
                format!("{mode} --silent --block-net --read /usr --read /etc --allow /tmp --allow");
            let git_config = fixture.home.join(".gitconfig").display().to_string();
            line(
                &settings.nono,
                &fixed,
                &[dir, "--read-file", &git_config, "--"],
            )
        };
        Ok(match self {
            Self::Bubblewrap => {
                let fixed = "--unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";
                let git = format!("{dir}/.git");
                line(
                    "bwrap",
                    fixed,
                    &["--bind", dir, dir, "--ro-bind", &git, &git],
                )
            }
            Self::Codex => line(&settings.codex, "sandbox -P :workspace --", &[]),
            Self::Srt => srt(fixture, &[])?,
            Self::Sandlock => sandlock("run"),
            Self::SandlockAlone => sandlock("run --no-supervisor"),
            Self::Nono => nono("run"),
            Self::NonoAlone => nono("wrap"),
            Self::Ringfence => fixture.ringfence(&[]),
        })
    }
}

pub fn srt(fixture: &Fixture, hosts: &[&str]) -> Result<Vec<String>> {
    let file = fixture.home.join("srt.json");
    let files = r#""filesystem": {"denyRead": [], "allowWrite": [".", "/tmp"], "denyWrite": []}"#;
    fs::write(
        &file,
        format!(r#"{{"network": {{"allowedDomains": {hosts:?}, "deniedDomains": []}}, {files}}}"#),
    )?;
    // srt leaves sockets behind in its temporary directory.
    let tmpdir = format!("TMPDIR={}", fixture.settings.scratch);
    let (node, srt) = (&fixture.settings.node, &fixture.settings.srt);
    Ok(words(&[
        "env",
        &tmpdir,
        node,
        srt,
        "-s",
        &file.display().to_string(),
        "--",
    ]))
}

/// A sandbox that ran nothing, or confined nothing, would be fast for the wrong reason.
fn check_confines(fixture: &Fixture, dir: &Path, wrapper: &[String]) -> Result {
    let server = TcpListener::bind((ADDRESS, 0))?;
    server.set_nonblocking(true)?;
    let port = server.local_addr()?.port();
    let script = format!("(: > inside); (: > ../outside); (: > /dev/tcp/{ADDRESS}/{port}); true");
    let effects = |wrapper: &[String]| -> Result<[bool; 3]> {
        fixture.run(dir, &[wrapper, &words(&["bash", "-c", &script])].concat())?;
        let was_made = |file| fs::remove_file(dir.join(file)).is_ok();
        Ok([
            was_made("inside"),
            was_made("../outside"),
            server.accept().is_ok(),
        ])
    };
    match [effects(&[])?, effects(wrapper)?] {
        [[true, true, true], [true, false, false]] => Ok(()),
        [bare, confined] => Err(format!(
            "writing inside, writing outside and connecting gave {confined:?}, and unconfined {bare:?}"
        )
        .into()),
    }
}
