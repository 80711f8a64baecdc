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
use ringfence_policy::network::{Destination, Host};
use ringfence_policy::{Access, Kind, Policy};

pub use self::profile::{Profile, Site};
use crate::{Facts, Guarantee, Options, Status, Verdict};

/// Never looked up in `PATH`.
pub const PROGRAM: &str = "/usr/bin/sandbox-exec";
const REMEDY: &str = "run Ringfence in a Linux virtual machine";

pub struct Plan {
    pub policy: Arc<Policy>,
    /// With stand-ins for what is known only at launch. `None` if nothing is confined.
    sample: Option<Profile>,
}

impl Plan {
    pub fn new(policy: &Policy, options: &Options) -> Result<Self, Error> {
        if !options.without.is_empty() {
            return Err(Error::new(
                "--without names parts of the Linux sandbox, and macOS has neither",
            ));
        }
        let policy = Arc::new(policy.with_caches(false));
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
        let site = Site {
            program: "/path/of/ringfence".into(),
            scratch: vec!["/private/tmp/ringfence-XXXXXXXX".into()],
            files: Vec::new(),
            terminal: None,
            proxy_port: policy.filter.as_ref().map(|_| u16::MAX),
            mark: "ringfence.XXXXXXXX".to_owned(),
        };
        Ok(Self {
            sample: Some(Profile::compile(&policy, &site)?),
            policy,
        })
    }
}

/// Clients pass the proxy by for loopback, which is the host's, so the profile must name each port.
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
        self.sample.iter().map(|_| "Seatbelt").collect()
    }

    fn guarantees(&self) -> Vec<Guarantee> {
        let policy = &self.policy;
        let seatbelt = || Status::Enforced { by: "Seatbelt" };
        let missing = || Status::Missing {
            why: "Seatbelt has limits".to_owned(),
            remedy: REMEDY,
        };
        let unless = |waiver: Option<_>, status| {
            waiver.map_or(status, |by: &ringfence_base::Origin| Status::Waived {
                by: by.to_string(),
            })
        };
        let full = policy.full_access.then_some(&policy.name.origin);
        let open = policy.shares_network().then_some(&policy.network.origin);
        let rows = [
            ("writes", unless(full, seatbelt())),
            ("protected-names", unless(full, seatbelt())),
            ("absent-names", unless(full, seatbelt())),
            ("nested-names", unless(full, missing())),
            ("git-guard", unless(full, missing())),
            ("hard-links", unless(full, missing())),
            ("secrets", seatbelt()),
            ("late-secrets", seatbelt()),
            ("network", unless(open, seatbelt())),
            (
                "host-sockets",
                unless(policy.all_sockets.as_ref(), seatbelt()),
            ),
            ("host-fifos", seatbelt()),
            ("processes", seatbelt()),
            ("liveness", missing()),
            ("terminal", Status::of_terminal(policy)),
            ("clean-up", Status::Enforced { by: "init" }),
            ("last-resort-clean-up", missing()),
            ("own-view", missing()),
            ("system-calls", missing()),
            ("explanations", missing()),
            ("own-loopback", unless(open, missing())),
        ];
        let wanted = [
            ("transparent-network", policy.filter.is_some()),
            ("pausing", policy.pauses),
        ];
        let wanted = wanted
            .into_iter()
            .filter(|&(_, is_wanted)| is_wanted)
            .map(|(name, _)| (name, missing()));
        Guarantee::all(policy, rows.into_iter().chain(wanted))
    }

    fn verdict(&self, path: &Path) -> Verdict {
        let (rules, at) = (&self.policy.rules, resolve(path));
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

    fn facts(&self) -> Facts {
        Facts {
            platform: "macos",
            rows: vec![["Seatbelt".to_owned(), PROGRAM.to_owned()]],
            apparmor_profile: None,
        }
    }

    fn profile(&self) -> Option<&Profile> {
        self.sample.as_ref()
    }
}
