//! Socket calls that take an address exactly as another process wrote it, and the loopback device.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::pipe::{PipeFlags, SpliceFlags};

use crate::check;

/// The loopback device has this index in every network namespace.
const LOOPBACK_INDEX: libc::c_int = 1;

pub fn tcp_socket() -> Result<OwnedFd> {
    rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )
}

pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies `address.len()` bytes and validates them itself.
    check(unsafe {
        libc::bind(
            socket.as_fd().as_raw_fd(),
            address.as_ptr().cast(),
            address.len() as _,
        )
    })
    .map(drop)
}

pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies `address.len()` bytes and validates them itself.
    check(unsafe {
        libc::connect(
            socket.as_fd().as_raw_fd(),
            address.as_ptr().cast(),
            address.len() as _,
        )
    })
    .map(drop)
}

/// Ties a socket to the loopback device. Undoing that needs `CAP_NET_RAW`.
pub fn tie_to_loopback(socket: impl AsFd) -> Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    let index = LOOPBACK_INDEX;
    let value = (&raw const index).cast();
    let size = size_of_val(&index) as _;
    // SAFETY: the option takes one `int`, which `value` and `size` describe.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, value, size) })
        .map(drop)
}

/// Brings up the loopback device of the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: impl AsFd) -> Result<()> {
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`, whose name ends in NUL.
    check(unsafe {
        libc::ioctl(
            socket.as_fd().as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &request,
        )
    })
    .map(drop)
}

/// Gives the loopback device a second address, which makes all of that network local.
pub fn add_loopback_network(socket: impl AsFd, address: Ipv4Addr, mask: Ipv4Addr) -> Result<()> {
    for (setting, value) in [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)] {
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name[..4].copy_from_slice(&b"lo:1".map(|byte| byte as _));
        // The address follows the two bytes of a port.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&value.octets().map(|byte| byte as _));
        request.ifr_ifru.ifru_addr = libc::sockaddr {
            sa_family: libc::AF_INET as _,
            sa_data,
        };
        // SAFETY: both requests read one `ifreq`, whose name ends in NUL.
        check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), setting as _, &request) })?;
    }
    Ok(())
}

/// Keeps glibc's resolver to the modules that are built into it. A static binary that loaded the host's
/// others would load a second C library with them, perhaps of another version. Call it before any look-up.
pub fn resolve_by_files_and_dns() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both strings end in NUL and live for ever.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// A pipe for [`splice`], as near to that size as the kernel allows.
pub fn splice_pipe(bytes: usize) -> Option<(OwnedFd, OwnedFd)> {
    let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe.0, bytes);
    Some(pipe)
}

/// Moves bytes into or out of a pipe without copying them, and without waiting.
pub fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> Result<usize> {
    rustix::pipe::splice(from, None, to, None, most, SpliceFlags::NONBLOCK)
}
