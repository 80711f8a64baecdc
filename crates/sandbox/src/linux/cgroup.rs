//! A cgroup for one launch, wherever the caller is allowed to make one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::channel::{Failure, Step};
use crate::limits::{Enforcer, Limit};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "ringfence-";
/// An empty cgroup of ours that is older than this was left by a launcher that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

struct Cgroup {
    dir: PathBuf,
    enforcer: Enforcer,
    limits: Vec<Limit>,
    /// Opened here, because the command will have no right to.
    members: File,
}

pub struct Cgroups(Vec<Cgroup>);

fn write(dir: &Path, name: &str, value: u64) -> io::Result<()> {
    File::options()
        .write(true)
        .open(dir.join(name))?
        .write_all(value.to_string().as_bytes())
}

impl Cgroups {
    /// Covers as many of `wanted` as the host allows.
    pub fn create(wanted: &[(Limit, u64)]) -> Self {
        if wanted.is_empty() {
            return Self(Vec::new());
        }
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let ours = |controller: &str| {
            let mut lines = memberships
                .lines()
                .filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (_, path) = lines.find(|(controllers, _)| *controllers == controller)?;
            Some(
                Path::new(ROOT)
                    .join(controller)
                    .join(path.trim_start_matches('/')),
            )
        };
        if let Some(unified) = ours("").and_then(|ours| Cgroup::unified(&ours, wanted)) {
            return Self(vec![unified]);
        }
        Self(
            wanted
                .iter()
                .filter_map(|&(limit, value)| {
                    Cgroup::legacy(&ours(limit.name())?, limit, value).ok()
                })
                .collect(),
        )
    }

    pub fn enforcer(&self, limit: Limit) -> Option<Enforcer> {
        self.0
            .iter()
            .find(|cgroup| cgroup.limits.contains(&limit))
            .map(|cgroup| cgroup.enforcer)
    }

    pub fn enter(&self) -> Result<(), Failure> {
        self.0
            .iter()
            .try_for_each(|cgroup| (&cgroup.members).write_all(b"0"))
            .step("enter the cgroup")
    }

    pub fn reached(&self) -> Vec<Limit> {
        self.0
            .iter()
            .flat_map(|cgroup| {
                cgroup
                    .limits
                    .iter()
                    .copied()
                    .filter(|&limit| cgroup.reached(limit))
            })
            .collect()
    }
}

impl Cgroup {
    fn make(parent: &Path, enforcer: Enforcer, limits: Vec<Limit>) -> io::Result<Self> {
        for entry in fs::read_dir(parent)?.flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(PREFIX.as_bytes())
                && age() > Some(ABANDONED_AFTER)
            {
                // This fails, as it should, while the cgroup has members.
                let _ = fs::remove_dir(entry.path());
            }
        }
        let dir = parent.join(format!("{PREFIX}{}", crate::launcher::random_name()?));
        fs::create_dir(&dir)?;
        let members = File::options().write(true).open(dir.join("cgroup.procs"));
        let members = members.inspect_err(|_| drop(fs::remove_dir(&dir)))?;
        Ok(Self {
            dir,
            enforcer,
            limits,
            members,
        })
    }

    /// A cgroup that has processes cannot have children with controllers, so ours goes beside it.
    fn unified(ours: &Path, wanted: &[(Limit, u64)]) -> Option<Self> {
        let delegates = |dir: &&Path| {
            let enabled =
                fs::read_to_string(dir.join("cgroup.subtree_control")).unwrap_or_default();
            wanted
                .iter()
                .all(|&(limit, _)| enabled.split_whitespace().any(|name| name == limit.name()))
                && rustix::fs::access(dir.join("cgroup.procs"), rustix::fs::Access::WRITE_OK)
                    .is_ok()
        };
        let parent = ours
            .ancestors()
            .take(2)
            .filter(|dir| dir.starts_with(ROOT))
            .find(delegates)?;
        let cgroup = Self::make(
            parent,
            Enforcer::CgroupV2,
            wanted.iter().map(|&(limit, _)| limit).collect(),
        )
        .ok()?;
        // Moving next door must not free the command from the limits that the caller is under.
        for name in [
            "memory.max",
            "memory.high",
            "memory.swap.max",
            "pids.max",
            "cpu.max",
        ] {
            if let Ok(value) = fs::read_to_string(ours.join(name)) {
                fs::write(cgroup.dir.join(name), value).ok()?;
            }
        }
        for &(limit, value) in wanted {
            let name = format!("{}.max", limit.name());
            let inherited = fs::read_to_string(cgroup.dir.join(&name))
                .ok()?
                .trim()
                .parse()
                .unwrap_or(u64::MAX);
            write(&cgroup.dir, &name, value.min(inherited)).ok()?;
            if limit == Limit::Memory {
                // Absent on a kernel that does not account for swap.
                let _ = write(&cgroup.dir, "memory.swap.max", 0);
            }
        }
        Some(cgroup)
    }

    fn legacy(ours: &Path, limit: Limit, value: u64) -> io::Result<Self> {
        let cgroup = Self::make(ours, Enforcer::CgroupV1, vec![limit])?;
        if limit == Limit::Memory {
            write(&cgroup.dir, "memory.limit_in_bytes", value)?;
            let _ = write(&cgroup.dir, "memory.memsw.limit_in_bytes", value);
        } else {
            write(&cgroup.dir, "pids.max", value)?;
        }
        Ok(cgroup)
    }

    fn reached(&self, limit: Limit) -> bool {
        let (file, counter) = match (limit, self.enforcer) {
            (Limit::Memory, Enforcer::CgroupV2) => ("memory.events", "oom_kill "),
            (Limit::Memory, _) => ("memory.oom_control", "oom_kill "),
            _ => ("pids.events", "max "),
        };
        let events = fs::read_to_string(self.dir.join(file)).unwrap_or_default();
        events
            .lines()
            .any(|line| line.strip_prefix(counter).is_some_and(|count| count != "0"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.dir);
    }
}
