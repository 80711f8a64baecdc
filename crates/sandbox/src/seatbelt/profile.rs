//! A profile as it is handed to `sandbox-exec`. Its text holds only constants of this program. Every path, pattern
//! and port is a parameter, so none can inject a rule.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_policy::network::{Destination, Host};
use ringfence_policy::{Access, Kind, Policy};

/// What is known only at launch.
pub struct LaunchContext {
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
    pub fn compile(policy: &Policy, context: &LaunchContext) -> Result<Self, Error> {
        let mut profile = Self {
            text: include_str!("platform.sb").to_owned(),
            parameters: Vec::new(),
        };
        profile.add_files(policy, context)?;
        profile.add_network(policy, context);
        profile.heading("This launch");
        let program = profile.filter("literal", &context.program);
        profile.rule("allow file-read*", &program);
        if let Some(terminal) = &context.terminal {
            let terminal = profile.filter("literal", terminal);
            profile.rule("allow file-read* file-write* file-ioctl", &terminal);
        }
        let mark = profile.filter("global-name", &context.mark);
        profile.rule("allow mach-lookup", &mark);
        profile.text.extend(["\n", include_str!("closing.sb")]);
        Ok(profile)
    }

    /// For `sandbox-exec`, before the command.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut arguments = vec!["-p".into(), self.text.clone().into()];
        for (index, value) in self.parameters.iter().enumerate() {
            let mut definition = OsString::from(format!("-DP{index}="));
            definition.push(value);
            arguments.push(definition);
        }
        arguments.push("--".into());
        arguments
    }

    /// Adds `value` as a parameter, and returns a filter that refers to it.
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

    fn add_network(&mut self, policy: &Policy, context: &LaunchContext) {
        self.heading("Sockets and the network");
        // Outermost first, as for files: all sockets means all that can be seen.
        if policy.all_sockets.is_some() {
            for rule in policy.rules.iter() {
                let action = if rule.access == Access::Deny {
                    "deny network-outbound"
                } else {
                    "allow network-outbound"
                };
                self.socket_rule(action, "remote", "subpath", &rule.path);
            }
        }
        for dir in &context.scratch {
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
        for port in context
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

/// The allowed ports of the host's loopback, to which clients connect without the proxy. Those whose requests the
/// proxy has to inspect are left out.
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
