//! The secret by which the proxy tells the sandbox's connections from those of other programs on the host.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ringfence_base::random;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// The token, an IPv6 address and a port.
const PREAMBLE_BYTES: usize = 16 + 16 + 2;

/// Without a network namespace, anyone on the host can connect to the proxy and must not get to use its credentials.
/// So a connection has to present this token, either in a preamble from the gate or as a proxy password.
#[derive(Clone, Copy)]
pub struct ProxyToken(u128);

impl ProxyToken {
    pub(crate) fn new() -> Self {
        Self(u128::from_be_bytes(random::bytes()))
    }

    pub(crate) fn password(self) -> String {
        format!("{:032x}", self.0)
    }

    /// Compares whole numbers rather than text, so that the time does not reveal how many digits were right.
    pub(crate) fn is_password(self, given: &[u8]) -> bool {
        let Ok(text) = str::from_utf8(given) else {
            return false;
        };
        u128::from_str_radix(text, 16).is_ok_and(|number| number ^ self.0 == 0)
    }

    /// What the gate sends first on a connection that the command meant for `target`.
    pub fn preamble(self, target: SocketAddr) -> Vec<u8> {
        let address = match target.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        [
            &self.0.to_be_bytes()[..],
            &address.octets(),
            &target.port().to_be_bytes(),
        ]
        .concat()
    }

    /// Returns the preamble's target, or fails if its token is not this one.
    pub(crate) async fn read_preamble(self, stream: &mut TcpStream) -> io::Result<SocketAddr> {
        let mut preamble = [0; PREAMBLE_BYTES];
        stream.read_exact(&mut preamble).await?;
        let mut fields = &preamble[..];
        if fields.read_u128().await? != self.0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let address = Ipv6Addr::from_bits(fields.read_u128().await?).to_canonical();
        let port = fields.read_u16().await?;
        Ok(SocketAddr::new(address, port))
    }
}
