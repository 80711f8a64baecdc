//! Sockets.

use std::os::fd::OwnedFd;

use rustix::io::Result;
use rustix::net::{AddressFamily, SocketType};

pub fn tcp_socket() -> Result<OwnedFd> {
    super::close_on_exec(rustix::net::socket(
        AddressFamily::INET,
        SocketType::STREAM,
        None,
    )?)
}

/// The system's resolver loads nothing into this process.
pub fn resolve_by_files_and_dns() {}

/// Nothing here moves bytes between sockets without copying them.
pub fn splice_pipe(_: usize) -> Option<(OwnedFd, OwnedFd)> {
    None
}

pub fn splice(_: impl std::os::fd::AsFd, _: impl std::os::fd::AsFd, _: usize) -> Result<usize> {
    Err(rustix::io::Errno::NOTSUP)
}
