//! What this host can do.

use std::{fs, io};

use ringfence_base::Error;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid};

use crate::channel::{Failure, Step};
use crate::{Facts, Part};

/// Makes Ringfence behave as on a kernel with an older Landlock, so that those paths can be tested.
const ABI_CAP: &str = "RINGFENCE_MAX_LANDLOCK_ABI";

/// Each part counts as available until a launch finds otherwise: trying is the only reliable test.
#[derive(Clone, Debug)]
pub struct Host {
    /// Zero without Landlock.
    pub landlock_abi: u32,
    /// Why there are no namespaces, if there are none.
    pub no_namespaces: Option<String>,
    pub no_gate: Option<String>,
    pub(crate) overlays: bool,
    /// Whether `pidfd_getfd` works. Docker's default filter refuses it.
    pub(crate) borrows_descriptors: bool,
    /// Whether the user, rather than the host, turned a part off.
    by_choice: Vec<Part>,
}

/// Microsoft's kernels, and WSL1's imitation of one, say so in their release.
fn wsl_version() -> Option<u8> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    match release.trim_end() {
        release if release.ends_with("-Microsoft") => Some(1),
        release => (release.contains("-microsoft-") || release.contains("WSL2")).then_some(2),
    }
}

fn sysctl(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

impl Host {
    pub fn assume(without: &[Part]) -> Result<Self, Error> {
        let cap = std::env::var_os(ABI_CAP).map(|cap| {
            let cap = cap.to_str().and_then(|cap| cap.parse().ok());
            cap.ok_or_else(|| Error::new(format!("{ABI_CAP} must be a whole number")))
        });
        let landlock_abi = ringfence_sys::landlock_abi()
            .unwrap_or(0)
            .min(cap.transpose()?.unwrap_or(u32::MAX));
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
            overlays: true,
            borrows_descriptors: borrowed.is_ok(),
            by_choice: without.to_vec(),
        };
        if let Err(errno) =
            ringfence_sys::process::read_memory(getpid(), ABI_CAP.as_ptr() as u64, &mut [0])
        {
            host.lose(
                Part::Gate,
                format!("cannot read a process's memory: {errno}"),
            );
        }
        host.check_tracing();
        without
            .iter()
            .for_each(|&part| host.lose(part, "turned off by --without".to_owned()));
        Ok(host)
    }

    pub(crate) fn lose(&mut self, part: Part, why: String) {
        match part {
            Part::Gate => self.no_gate = Some(why),
            Part::Overlays => self.overlays = false,
            Part::Namespaces => {
                self.no_namespaces = Some(why);
                self.check_tracing();
            }
        }
    }

    /// Yama can forbid a parent to read its child, or allow that only with a capability.
    fn check_tracing(&mut self) {
        let highest = if self.no_namespaces.is_some() { 1 } else { 2 };
        if let Some(scope) = sysctl("kernel/yama/ptrace_scope").filter(|&scope| scope > highest) {
            self.no_gate = Some(format!("kernel.yama.ptrace_scope is {scope}"));
        }
    }

    pub fn facts(&self) -> Facts {
        let part = |missing: &Option<String>| {
            missing
                .as_ref()
                .map_or("available".to_owned(), |why| format!("missing: {why}"))
        };
        let rows = vec![
            ["Landlock".to_owned(), format!("ABI {}", self.landlock_abi)],
            ["namespaces".to_owned(), part(&self.no_namespaces)],
            ["gate".to_owned(), part(&self.no_gate)],
        ];
        Facts {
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
        let binary = ringfence_base::text::escaped(std::env::current_exe().ok()?);
        let literal = |c: char| {
            "\"*?[]{}^"
                .contains(c)
                .then_some('\\')
                .into_iter()
                .chain([c])
        };
        let binary: String = binary.chars().flat_map(literal).collect();
        Some(format!(
            "abi <abi/4.0>,\nprofile ringfence \"{binary}\" flags=(unconfined) {{\n  userns,\n}}\n"
        ))
    }
}

/// A container's first process is often `sleep` or the like, which would leave our init a zombie.
pub(crate) fn orphans_are_reaped() -> bool {
    /// The kernel gives the host's own PID namespace this fixed number.
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    rustix::fs::stat("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.st_ino == FIRST_PID_NAMESPACE)
}

pub trait Needs<T> {
    /// For a step that does not depend on the policy, so that a workspace cannot force a fallback.
    fn needs(self, part: Part, action: &str) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> Needs<T> for Result<T, E> {
    fn needs(self, part: Part, action: &str) -> Result<T, Failure> {
        let result = self.map_err(Into::into);
        // A shortage is no refusal, and no reason to fall back to less.
        let errno = result.as_ref().err().and_then(Errno::from_io_error);
        let is_shortage = matches!(
            errno,
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE)
        );
        result.step(action).map_err(|failure| Failure {
            refused: (!is_shortage).then_some(part),
            ..failure
        })
    }
}

#[test]
fn a_shortage_is_no_reason_to_fall_back() {
    let refused = |errno: Errno| {
        Err::<(), _>(errno)
            .needs(Part::Gate, "try")
            .unwrap_err()
            .refused
    };
    assert_eq!(
        [Errno::NOMEM, Errno::MFILE, Errno::PERM].map(refused),
        [None, None, Some(Part::Gate)]
    );
}
