//! Finishes the namespaces that init was forked into.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::JoinHandle;

use ringfence_sys::process::unshare;
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use super::streams::Streams;
use super::{Launch, view};
use crate::Part;
use crate::channel::{Failure, Step};
use crate::linux::host::Needs;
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
}

/// The network and IPC namespaces take as long to make as all the mounts, so a thread does it meanwhile.
pub struct Others(JoinHandle<Result<Vec<OwnedFd>, Failure>>);

impl Others {
    pub fn start(view: &View) -> Result<Self, Failure> {
        let network = view.own_network;
        let builder = std::thread::Builder::new().stack_size(64 << 10);
        let thread = builder.spawn(move || other_namespaces(network));
        thread.map(Self).step("start a thread")
    }

    pub fn enter(self) -> Result<(), Failure> {
        for namespace in self
            .0
            .join()
            .map_err(|_| "it panicked")
            .step("join a thread")??
        {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)
                .step("enter a namespace")?;
        }
        Ok(())
    }
}

/// Maps the user and builds the view.
pub fn setup_mounts(
    view: &View,
    launch: &Launch<'_>,
    streams: &mut Streams,
) -> Result<(), Failure> {
    let Identity { user, group } = launch.identity;
    let maps = [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ];
    for (file, text) in maps {
        fs::write(format!("/proc/self/{file}"), text)
            .needs(Part::Namespaces, "map the user into a namespace")?;
    }
    streams.make_read_only();
    view::build(view, launch.spare)?;
    streams.use_own_null()
}

fn other_namespaces(network: bool) -> Result<Vec<OwnedFd>, Failure> {
    // Opened first: the other thread is about to replace `/proc`, and for a while there may be none.
    let directory = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let own = rustix::fs::open("/proc/thread-self/ns", directory, Mode::empty())
        .step("find the namespaces")?;
    let flags = if network {
        UnshareFlags::NEWIPC | UnshareFlags::NEWNET
    } else {
        UnshareFlags::NEWIPC
    };
    unshare(flags).needs(Part::Namespaces, "create network and IPC namespaces")?;
    if network {
        rustix::net::socket_with(
            AddressFamily::INET,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .and_then(ringfence_sys::net::raise_loopback)
        .needs(Part::Namespaces, "bring up the loopback device")?;
    }
    let open =
        |name| rustix::fs::openat(&own, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    ["ipc"]
        .into_iter()
        .chain(network.then_some("net"))
        .map(open)
        .collect::<Result<_, _>>()
        .step("open a namespace")
}
