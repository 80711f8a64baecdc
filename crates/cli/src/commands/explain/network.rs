//! What `ringfence explain` says of hosts.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::Path;

use ringfence_base::text::escaped;
use ringfence_base::url::Url;
use ringfence_base::{Error, Origin};
use ringfence_policy::Policy;
use ringfence_policy::denials::{Reason, RefusedBy};
use ringfence_policy::network::{Destination, Filter, Host, Refusal};
use serde_json::{Value, json};

use super::{allowed_or_denied, print_verdict};
use crate::output::{JSON_VERSION, print_json};

const HTTPS_PORT: u16 = 443;

/// A host or URL that the user asks about.
pub struct Target {
    to: Destination,
    /// Set if it is a URL.
    url_path: Option<String>,
}

fn default_port(scheme: &str) -> u16 {
    match scheme {
        "http" | "ws" => 80,
        "ftp" => 21,
        "ssh" => 22,
        "git" => 9418,
        _ => HTTPS_PORT,
    }
}

fn invalid_host(text: &str, problem: impl Display) -> Error {
    Error::new(format!("`{}` {problem}", escaped(text)))
}

/// Whether an allow rule names exactly `host`.
fn is_named_by_a_rule(policy: &Policy, host: &Host) -> bool {
    let Some(filter) = &policy.filter else {
        return false;
    };
    filter
        .allow
        .iter()
        .any(|rule| rule.value.is_exact() && rule.value.covers_host(host))
}

/// The rule that allows a connection, in the same form as one that refuses it.
fn allowed_by(rule: String, origin: &Origin) -> Reason {
    Reason {
        refused_by: RefusedBy::NetworkRule,
        rule,
        origin: origin.to_string(),
        why: None,
        remedy: None,
    }
}

impl Target {
    /// `None` if `word` is meant as a path: it exists, or does not look like a host.
    pub fn of(word: &Path, policy: &Policy) -> Result<Option<Self>, Error> {
        let Some(text) = word.to_str() else {
            return Ok(None);
        };
        if let Some(url) = Url::split(text) {
            let host = url.host_and_port();
            let to = Destination::parse(host, default_port(url.scheme))
                .map_err(|problem| invalid_host(host, problem))?;
            let url_path = Some(url.path().to_owned());
            return Ok(Some(Self { to, url_path }));
        }
        if text.contains('/') || policy.start_dir.join(word).symlink_metadata().is_ok() {
            return Ok(None);
        }
        let has_port = text
            .rsplit_once(':')
            .is_some_and(|(_, port)| port.parse::<u64>().is_ok());
        let to = match Destination::parse(text, HTTPS_PORT) {
            Ok(to) => to,
            Err(problem) if has_port => return Err(invalid_host(text, problem)),
            Err(_) => return Ok(None),
        };
        if text.contains(['.', ':'])
            || to.host.is_localhost()
            || is_named_by_a_rule(policy, &to.host)
        {
            return Ok(Some(Self { to, url_path: None }));
        }
        Ok(None)
    }

    /// The rule that allows it, or the refusal that a command would get.
    fn judge(&self, policy: &Policy) -> Result<Reason, Box<Refusal>> {
        let Some(filter) = &policy.filter else {
            if policy.network.value {
                return Ok(allowed_by(
                    "network open".to_owned(),
                    &policy.network.origin,
                ));
            }
            return Err(Refusal::network_off(&policy.network.origin, &self.to));
        };
        // A client connects to this machine by address, without using the proxy's variables.
        let to = &match &self.to.host {
            Host::Address(address) => filter.destination_of((*address, self.to.port).into()),
            name if name.is_localhost() => {
                filter.destination_of((Ipv4Addr::LOCALHOST, self.to.port).into())
            }
            _ => self.to.clone(),
        };
        let rule = filter.admit(to)?;
        let mut notes = Vec::new();
        match ringfence_sandbox::resolve_and_judge(filter, to) {
            Ok(Ok(_addresses)) => {}
            Ok(Err(refusal)) => return Err(refusal),
            Err(why) => notes.push(format!("its addresses are not judged ({why})")),
        }
        if let Some(path) = &self.url_path {
            filter.admit_request(to, "GET", path)?;
        }
        if let Some(origin) = filter.inspects(to) {
            notes.push(format!(
                "the proxy ends TLS and judges each request, because of {origin}"
            ));
        }
        let reason = allowed_by(format!("{} = allow", rule.value), &rule.origin);
        if notes.is_empty() {
            return Ok(reason);
        }
        Ok(reason.because(notes.join("; ")))
    }

    /// Prints whether a command could connect to it, and by which rule.
    pub fn explain(&self, policy: &Policy, as_json: bool) -> Result<(), Error> {
        let verdict = self.judge(policy);
        let is_allowed = verdict.is_ok();
        let reason = verdict.unwrap_or_else(|refusal| refusal.reason);
        if as_json {
            return print_json(&json!({
                "version": JSON_VERSION,
                "host": self.to.host.to_string(),
                "port": self.to.port,
                "connect": is_allowed,
                "rule": reason.rule,
                "origin": reason.origin,
                "why": reason.why,
                "allow_with": reason.allow_with(),
            }));
        }
        let mut rows = vec![
            ("connect", allowed_or_denied(is_allowed)),
            ("rule", reason.rule),
            ("origin", reason.origin),
        ];
        if let Some(why) = reason.why {
            rows.push(("why", why));
        }
        if let Some(remedy) = reason.remedy {
            rows.push(("allow", remedy.to_string()));
        }
        let may_be_file = self.url_path.is_none()
            && self.to.port == HTTPS_PORT
            && matches!(self.to.host, Host::Name(_));
        if may_be_file && !is_allowed {
            rows.push((
                "note",
                format!("for a file of this name, write ./{}", self.to.host),
            ));
        }
        print_verdict(&self.to.to_string(), rows)
    }
}

fn list(items: &[impl Display]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    format!("[{}]", items.join(", "))
}

/// Each rule of a filter: its kind, what it applies to, and its origin.
pub fn rules(filter: &Filter) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    let mut add = |kind: &str, subject: &str, origin: &Origin| {
        rows.push([kind.to_owned(), subject.to_owned(), origin.to_string()]);
    };
    for rule in &filter.allow {
        add("allow", &rule.value.to_string(), &rule.origin);
    }
    for rule in &filter.deny {
        add("deny", &rule.value.to_string(), &rule.origin);
    }
    for cap in &filter.caps {
        add("within", &list(&cap.value), &cap.origin);
    }
    if let Some(origin) = &filter.local {
        add(
            "local",
            "allowed hosts may have non-public addresses",
            origin,
        );
    }
    if let Some(origin) = &filter.limited {
        add("limited", "only GET, HEAD and OPTIONS", origin);
    }
    for (hosts, rules) in &filter.requests {
        add(
            "requests",
            &format!("{} {}", hosts.value, list(rules)),
            &hosts.origin,
        );
    }
    for credential in &filter.credentials {
        let subject = format!(
            "{} in `{}` to {}",
            credential.variable.value, credential.header, credential.to
        );
        add("credential", &subject, &credential.variable.origin);
    }
    rows
}

/// The value of `network` in `explain --json`.
pub fn json(policy: &Policy) -> Value {
    let rules = policy.filter.iter().flat_map(rules).map(
        |[kind, subject, origin]| json!({ "kind": kind, "subject": subject, "origin": origin }),
    );
    json!({
        "enabled": policy.network.value,
        "origin": policy.network.origin.to_string(),
        "filtered": policy.filter.is_some(),
        "rules": rules.collect::<Vec<_>>(),
        "published": policy.published,
    })
}
