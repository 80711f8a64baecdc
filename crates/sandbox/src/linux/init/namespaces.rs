//! Maps the user into the user namespace that init was forked into, and adds network and IPC namespaces.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::JoinHandle;

use ringfence_sys::process::unshare;
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use crate::Part;
use crate::channel::{Failure, Step};
use crate::linux::host::StepRequiring;
use crate::linux::plan::View;

/// Who the launcher runs as. Inside a new user namespace that is not known until it is mapped.
#[derive(Clone, Copy)]
pub struct Identity {
    user: u32,
    group: u32,
}

impl Identity {
    pub fn current() -> Self {
        Self {
            user: rustix::process::geteuid().as_raw(),
            group: rustix::process::getegid().as_raw(),
        }
    }

    /// Gives the user and the group the same ids inside as outside. The kernel accepts `gid_map` from an
    /// unprivileged process only after `setgroups` is denied.
    pub fn map_into_user_namespace(self) -> Result<(), Failure> {
        let Self { user, group } = self;
        let maps = [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(format!("/proc/self/{file}"), text)
                .step_requiring(Part::Namespaces, "map the user into a namespace")?;
        }
        Ok(())
    }
}

/// The network and IPC namespaces take as long to make as all the mounts, so a thread does it meanwhile.
pub struct PendingNamespaces(JoinHandle<Result<Vec<OwnedFd>, Failure>>);

impl PendingNamespaces {
    pub fn start(view: &View) -> Result<Self, Failure> {
        let own_network = view.own_network;
        let builder = std::thread::Builder::new().stack_size(64 << 10);
        let thread = builder.spawn(move || create_namespaces(own_network));
        thread.map(Self).step("start a thread")
    }

    /// Waits for the thread, and moves the calling one into its namespaces.
    pub fn enter(self) -> Result<(), Failure> {
        let namespaces = self
            .0
            .join()
            .map_err(|_| "it panicked")
            .step("join a thread")??;
        for namespace in namespaces {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)
                .step("enter a namespace")?;
        }
        Ok(())
    }
}

/// Moves the calling thread into new namespaces, and returns a descriptor for each.
fn create_namespaces(own_network: bool) -> Result<Vec<OwnedFd>, Failure> {
    // Opened first: the other thread is about to replace `/proc`, and for a while there may be none.
    let directory = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let ns_dir = rustix::fs::open("/proc/thread-self/ns", directory, Mode::empty())
        .step("find the namespaces")?;
    let open = |name| {
        rustix::fs::openat(
            &ns_dir,
            name,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .step("open a namespace")
    };
    let mut flags = UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWNET, own_network);
    unshare(flags).step_requiring(Part::Namespaces, "create network and IPC namespaces")?;
    if !own_network {
        return Ok(vec![open("ipc")?]);
    }
    rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .and_then(ringfence_sys::net::raise_loopback)
    .step_requiring(Part::Namespaces, "bring up the loopback device")?;
    Ok(vec![open("ipc")?, open("net")?])
}
