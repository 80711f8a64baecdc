//! The sockets on which the proxy is reached, and how the gate vouches for a connection.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use ringfence_policy::Error;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

pub const DNS_PORT: u16 = 53;

pub enum Entrance {
    /// Only the sandbox can reach it. What a client wants shows in the address that it connected to.
    Private(TcpListener),
    /// The gate diverts connections here, and starts each with a [`Voucher`]. Others are dropped.
    Vouched(TcpListener),
    Names(UdpSocket),
}

impl AsFd for Entrance {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Private(listener) | Self::Vouched(listener) => listener.as_fd(),
            Self::Names(socket) => socket.as_fd(),
        }
    }
}

/// A secret that the gate shares with the proxy. Without a network namespace anyone on the host can
/// connect to the proxy, and must not get to use its credentials.
#[derive(Clone, Copy)]
pub struct Voucher(u128);

impl Voucher {
    pub(crate) fn new() -> Result<Self, Error> {
        crate::random().map(u128::from_be_bytes).map(Self)
    }

    /// The first bytes of a connection that the command meant for `wanted`.
    pub fn preamble(self, wanted: SocketAddr) -> Vec<u8> {
        let address = match wanted.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        [&self.0.to_be_bytes()[..], &address.octets(), &wanted.port().to_be_bytes()].concat()
    }

    pub(crate) async fn check(self, stream: &mut TcpStream) -> io::Result<SocketAddr> {
        let mut preamble = [0; 34];
        stream.read_exact(&mut preamble).await?;
        let mut fields = &preamble[..];
        if fields.read_u128().await? != self.0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(SocketAddr::new(
            Ipv6Addr::from_bits(fields.read_u128().await?).to_canonical(),
            fields.read_u16().await?,
        ))
    }
}
