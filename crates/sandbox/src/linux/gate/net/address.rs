//! Parses a `sockaddr` as the command wrote it.

use std::net::{IpAddr, SocketAddr};

use ringfence_sys::libc;
use rustix::io::Errno;

/// The size of `sun_path`.
pub const MAX_PATH: usize = 108;

pub enum Address<'a> {
    /// The path of a Unix socket.
    File(&'a [u8]),
    /// An abstract name of a Unix socket, with its leading NUL.
    Abstract(&'a [u8]),
    Internet(SocketAddr),
    Other,
}

impl<'a> Address<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Errno> {
        let Some((&family, rest)) = bytes.split_first_chunk() else {
            return Ok(Self::Other);
        };
        match (i32::from(u16::from_ne_bytes(family)), rest) {
            (libc::AF_UNIX, _) if rest.len() > MAX_PATH => Err(Errno::INVAL),
            (libc::AF_UNIX, [0, ..]) => Ok(Self::Abstract(rest)),
            (libc::AF_UNIX, [_, ..]) => Ok(Self::File(
                rest.split(|&byte| byte == 0).next().unwrap_or(rest),
            )),
            (libc::AF_INET, _) => Self::internet(rest, field::<4>(rest, 2)?.into()),
            // `sin6_flowinfo` lies between the port and the address.
            (libc::AF_INET6, _) => Self::internet(rest, field::<16>(rest, 6)?.into()),
            _ => Ok(Self::Other),
        }
    }

    /// An IPv4 address that is mapped into IPv6 becomes plain IPv4, so that it is judged as one.
    fn internet(after_family: &[u8], host: IpAddr) -> Result<Self, Errno> {
        let port = u16::from_be_bytes(field(after_family, 0)?);
        Ok(Self::Internet(SocketAddr::new(host.to_canonical(), port)))
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Errno> {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or(Errno::INVAL)
}

/// The `sockaddr_un` for a path.
pub fn file_address(path: &[u8]) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat()
}

/// Linux treats a connection to the unspecified address as one to loopback.
pub fn is_local(address: SocketAddr) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}
