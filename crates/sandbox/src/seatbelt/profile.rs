//! A profile as it is handed to `sandbox-exec`. Its text is made of this program's own words: every path, pattern
//! and port is a parameter.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_policy::network::{Destination, Host};
use ringfence_policy::{Access, Kind, Policy};

/// What is known only at launch.
pub struct Site {
    /// This program, which starts the command from inside.
    pub program: PathBuf,
    /// The command's own temporary directories.
    pub scratch: Vec<PathBuf>,
    /// What the proxy has put there for the command to read.
    pub files: Vec<PathBuf>,
    pub terminal: Option<PathBuf>,
    pub proxy_port: Option<u16>,
    /// A Mach service that does not exist, and that only this sandbox may look up.
    pub mark: String,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub text: String,
    /// The text calls the first `P0`.
    pub parameters: Vec<OsString>,
}

impl Profile {
    pub fn compile(policy: &Policy, site: &Site) -> Result<Self, Error> {
        let mut profile = Self {
            text: include_str!("platform.sb").to_owned(),
            parameters: Vec::new(),
        };
        profile.add_files(policy, site)?;
        profile.add_network(policy, site);
        profile.heading("This launch");
        let program = profile.filter("literal", &site.program);
        profile.rule("allow file-read*", &program);
        if let Some(terminal) = &site.terminal {
            let terminal = profile.filter("literal", terminal);
            profile.rule("allow file-read* file-write* file-ioctl", &terminal);
        }
        let mark = profile.filter("global-name", &site.mark);
        profile.rule("allow mach-lookup", &mark);
        profile.text.extend(["\n", include_str!("closing.sb")]);
        Ok(profile)
    }

    /// For `sandbox-exec`, before the command.
    pub fn arguments(&self) -> Vec<OsString> {
        let definition = |(index, value): (usize, &OsString)| {
            [format!("-DP{index}=").as_ref(), value.as_os_str()].join(OsStr::new(""))
        };
        let definitions = self.parameters.iter().enumerate().map(definition);
        ["-p".into(), self.text.clone().into()]
            .into_iter()
            .chain(definitions)
            .chain(["--".into()])
            .collect()
    }

    pub(super) fn filter(&mut self, kind: &'static str, value: impl AsRef<OsStr>) -> String {
        self.parameters.push(value.as_ref().into());
        format!("({kind} (param \"P{}\"))", self.parameters.len() - 1)
    }

    pub(super) fn rule(&mut self, action: &'static str, filter: &str) {
        let _ = writeln!(self.text, "({action} {filter})");
    }

    pub(super) fn heading(&mut self, title: &'static str) {
        let _ = writeln!(self.text, "\n;; {title}.");
    }

    fn socket_rule(
        &mut self,
        action: &'static str,
        end: &'static str,
        kind: &'static str,
        path: &Path,
    ) {
        let path = self.filter(kind, path);
        self.rule(action, &format!("({end} unix-socket {path})"));
    }

    fn add_network(&mut self, policy: &Policy, site: &Site) {
        self.heading("Sockets and the network");
        // Outermost first, as for files: all sockets means all that can be seen.
        for rule in policy.rules.iter().filter(|_| policy.all_sockets.is_some()) {
            let action = if rule.access == Access::Deny {
                "deny network-outbound"
            } else {
                "allow network-outbound"
            };
            self.socket_rule(action, "remote", "subpath", &rule.path);
        }
        for dir in &site.scratch {
            self.socket_rule(
                "allow network-bind network-inbound",
                "local",
                "subpath",
                dir,
            );
            self.socket_rule("allow network-outbound", "remote", "subpath", dir);
        }
        for socket in policy.rules.iter().filter(|rule| rule.kind == Kind::Socket) {
            self.socket_rule("allow network-outbound", "remote", "literal", &socket.path);
        }
        if policy.shares_network() {
            return self.text.push_str(include_str!("open-network.sb"));
        }
        for port in &policy.published {
            let address = self.filter("local tcp", format!("localhost:{port}"));
            self.rule("allow network-bind network-inbound", &address);
        }
        for port in site
            .proxy_port
            .into_iter()
            .chain(policy.published.iter().copied())
            .chain(host_ports(policy))
        {
            let address = self.filter("remote tcp", format!("localhost:{port}"));
            self.rule("allow network-outbound", &address);
        }
    }
}

/// The allowed ports of the host's loopback, for which clients pass the proxy by. Not those whose requests it
/// has to read.
fn host_ports(policy: &Policy) -> Vec<u16> {
    let Some(filter) = &policy.filter else {
        return Vec::new();
    };
    let is_open = |&port: &u16| {
        let to = Destination {
            host: Host::localhost(),
            port,
        };
        filter.admit(&to).is_ok() && filter.inspects(&to).is_none()
    };
    filter
        .allow
        .iter()
        .filter_map(|rule| rule.value.port)
        .filter(is_open)
        .collect()
}
