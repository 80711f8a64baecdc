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
    /// `cgroup.procs`. The launcher opens it, because the command's process will have no right to.
    members: File,
}

pub struct Cgroups(Vec<Cgroup>);

fn write(dir: &Path, name: &str, value: u64) -> io::Result<()> {
    File::options()
        .write(true)
        .open(dir.join(name))?
        .write_all(value.to_string().as_bytes())
}

/// `memberships` is the text of `/proc/self/cgroup`, whose lines are `ID:CONTROLLERS:PATH`.
fn cgroup_dir(memberships: &str, controller: &str) -> Option<PathBuf> {
    let mut lines = memberships
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, path) = lines.find(|(controllers, _)| *controllers == controller)?;
    Some(
        Path::new(ROOT)
            .join(controller)
            .join(path.trim_start_matches('/')),
    )
}

impl Cgroups {
    /// Covers as many of `wanted` as the host allows.
    pub fn create(wanted: &[(Limit, u64)]) -> Self {
        if wanted.is_empty() {
            return Self(Vec::new());
        }
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own_cgroup = |controller| cgroup_dir(&memberships, controller);
        // The unified hierarchy of version 2 is listed without a controller.
        if let Some(own) = own_cgroup("")
            && let Some(cgroup) = Cgroup::create_v2(&own, wanted)
        {
            return Self(vec![cgroup]);
        }
        let mut cgroups = Vec::new();
        for &(limit, value) in wanted {
            if let Some(own) = own_cgroup(limit.name())
                && let Ok(cgroup) = Cgroup::create_v1(&own, limit, value)
            {
                cgroups.push(cgroup);
            }
        }
        Self(cgroups)
    }

    pub fn enforcer(&self, limit: Limit) -> Option<Enforcer> {
        self.0
            .iter()
            .find(|cgroup| cgroup.limits.contains(&limit))
            .map(|cgroup| cgroup.enforcer)
    }

    /// Moves the calling process into each cgroup.
    pub fn enter(&self) -> Result<(), Failure> {
        for cgroup in &self.0 {
            (&cgroup.members).write_all(b"0").step("enter the cgroup")?;
        }
        Ok(())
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

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_ours = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes());
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_ours && age() > Some(ABANDONED_AFTER) {
            // This fails, as it should, while the cgroup has members.
            let _ = fs::remove_dir(entry.path());
        }
    }
    Ok(())
}

impl Cgroup {
    fn make(parent: &Path, enforcer: Enforcer, limits: Vec<Limit>) -> io::Result<Self> {
        remove_abandoned(parent)?;
        let dir = parent.join(format!("{PREFIX}{}", ringfence_base::random::name()));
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
    fn create_v2(ours: &Path, wanted: &[(Limit, u64)]) -> Option<Self> {
        // Whether children of `dir` get the controllers, and we may move a process among them.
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
        // Moving to a sibling cgroup must not free the command from the limits that the caller is under.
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

    fn create_v1(ours: &Path, limit: Limit, value: u64) -> io::Result<Self> {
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
