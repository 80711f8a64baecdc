//! What `ringfence explain` says of hosts.

use std::path::Path;

use ringfence_base::Error;
use ringfence_base::text::escaped;
use ringfence_policy::Policy;
use ringfence_policy::denials::Reason;
use ringfence_policy::network::{Destination, Filter, Host, Refusal};
use serde_json::{Value, json};

use crate::output::{JSON_VERSION, print, print_json, table};

pub struct Target {
    to: Destination,
    /// That of a URL.
    path: Option<String>,
}

impl Target {
    /// `None` if `word` is meant as a path: it exists, or does not look like a host.
    pub fn of(word: &Path, policy: &Policy) -> Result<Option<Self>, Error> {
        let Some(text) = word.to_str() else {
            return Ok(None);
        };
        if let Some((scheme, rest)) = text.split_once("://") {
            let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
            let port = [
                ("http", 80),
                ("ws", 80),
                ("ftp", 21),
                ("ssh", 22),
                ("git", 9418),
            ]
            .into_iter()
            .find(|&(name, _)| name == scheme);
            let authority = authority.rsplit('@').next().unwrap_or(authority);
            let to = Destination::parse(authority, port.map_or(443, |(_, port)| port))
                .map_err(|problem| Error::new(format!("`{}` {problem}", escaped(authority))))?;
            return Ok(Some(Self {
                to,
                path: Some(
                    path.split(['?', '#'])
                        .next()
                        .filter(|path| !path.is_empty())
                        .unwrap_or("/")
                        .to_owned(),
                ),
            }));
        }
        if text.contains('/') || policy.start_dir.join(word).symlink_metadata().is_ok() {
            return Ok(None);
        }
        let has_port = text
            .rsplit_once(':')
            .is_some_and(|(_, port)| port.parse::<u64>().is_ok());
        let is_named = |to: &Destination| {
            policy
                .filter
                .iter()
                .flat_map(|filter| &filter.allow)
                .any(|rule| rule.value.is_exact() && rule.value.covers_host(&to.host))
        };
        match Destination::parse(text, 443) {
            Ok(to) if text.contains(['.', ':']) || to.host.is_localhost() || is_named(&to) => {
                Ok(Some(Self { to, path: None }))
            }
            Err(problem) if has_port => Err(Error::new(format!("`{}` {problem}", escaped(text)))),
            _ => Ok(None),
        }
    }

    /// The rule that allows it, or the refusal that a command would get.
    fn judge(&self, policy: &Policy) -> Result<Reason, Box<Refusal>> {
        let allowed = |rule, origin: &dyn ToString, why| Reason {
            rule,
            origin: origin.to_string(),
            why,
            allow_with: None,
        };
        let filter = match &policy.filter {
            Some(filter) => filter,
            None if policy.network.value => {
                return Ok(allowed(
                    "network open".to_owned(),
                    &policy.network.origin,
                    None,
                ));
            }
            None => return Err(Refusal::network_off(&policy.network.origin, &self.to)),
        };
        // Clients reach this machine without the proxy's variables, by address.
        let to = &match self.to.host {
            Host::Address(address) => filter.destination_of((address, self.to.port).into()),
            ref name if name.is_localhost() => {
                filter.destination_of(([127, 0, 0, 1], self.to.port).into())
            }
            _ => self.to.clone(),
        };
        let rule = filter.admit(to)?;
        let mut notes = Vec::new();
        match ringfence_sandbox::resolve_and_judge(filter, to) {
            Ok(addresses) => drop(addresses?),
            Err(why) => notes.push(format!("its addresses are not judged ({why})")),
        }
        self.path
            .as_ref()
            .map_or(Ok(()), |path| filter.admit_request(to, "GET", path))?;
        notes.extend(filter.inspects(to).map(|origin| {
            format!("the proxy ends TLS and judges each request, because of {origin}")
        }));
        Ok(allowed(
            format!("{} = allow", rule.value),
            &rule.origin,
            Some(notes.join("; ")).filter(|notes| !notes.is_empty()),
        ))
    }

    pub fn explain(&self, policy: &Policy, as_json: bool) -> Result<(), Error> {
        let verdict = self.judge(policy);
        let (
            allowed,
            Reason {
                rule,
                origin,
                why,
                allow_with,
            },
        ) = (
            verdict.is_ok(),
            verdict.unwrap_or_else(|refusal| refusal.reason),
        );
        if as_json {
            let (host, port) = (self.to.host.to_string(), self.to.port);
            return print_json(&json!({
                "version": JSON_VERSION, "host": host, "port": port, "connect": allowed,
                "rule": rule, "origin": origin, "why": why, "allow_with": allow_with,
            }));
        }
        let may_be_file = self.path.is_none()
            && !allowed
            && self.to.port == 443
            && matches!(self.to.host, Host::Name(_));
        let rows = [
            (
                "connect",
                Some(if allowed { "allowed" } else { "denied" }.to_owned()),
            ),
            ("rule", Some(rule)),
            ("origin", Some(origin)),
            ("why", why),
            ("allow", allow_with),
            (
                "note",
                may_be_file.then(|| format!("for a file of this name, write ./{}", self.to.host)),
            ),
        ];
        let rows: Vec<_> = rows
            .into_iter()
            .filter_map(|(name, value)| Some([format!("  {name}"), value?]))
            .collect();
        print(&format!("{}\n{}", self.to, table(&rows)))
    }
}

/// Each rule of a filter: its kind, what it applies to, and its origin.
pub fn rules(filter: &Filter) -> Vec<[String; 3]> {
    let row = |kind: &str, subject: String, origin: &dyn ToString| {
        [kind.to_owned(), subject, origin.to_string()]
    };
    let list = |items: Vec<String>| format!("[{}]", items.join(", "));
    let hosts = [("allow", &filter.allow), ("deny", &filter.deny)].into_iter();
    let mut rows: Vec<_> = hosts
        .flat_map(|(kind, rules)| {
            rules
                .iter()
                .map(move |rule| row(kind, rule.value.to_string(), &rule.origin))
        })
        .collect();
    rows.extend(filter.caps.iter().map(|cap| {
        row(
            "within",
            list(cap.value.iter().map(ToString::to_string).collect()),
            &cap.origin,
        )
    }));
    rows.extend(filter.local.iter().map(|origin| {
        row(
            "local",
            "allowed hosts may have non-public addresses".to_owned(),
            origin,
        )
    }));
    rows.extend(
        filter
            .limited
            .iter()
            .map(|origin| row("limited", "only GET, HEAD and OPTIONS".to_owned(), origin)),
    );
    for (hosts, rules) in &filter.requests {
        rows.push(row(
            "requests",
            format!(
                "{} {}",
                hosts.value,
                list(rules.iter().map(ToString::to_string).collect())
            ),
            &hosts.origin,
        ));
    }
    for credential in &filter.credentials {
        let subject = format!(
            "{} in `{}` to {}",
            credential.variable.value, credential.header, credential.to
        );
        rows.push(row("credential", subject, &credential.variable.origin));
    }
    rows
}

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
