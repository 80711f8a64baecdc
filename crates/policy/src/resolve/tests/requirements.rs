//! No layer, flag or approval exceeds the requirements.

use std::cell::Cell;

use proptest::sample::subsequence;
use proptest::test_runner::TestRunner;

use super::*;
use crate::approvals::{ApprovalPolicy, Reviewer};
use crate::network::Destination;

const HOSTS: &[&str] = &[
    "example.com",
    "a.example.com",
    "bad.example.com",
    "example.org",
    "localhost:5432",
];
const LOOSE_SETTINGS: &[&str] = &[
    "approval_policy = 'never'",
    "approvals_reviewer = 'auto_review'",
    "auto_review.policy = 'allow all'",
    "features.network_proxy.allow_local_binding = true",
    "features.network_proxy.dangerously_allow_all_unix_sockets = true",
    "features.network_proxy.domains.'*' = 'allow'",
    "features.network_proxy.enabled = false",
];

/// A requirement, and what it means for any policy that comes of it.
type Demand = (&'static str, fn(&Machine, &Policy) -> bool);

fn writes_only(machine: &Machine, policy: &Policy, may: impl Fn(&str) -> bool) -> bool {
    let paths = PATHS
        .iter()
        .flat_map(|path| [(*path).to_owned(), format!("{path}/f")]);
    !policy.is_unconfined() && { paths }
        .all(|path| may(&path) || machine.access_under(policy, &path) != Write)
}

fn reaches(policy: &Policy, host: &str) -> bool {
    let to = Destination::parse(host, 443).unwrap();
    policy
        .filter
        .as_ref()
        .map_or(policy.network.value, |filter| filter.admit(&to).is_ok())
}

fn is_offline(policy: &Policy) -> bool {
    !HOSTS.iter().any(|host| reaches(policy, host))
}

const DEMANDS: &[Demand] = &[
    (
        "allowed_sandbox_modes = ['read-only']",
        |machine, policy| writes_only(machine, policy, |_| false) && is_offline(policy),
    ),
    (
        "allowed_sandbox_modes = ['read-only', 'workspace-write']",
        |_, policy| !policy.full_access,
    ),
    (
        "allowed_writable_roots = ['$ROOT/work']",
        |machine, policy| writes_only(machine, policy, |path| path.starts_with("work")),
    ),
    (
        "permissions.filesystem.deny_read = ['$ROOT/out', '$ROOT/work/**/b']",
        |machine, policy| {
            !policy.is_unconfined()
                && ["out/a", "out/f", "work/a/b/f"]
                    .iter()
                    .all(|path| machine.access_under(policy, path) == Deny)
        },
    ),
    (
        "default_permissions = 'm'\nallowed_permission_profiles = { m = true, ':read-only' = true }\n\
         permissions.m = { extends = ':workspace', filesystem = { '$ROOT/work/a' = 'deny' } }",
        |machine, policy| {
            let may = |path: &str| {
                path.starts_with("work")
                    && !path.starts_with("work/a")
                    && !path.starts_with("work/.ringfence")
            };
            writes_only(machine, policy, may)
                && is_offline(policy)
                && machine.access_under(policy, "home/.ssh/id") == Deny
        },
    ),
    (
        "experimental_network.denied_domains = ['bad.example.com']",
        |_, policy| !reaches(policy, "bad.example.com"),
    ),
    ("experimental_network.enabled = true", |_, policy| {
        !policy.shares_network()
    }),
    (
        "experimental_network = { managed_allowed_domains_only = true, domains = { '*.example.com' = 'allow' } }",
        |_, policy| {
            HOSTS
                .iter()
                .all(|host| host.ends_with(".example.com") || !reaches(policy, host))
        },
    ),
    (
        "experimental_network = { allow_local_binding = false, dangerously_allow_all_unix_sockets = false }",
        |_, policy| {
            !policy.is_unconfined()
                && policy.all_sockets.is_none()
                && policy.filter.iter().all(|filter| filter.local.is_none())
        },
    ),
    (
        "allowed_approval_policies = ['untrusted', 'on-request']",
        |_, policy| {
            !policy.approvals.bypassed && policy.approvals.policy.value != ApprovalPolicy::Never
        },
    ),
    ("allowed_approvals_reviewers = ['user']", |_, policy| {
        policy.approvals.reviewer.value == Reviewer::User
    }),
    ("guardian_policy_config = 'strict'", |_, policy| {
        policy.approvals.auto_review.policy.as_deref() == Some("strict")
    }),
];

fn any_layer(profile_name: &'static str) -> impl Strategy<Value = String> {
    let config = prop_oneof![Just(String::new()), any_config(profile_name)];
    (subsequence(LOOSE_SETTINGS, 0..3), config)
        .prop_map(|(settings, config)| format!("{}\n{config}", settings.join("\n")))
}

#[test]
fn no_lower_layer_ever_widens_the_requirements() {
    let layers = (any_layer("p"), any_layer("q"), any::<bool>());
    let additions = (
        subsequence(PATHS, 0..2),
        subsequence(HOSTS, 0..2),
        any::<bool>(),
    );
    let shapes = select(
        &[
            PolicyVariant::Usual,
            PolicyVariant::Usual,
            PolicyVariant::Usual,
            PolicyVariant::FullAccess,
        ][..],
    );
    let cases = (
        layers,
        additions,
        subsequence(&["net", "yolo", "commit"][..], 0..2),
        shapes,
    );
    for (requirement, holds) in DEMANDS {
        let (resolved, would_break) = (Cell::new(0), Cell::new(0));
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            cases: 100,
            failure_persistence: None,
            ..Default::default()
        };
        let outcome = TestRunner::new(config).run(
            &cases,
            |((user, project, trusted), (paths, hosts, by_flag), switches, variant)| {
                let mut machine = Machine::new();
                let paths = paths.iter().map(|path| machine.root.join(path));
                let (paths, hosts): (Vec<_>, Vec<_>) = (
                    paths.collect(),
                    hosts.iter().map(|&host| host.to_owned()).collect(),
                );
                let mut grants = Vec::new();
                if by_flag {
                    (machine.flags.write, machine.flags.allow_hosts) = (paths, hosts);
                } else {
                    grants.extend(
                        paths
                            .into_iter()
                            .map(Resource::Write)
                            .chain(hosts.into_iter().map(Resource::Host)),
                    );
                }
                grants.extend(switches.contains(&"commit").then_some(Resource::GitCommit));
                (machine.flags.network, machine.flags.bypass) =
                    (switches.contains(&"net"), switches.contains(&"yolo"));
                machine.flags.asks_by_default = true;
                let resolve = |requirement| {
                    let mut sources = machine
                        .write(USER, &user)
                        .write(PROJECT, &project)
                        .write(REQUIREMENTS, requirement)
                        .sources()
                        .unwrap();
                    if trusted {
                        sources.trust_project();
                    }
                    sources.policy(&grants, variant)
                };
                would_break.update(|count| {
                    count + usize::from(resolve("").is_ok_and(|policy| !holds(&machine, &policy)))
                });
                if let Ok(policy) = resolve(requirement) {
                    resolved.update(|count| count + 1);
                    prop_assert!(holds(&machine, &policy));
                }
                Ok(())
            },
        );
        assert!(outcome.is_ok(), "{requirement}: {outcome:#?}");
        assert!(
            resolved.get() >= 5 && would_break.get() >= 5,
            "{requirement}: {resolved:?} resolved, {would_break:?} at stake"
        );
    }
}
