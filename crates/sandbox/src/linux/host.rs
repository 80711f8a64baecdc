//! Which parts of the sandbox this host supports, and how the user can get those that it lacks.

use std::{fs, io};

use ringfence_base::Error;
use ringfence_policy::caches::CacheMode;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid};

use crate::channel::{Failure, Step};
use crate::{HostFacts, Part};

/// Makes Ringfence behave as on a kernel with an older Landlock, so that those paths can be tested.
const ABI_CAP: &str = "RINGFENCE_MAX_LANDLOCK_ABI";

/// Each part counts as available until a launch finds otherwise: trying is the only reliable test.
#[derive(Clone, Debug)]
pub struct Host {
    /// Zero without Landlock.
    pub landlock_abi: u32,
    /// Why there are no namespaces, if there are none.
    pub no_namespaces: Option<String>,
    /// Why there is no gate, if there is none.
    pub no_gate: Option<String>,
    has_overlays: bool,
    /// Whether the directory of the workspace's package caches can be made and locked.
    pub(crate) has_cache_store: bool,
    /// Whether `pidfd_getfd` works. Docker's default filter refuses it.
    pub(crate) borrows_descriptors: bool,
    /// The parts that the user, rather than the host, turned off.
    by_choice: Vec<Part>,
}

/// Microsoft's kernels, and WSL1's imitation of one, say so in their release.
fn wsl_version() -> Option<u8> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    match release.trim_end() {
        release if release.ends_with("-Microsoft") => Some(1),
        release if release.contains("-microsoft-") || release.contains("WSL2") => Some(2),
        _ => None,
    }
}

fn sysctl(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// The kernel's Landlock ABI, lowered to [`ABI_CAP`] if that is set.
fn landlock_abi() -> Result<u32, Error> {
    let abi = ringfence_sys::landlock_abi().unwrap_or(0);
    let Some(cap) = std::env::var_os(ABI_CAP) else {
        return Ok(abi);
    };
    match cap.to_str().and_then(|cap| cap.parse().ok()) {
        Some(cap) => Ok(abi.min(cap)),
        None => Err(Error::new(format!("{ABI_CAP} must be a whole number"))),
    }
}

impl Host {
    /// Makes only the checks that are cheap. A launch finds out the rest.
    pub fn detect(without: &[Part]) -> Result<Self, Error> {
        let landlock_abi = landlock_abi()?;
        if landlock_abi == 0 && wsl_version() == Some(1) {
            return Err(
                Error::new("this is WSL1, which has no Linux kernel to confine a command")
                    .help("use WSL2: in PowerShell, run `wsl --set-version DISTRIBUTION 2`"),
            );
        }
        let borrowed = rustix::process::pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|us| rustix::process::pidfd_getfd(&us, 0, PidfdGetfdFlags::empty()));
        let mut host = Self {
            landlock_abi,
            no_namespaces: None,
            no_gate: None,
            has_overlays: true,
            has_cache_store: true,
            borrows_descriptors: borrowed.is_ok(),
            by_choice: without.to_vec(),
        };
        // The gate reads paths from the command's memory. Reading a byte of our own shows whether the call is allowed.
        if let Err(errno) =
            ringfence_sys::process::read_memory(getpid(), ABI_CAP.as_ptr() as u64, &mut [0])
        {
            host.disable(
                Part::Gate,
                format!("cannot read a process's memory: {errno}"),
            );
        }
        host.check_tracing();
        for &part in without {
            host.disable(part, "turned off by --without".to_owned());
        }
        Ok(host)
    }

    pub(crate) fn cache_mode(&self) -> CacheMode {
        if !self.has_cache_store {
            CacheMode::Unavailable
        } else if self.has_overlays && self.no_namespaces.is_none() {
            CacheMode::Overlaid
        } else {
            CacheMode::Separate
        }
    }

    /// Leaves `part` out of every later plan.
    pub(crate) fn disable(&mut self, part: Part, why: String) {
        match part {
            Part::Gate => self.no_gate = Some(why),
            Part::Overlays => self.has_overlays = false,
            Part::Namespaces => {
                self.no_namespaces = Some(why);
                self.check_tracing();
            }
        }
    }

    /// The gate must read the command's memory. Yama's scope 2 allows that only with `CAP_SYS_PTRACE`, which init
    /// has only in a user namespace, and scope 3 never does.
    fn check_tracing(&mut self) {
        let highest_usable = if self.no_namespaces.is_some() { 1 } else { 2 };
        if let Some(scope) = sysctl("kernel/yama/ptrace_scope")
            && scope > highest_usable
        {
            self.no_gate = Some(format!("kernel.yama.ptrace_scope is {scope}"));
        }
    }

    pub fn facts(&self) -> HostFacts {
        let part = |missing: &Option<String>| match missing {
            Some(why) => format!("missing: {why}"),
            None => "available".to_owned(),
        };
        let rows = vec![
            ["Landlock".to_owned(), format!("ABI {}", self.landlock_abi)],
            ["namespaces".to_owned(), part(&self.no_namespaces)],
            ["gate".to_owned(), part(&self.no_gate)],
        ];
        HostFacts {
            platform: if wsl_version() == Some(2) {
                "wsl2"
            } else {
                "linux"
            },
            rows,
            apparmor_profile: self.apparmor_profile(),
        }
    }

    /// How to get a part that is missing.
    pub fn remedy(&self, part: Part) -> &'static str {
        match part {
            _ if self.by_choice.contains(&part) => "leave out --without",
            Part::Overlays => "keep XDG_STATE_HOME on a local file system",
            Part::Gate if sysctl("kernel/yama/ptrace_scope") > Some(1) => {
                "set kernel.yama.ptrace_scope to 1"
            }
            Part::Gate => {
                "run outside the sandbox that already has a seccomp listener; on WSL2, turn off mirrored networking"
            }
            Part::Namespaces if self.apparmor_profile().is_some() => {
                "install the AppArmor profile that `ringfence doctor` prints"
            }
            Part::Namespaces if sysctl("user/max_user_namespaces") == Some(0) => {
                "raise user.max_user_namespaces"
            }
            Part::Namespaces if sysctl("kernel/unprivileged_userns_clone") == Some(0) => {
                "set kernel.unprivileged_userns_clone to 1"
            }
            Part::Namespaces => {
                "run on a host, or in a container, that allows user namespaces and mounting /proc"
            }
        }
    }

    /// The profile that lets this binary use user namespaces, if AppArmor is what refuses them.
    pub fn apparmor_profile(&self) -> Option<String> {
        let refused = self.no_namespaces.is_some() && !self.by_choice.contains(&Part::Namespaces);
        if !refused || sysctl("kernel/apparmor_restrict_unprivileged_userns") != Some(1) {
            return None;
        }
        let mut binary = String::new();
        for c in ringfence_base::text::escaped(std::env::current_exe().ok()?).chars() {
            // AppArmor would take these for a glob, or for the end of the string.
            if "\"*?[]{}^".contains(c) {
                binary.push('\\');
            }
            binary.push(c);
        }
        Some(format!(
            "abi <abi/4.0>,\nprofile ringfence \"{binary}\" flags=(unconfined) {{\n  userns,\n}}\n"
        ))
    }
}

/// Whether PID 1 can be trusted to reap our init. In a container it is often `sleep` or the like, which would not.
pub(crate) fn orphans_are_reaped() -> bool {
    /// The kernel gives the host's own PID namespace this fixed number.
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    rustix::fs::stat("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.st_ino == FIRST_PID_NAMESPACE)
}

pub trait StepRequiring<T> {
    /// Like [`Step::step`], but a failure means that the host lacks `part`, and the launch falls back to a plan
    /// without it. Use it only where the policy cannot cause the failure, or a workspace could force the fallback.
    fn step_requiring(self, part: Part, action: &str) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> StepRequiring<T> for Result<T, E> {
    fn step_requiring(self, part: Part, action: &str) -> Result<T, Failure> {
        let result = self.map_err(Into::into);
        // Running out of memory, processes or descriptors is temporary, and must not lead to a weaker sandbox.
        let errno = result.as_ref().err().and_then(Errno::from_io_error);
        let is_shortage = matches!(
            errno,
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE)
        );
        result.step(action).map_err(|failure| Failure {
            refused: if is_shortage { None } else { Some(part) },
            ..failure
        })
    }
}

#[test]
fn a_shortage_is_no_reason_to_fall_back() {
    let refused = |errno: Errno| {
        Err::<(), _>(errno)
            .step_requiring(Part::Gate, "try")
            .unwrap_err()
            .refused
    };
    assert_eq!(
        [Errno::NOMEM, Errno::MFILE, Errno::PERM].map(refused),
        [None, None, Some(Part::Gate)]
    );
}
