//! Decides how a policy is enforced on a Linux host. It reads the file system, but changes nothing.

mod guarantees;
mod network_files;
mod report;
mod rights;
mod snapshot;
mod verdict;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::Error;
use ringfence_base::paths::{Found, Normalised};
use ringfence_base::text::escaped;
use ringfence_policy::{Access, GitAccess, Kind, PACKAGE_SETTINGS, Policy, Rule, Rules};

pub(crate) use self::rights::Right;
pub(crate) use self::view::{Mount, MountSource, View};
use crate::Part;
use crate::linux::host::Host;
use crate::linux::pid_range::PidRange;

/// The first Landlock ABIs with each of these abilities.
pub(crate) mod abi {
    /// Moving and linking files between directories (Linux 5.19).
    pub const REFER: u32 = 2;
    /// Keeping signals and abstract sockets within the sandbox (Linux 6.12).
    pub const SCOPES: u32 = 6;
    /// Rules on connecting to socket files.
    pub const SOCKET_FILES: u32 = 9;
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The resolved policy, with the rules of the package caches as this host can provide them.
    pub policy: Arc<Policy>,
    pub host: Host,
    pub(crate) isolation: Isolation,
    /// `None` without the gate.
    pub(crate) gate: Option<GateConfig>,
    /// What Landlock allows init, the gate and the command.
    pub(crate) rights: Vec<Right>,
    /// A deny rule that stays exact only if the gate performs every open.
    pub needs_gated_reads: Option<Rule>,
}

/// What separates the command from the host's mounts, processes, IPC objects and network.
#[derive(Clone, Debug)]
pub(crate) enum Isolation {
    Namespaces(Namespaces),
    /// The command runs in the host's namespaces, and the gate emulates private ones. A policy that confines
    /// nothing also runs this way, without the gate.
    NoNamespaces {
        /// The host's directory in which the launcher makes the command's private one.
        scratch_parent: Option<PathBuf>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Namespaces {
    pub view: View,
    /// The private tmpfs that is the command's temporary directory.
    pub temp_dir: Option<PathBuf>,
    /// The private trees in which the command may write without the gate.
    ungated_trees: Vec<PathBuf>,
}

/// What the gate does besides guarding changes to files, which it always does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GateConfig {
    /// It performs every open, and not only those for writing.
    pub gates_reads: bool,
    /// There are no mount, PID and IPC namespaces, so it keeps the command to its own files, processes and objects.
    pub emulates_namespaces: bool,
    /// There is no network namespace, so it allows only TCP sockets that are bound to the loopback device.
    pub confines_to_loopback: bool,
    /// The command is in the host's network namespace, so it has to tell the host's listeners from the command's.
    pub shares_host_network: bool,
    /// Neither a PID namespace nor Landlock keeps signals inside, so it checks the target of each.
    pub scopes_signals: bool,
    /// Landlock does not check connections to socket files, so it makes each itself.
    pub checks_socket_files: bool,
    /// It keeps a refused call waiting while the launcher asks for an approval.
    pub asks_approval: bool,
    /// `pidfd_getfd` is not available, so it creates each socket itself and keeps a copy.
    pub creates_sockets: bool,
    /// Which process ids are the command's. Init sets this, once it has chosen them.
    pub pids: PidRange,
}

impl GateConfig {
    fn new(policy: &Policy, host: &Host, needs_gated_reads: bool) -> Self {
        let no_namespaces = host.no_namespaces.is_some();
        Self {
            gates_reads: needs_gated_reads || no_namespaces,
            emulates_namespaces: no_namespaces,
            confines_to_loopback: no_namespaces && !policy.shares_network(),
            shares_host_network: no_namespaces || policy.shares_network(),
            scopes_signals: no_namespaces && host.landlock_abi < abi::SCOPES,
            checks_socket_files: host.landlock_abi < abi::SOCKET_FILES
                || policy.all_sockets.is_some(),
            asks_approval: policy.pauses,
            creates_sockets: !host.borrows_descriptors,
            pids: PidRange::default(),
        }
    }
}

impl Plan {
    pub fn new(resolved: &Arc<Policy>, host: &Host) -> Result<Self, Error> {
        let policy = match resolved.caches {
            Some(_) => Arc::new(resolved.with_caches(host.cache_mode())),
            None => resolved.clone(),
        };
        let mut plan = Self {
            policy: policy.clone(),
            host: host.clone(),
            isolation: Isolation::NoNamespaces {
                scratch_parent: None,
            },
            gate: None,
            rights: Vec::new(),
            needs_gated_reads: None,
        };
        if policy.is_unconfined() {
            return Ok(plan);
        }
        let rules = &policy.rules;
        let denials = Denials::sort(rules);
        refuse_unenforceable(&policy, host, &denials.beyond_landlock)?;

        // With `--deny-snapshot`, a denial need only cover what exists at launch.
        let is_exact = policy.deny_snapshot.is_none();
        if is_exact {
            plan.needs_gated_reads = denials.beyond_landlock.first().copied().cloned();
        }
        if host.no_gate.is_none() {
            plan.gate = Some(GateConfig::new(
                &policy,
                host,
                plan.needs_gated_reads.is_some(),
            ));
        }

        let mut withheld: &[&Rule] = &[];
        let mut frozen = Vec::new();
        if is_exact && !plan.gates_reads() {
            withheld = &denials.by_landlock;
            frozen = settings_directories(rules);
        }
        plan.rights = rights::of(rules, withheld, &frozen);
        if policy.all_sockets.is_some() {
            plan.rights.push(Right::Connect("/".into()));
        }

        plan.isolation = match host.no_namespaces {
            None => Isolation::Namespaces(plan.plan_namespaces(withheld)?),
            Some(_) => Isolation::NoNamespaces {
                scratch_parent: temp_dir(rules),
            },
        };
        Ok(plan)
    }

    /// Also adds the Landlock rights on the files that are mounted over the host's.
    fn plan_namespaces(&mut self, withheld: &[&Rule]) -> Result<Namespaces, Error> {
        let policy = &self.policy;
        let rules = &policy.rules;
        let mut masks = Vec::new();
        if policy.deny_snapshot.is_some() {
            masks = snapshot::glob_matches(policy)?;
        }
        if self.gate.is_none()
            && self.host.landlock_abi < abi::SOCKET_FILES
            && policy.all_sockets.is_none()
        {
            masks.extend(snapshot::host_sockets(rules));
        }

        let mut texts = network_files::of(policy);
        for (path, _) in &texts {
            self.rights.push(Right::Read(path.clone()));
        }
        for (path, text) in rules.copies() {
            texts.push((path.to_owned(), text.to_owned()));
            self.rights.push(Right::ReadCopy(path.to_owned()));
        }

        // Landlock's rights pass down through mount points, so a tree with a mount of the host's in it stays gated.
        let ungated = private_trees(rules).filter(|tree| {
            rules
                .beneath(&tree.path)
                .all(|inner| inner.access == Access::Deny)
        });
        let pin_ancestors = self.gate.is_none();
        Ok(Namespaces {
            view: View::of(policy, masks, texts, withheld, pin_ancestors),
            temp_dir: temp_dir(rules),
            ungated_trees: ungated.map(|tree| tree.path.clone()).collect(),
        })
    }

    pub fn is_confined(&self) -> bool {
        self.uses(Part::Namespaces) || self.uses(Part::Gate)
    }

    pub fn uses(&self, part: Part) -> bool {
        match part {
            Part::Namespaces => matches!(self.isolation, Isolation::Namespaces(_)),
            Part::Gate => self.gate.is_some(),
            Part::Overlays => self
                .policy
                .caches
                .as_ref()
                .is_some_and(|caches| caches.layers().next().is_some()),
        }
    }

    pub fn gates_reads(&self) -> bool {
        self.gate.is_some_and(|config| config.gates_reads)
    }

    /// Where the command may write without the gate.
    pub(crate) fn ungated_trees(&self) -> &[PathBuf] {
        match &self.isolation {
            Isolation::Namespaces(namespaces) => &namespaces.ungated_trees,
            Isolation::NoNamespaces { .. } => &[],
        }
    }
}

/// The writable trees that are the command's own, such as `/tmp` and `/dev/shm`.
fn private_trees(rules: &Rules) -> impl Iterator<Item = &Rule> {
    rules
        .iter()
        .filter(|rule| rule.kind == Kind::Private && rule.access == Access::Write)
}

fn temp_dir(rules: &Rules) -> Option<PathBuf> {
    let rule = private_trees(rules)
        .filter(|rule| rule.path != *"/dev/pts")
        .last()?;
    Some(rule.path.clone())
}

/// Whether a denial hides something of the host's that would otherwise be readable.
fn hides_something(rules: &Rules, rule: &Rule) -> bool {
    let is_shown = |around: &Rule| around.access != Access::Deny && around.kind != Kind::Private;
    rule.access == Access::Deny
        && !matches!(
            rule.kind,
            Kind::Kernel | Kind::Private | Kind::SystemCredential | Kind::SnapshotSecret
        )
        && is_shown(rules.around(&rule.path))
}

/// The deny rules that hide something, by what can keep them exact while the host changes files.
///
/// Landlock only grants, so it hides a path by granting its siblings one by one. That cannot work
/// where the command must read siblings that it has yet to create.
struct Denials<'a> {
    by_landlock: Vec<&'a Rule>,
    /// Globs, and paths inside a writable tree. Only the gate can keep these exact.
    beyond_landlock: Vec<&'a Rule>,
}

impl<'a> Denials<'a> {
    fn sort(rules: &'a Rules) -> Self {
        let can_gain_entries = |rule: &&Rule| {
            rule.found != Found::File
                && (rule.access == Access::Write || rule.kind == Kind::Private)
        };
        let writable_trees: Vec<&Rule> = rules.iter().filter(can_gain_entries).collect();
        let mut denials = Self {
            by_landlock: Vec::new(),
            beyond_landlock: rules.globs().iter().map(|glob| &glob.rule).collect(),
        };
        for rule in rules.iter().filter(|rule| hides_something(rules, rule)) {
            if !writable_trees
                .iter()
                .any(|tree| rule.path.is_within(&tree.path))
            {
                denials.by_landlock.push(rule);
                continue;
            }
            // A copy that is mounted on a cache's overlay stays there, whatever the host does beneath.
            let is_copy_on_overlay =
                rule.origin == PACKAGE_SETTINGS && rules.around(&rule.path).kind == Kind::Cache;
            if !is_copy_on_overlay {
                denials.beyond_landlock.push(rule);
            }
        }
        denials
    }
}

/// The directories in which Landlock can keep a settings file that the host creates or replaces from being read.
fn settings_directories(rules: &Rules) -> Vec<&Path> {
    let is_read_only = |dir: &&Path| {
        let mut above = dir.upward().filter_map(|at| rules.at(at));
        rules.region(dir).access == Access::Read
            && above.all(|rule| rule.access != Access::Write && rule.kind != Kind::Private)
    };
    rules.settings_directories().filter(is_read_only).collect()
}

/// Fails if this host would enforce less than the user has asked for.
fn refuse_unenforceable(
    policy: &Policy,
    host: &Host,
    beyond_landlock: &[&Rule],
) -> Result<(), Error> {
    if host.landlock_abi == 0 {
        return Err(Error::new(
            "this kernel does not offer Landlock, without which Ringfence confines nothing",
        )
        .help("use Linux 5.13 or later, with `landlock` in the `lsm=` boot parameter"));
    }
    let Some(no_gate) = &host.no_gate else {
        return Ok(());
    };
    if let Some(no_namespaces) = &host.no_namespaces {
        let message =
            format!("there are neither namespaces ({no_namespaces}) nor the gate ({no_gate})");
        let namespaces = host.remedy(Part::Namespaces);
        let gate = host.remedy(Part::Gate);
        return Err(Error::new(message).help(format!(
            "for namespaces, {namespaces}\nfor the gate, {gate}"
        )));
    }
    let needs_gate = |what: String| {
        Error::new(format!(
            "{what} needs the gate, which is missing: {no_gate}"
        ))
    };
    if policy.git.value == GitAccess::Commit
        && policy
            .rules
            .iter()
            .any(|rule| rule.kind == Kind::Repository)
    {
        let help = "`--write .git` allows commits without the gate, but leaves git's hooks and config unguarded";
        return Err(needs_gate("committing safely".to_owned())
            .at(&policy.git.origin)
            .help(help));
    }
    if policy.deny_snapshot.is_some() {
        return Ok(());
    }
    // A mount can only cover what exists.
    let rules = &policy.rules;
    let is_glob = |rule: &Rule| rules.globs().iter().any(|glob| glob.rule.path == rule.path);
    let denials = beyond_landlock
        .iter()
        .copied()
        .filter(|rule| is_glob(rule) || rule.found == Found::Absent);
    let read_only = rules.iter().filter(|rule| {
        (rule.access, rule.found) == (Access::Read, Found::Absent)
            && rules.around(&rule.path).access == Access::Write
    });
    match denials
        .chain(read_only)
        .find(|rule| rule.origin.is_written())
    {
        Some(rule) => Err(needs_gate(format!("the rule on {}", escaped(&rule.path)))
            .at(&rule.origin)
            .help("`--deny-snapshot` accepts rules that cover only what exists at launch")),
        None => Ok(()),
    }
}
