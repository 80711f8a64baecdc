//! Decides how a policy is enforced through Seatbelt, macOS's sandbox. It makes no call that only macOS has, so
//! it builds, and is tested, everywhere.

mod files;
mod pattern;
mod profile;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_base::paths::resolve;
use ringfence_policy::caches::CacheMode;
use ringfence_policy::network::{Destination, Host};
use ringfence_policy::{Access, Kind, Policy};

pub use self::profile::{LaunchContext, Profile};
use crate::{Guarantee, HostFacts, Options, Status, Verdict};

/// Never looked up in `PATH`.
pub const PROGRAM: &str = "/usr/bin/sandbox-exec";
const REMEDY: &str = "run Ringfence in a Linux virtual machine";

pub struct Plan {
    pub policy: Arc<Policy>,
    /// The profile, with placeholders for what is known only at launch. `None` if nothing is confined.
    sample: Option<Profile>,
}

impl Plan {
    pub fn new(policy: &Policy, options: &Options) -> Result<Self, Error> {
        Self::with_cache_mode(policy, options, CacheMode::Separate)
    }

    /// macOS has no overlay mounts, so `cache_mode` is never `Overlaid`.
    pub(crate) fn with_cache_mode(
        policy: &Policy,
        options: &Options,
        cache_mode: CacheMode,
    ) -> Result<Self, Error> {
        if !options.without.is_empty() {
            return Err(Error::new(
                "--without names parts of the Linux sandbox, and macOS has neither",
            ));
        }
        let policy = Arc::new(policy.with_caches(cache_mode));
        if policy.is_unconfined() {
            return Ok(Self {
                policy,
                sample: None,
            });
        }
        if let Some(rule) = policy
            .rules
            .iter()
            .find(|rule| rule.kind == Kind::Repository)
        {
            return Err(Error::new(
                "committing safely needs git's config judged key by key, which Seatbelt cannot do",
            )
            .at(&rule.origin)
            .help("`--write .git` allows commits, but leaves git's hooks and config unguarded"));
        }
        check_loopback(&policy)?;
        let context = LaunchContext {
            program: "/path/of/ringfence".into(),
            scratch: vec!["/private/tmp/ringfence-XXXXXXXX".into()],
            files: Vec::new(),
            terminal: None,
            proxy_port: policy.filter.as_ref().map(|_| u16::MAX),
            mark: "ringfence.XXXXXXXX".to_owned(),
        };
        Ok(Self {
            sample: Some(Profile::compile(&policy, &context)?),
            policy,
        })
    }
}

/// Clients bypass the proxy for loopback, which on macOS is the host's, so the profile must name each allowed port.
fn check_loopback(policy: &Policy) -> Result<(), Error> {
    let Some(filter) = &policy.filter else {
        return Ok(());
    };
    let hosts = [
        Host::localhost(),
        Host::of(std::net::Ipv4Addr::LOCALHOST.into()),
    ];
    let mut whole = filter
        .allow
        .iter()
        .filter(|rule| rule.value.is_exact() && rule.value.port.is_none());
    if let Some(rule) = whole.find(|rule| hosts.iter().any(|host| rule.value.covers_host(host))) {
        return Err(Error::new("on macOS, loopback is allowed port by port")
            .at(&rule.origin)
            .help("name a port, as in localhost:5432"));
    }
    let mut published = policy
        .published
        .iter()
        .flat_map(|&port| hosts.clone().map(|host| Destination { host, port }));
    match published.find_map(|to| filter.deny.iter().find(|rule| rule.value.covers(&to))) {
        Some(rule) => Err(Error::new(
            "on macOS, a published port is the host's, and this one is denied",
        )
        .at(&rule.origin)),
        None => Ok(()),
    }
}

impl crate::Plan for Plan {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn layers(&self) -> Vec<&'static str> {
        match self.sample {
            Some(_) => vec!["Seatbelt"],
            None => Vec::new(),
        }
    }

    fn guarantees(&self) -> Vec<Guarantee> {
        let policy = &self.policy;
        let seatbelt = || Status::Enforced { by: "Seatbelt" };
        let missing = || Status::Missing {
            why: "Seatbelt has limits".to_owned(),
            remedy: REMEDY,
        };
        let waived_if = |is_waived: bool, by: &ringfence_base::Origin, status| {
            if is_waived {
                Status::Waived { by: by.to_string() }
            } else {
                status
            }
        };
        let unless_full_access =
            |status| waived_if(policy.full_access, &policy.name.origin, status);
        let unless_open_network =
            |status| waived_if(policy.shares_network(), &policy.network.origin, status);
        let host_sockets = match &policy.all_sockets {
            Some(origin) => Status::Waived {
                by: origin.to_string(),
            },
            None => seatbelt(),
        };
        let mut rows = vec![
            ("writes", unless_full_access(seatbelt())),
            ("protected-names", unless_full_access(seatbelt())),
            ("absent-names", unless_full_access(seatbelt())),
            ("nested-names", unless_full_access(missing())),
            ("git-guard", unless_full_access(missing())),
            ("hard-links", unless_full_access(missing())),
            ("secrets", seatbelt()),
            ("late-secrets", seatbelt()),
            ("network", unless_open_network(seatbelt())),
            ("host-sockets", host_sockets),
            ("host-fifos", seatbelt()),
            ("processes", seatbelt()),
            ("liveness", missing()),
            ("terminal", Status::of_terminal(policy)),
            ("clean-up", Status::Enforced { by: "init" }),
            ("last-resort-clean-up", missing()),
            ("own-view", missing()),
            ("system-calls", missing()),
            ("explanations", missing()),
            ("own-loopback", unless_open_network(missing())),
        ];
        if policy.filter.is_some() {
            rows.push(("transparent-network", missing()));
        }
        if policy.pauses {
            rows.push(("pausing", missing()));
        }
        Guarantee::all(policy, rows)
    }

    fn verdict(&self, path: &Path) -> Verdict {
        let rules = &self.policy.rules;
        let at = resolve(path);
        let rule = files::verdict(rules, &at.path);
        let is_kept_absent = |dir: &std::path::PathBuf| at.path.starts_with(dir) && !dir.exists();
        let (access, note) = if self.sample.is_none() {
            (Access::Write, None)
        } else if rule.access == Access::Write && files::pinned(rules).keys().any(is_kept_absent) {
            (
                Access::Read,
                Some(
                    "its directory could hold a protected name, so it must be made outside the sandbox",
                ),
            )
        } else {
            (rule.access, None)
        };
        Verdict {
            path: at.path,
            access,
            rule,
            note,
        }
    }

    fn facts(&self) -> HostFacts {
        HostFacts {
            platform: "macos",
            rows: vec![["Seatbelt".to_owned(), PROGRAM.to_owned()]],
            apparmor_profile: None,
        }
    }

    fn profile(&self) -> Option<&Profile> {
        self.sample.as_ref()
    }
}
