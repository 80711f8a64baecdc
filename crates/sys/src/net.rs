//! Socket calls that take an address exactly as another process wrote it, and the loopback device.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;

use crate::check;

/// The loopback device has this index in every network namespace.
const LOOPBACK_INDEX: libc::c_int = 1;

pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies `address.len()` bytes and validates them itself.
    check(unsafe { libc::bind(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as _) })
        .map(drop)
}

pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies `address.len()` bytes and validates them itself.
    check(unsafe { libc::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as _) })
        .map(drop)
}

/// Ties a socket to the loopback device. Undoing that needs `CAP_NET_RAW`.
pub fn tie_to_loopback(socket: impl AsFd) -> Result<()> {
    let (fd, index) = (socket.as_fd().as_raw_fd(), LOOPBACK_INDEX);
    let (value, size) = ((&raw const index).cast(), size_of_val(&index) as _);
    // SAFETY: the option takes one `int`, which `value` and `size` describe.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, value, size) }).map(drop)
}

/// Brings up the loopback device of the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: impl AsFd) -> Result<()> {
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`, whose name ends in NUL.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
