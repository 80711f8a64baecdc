//! The sockets on which the proxy is reached, and how the gate vouches for a connection.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use ringfence_base::Error;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

pub const DNS_PORT: u16 = 53;

pub enum ProxyListener {
    /// Only the sandbox can reach it. What a client wants shows in the address that it connected to.
    Private(TcpListener),
    /// The gate diverts connections here, and starts each with a [`ProxyToken`]. Others are dropped.
    Vouched(TcpListener),
    /// Anyone on the host can reach it, and nothing vouches. Clients give the [`ProxyToken`] as their password.
    Keyed(TcpListener),
    Names(UdpSocket),
}

impl AsFd for ProxyListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Private(listener) | Self::Vouched(listener) | Self::Keyed(listener) => {
                listener.as_fd()
            }
            Self::Names(socket) => socket.as_fd(),
        }
    }
}

/// A secret that the gate shares with the proxy. Without a network namespace anyone on the host can
/// connect to the proxy, and must not get to use its credentials.
#[derive(Clone, Copy)]
pub struct ProxyToken(u128);

impl ProxyToken {
    pub(crate) fn new() -> Result<Self, Error> {
        crate::random().map(u128::from_be_bytes).map(Self)
    }

    pub(crate) fn password(self) -> String {
        format!("{:032x}", self.0)
    }

    /// It takes as long for a near guess as for a far one.
    pub(crate) fn is_password(self, given: &[u8]) -> bool {
        str::from_utf8(given).is_ok_and(|given| {
            u128::from_str_radix(given, 16).is_ok_and(|given| given ^ self.0 == 0)
        })
    }

    /// The first bytes of a connection that the command meant for `wanted`.
    pub fn preamble(self, wanted: SocketAddr) -> Vec<u8> {
        let address = match wanted.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        [
            &self.0.to_be_bytes()[..],
            &address.octets(),
            &wanted.port().to_be_bytes(),
        ]
        .concat()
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

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::sync::Arc;

    use base64::Engine;
    use ringfence_base::Context;
    use ringfence_policy::denials::Record;
    use ringfence_policy::{Flags, Shape, Sources};

    use super::*;
    use crate::{Proxy, Running};

    /// Each request is for a host that is not allowed, so nothing is looked up or dialled.
    #[test]
    fn a_keyed_entrance_judges_nothing_without_the_password() {
        let context = Context {
            current_dir: "/".into(),
            variables: Vec::new(),
            account_home: None,
            system_dir: "/dev/null/none".into(),
            platform: ringfence_policy::HOST,
        };
        let flags = Flags {
            allow_hosts: vec!["allowed.example.com".into()],
            ..Flags::default()
        };
        let policy = Sources::load(&flags, &context)
            .unwrap()
            .policy(&[], Shape::Usual)
            .unwrap();
        let proxy: Arc<Proxy> = Proxy::prepare(&policy).unwrap().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _running = Running::start(
            &proxy,
            vec![ProxyListener::Keyed(listener)],
            address.port(),
            None,
            Record::default(),
        )
        .unwrap();
        let ask = |request: &[u8], length: usize| {
            let (mut stream, mut answer) = (
                std::net::TcpStream::connect(address).unwrap(),
                vec![0; length],
            );
            stream
                .write_all(request)
                .and_then(|()| stream.read_exact(&mut answer))
                .map(|()| answer)
                .unwrap()
        };
        let (right, wrong) = (proxy.voucher.password(), "0".repeat(32));
        let basic = |password| {
            format!(
                "Proxy-Authorization: Basic {}\r\n",
                base64::prelude::BASE64_STANDARD.encode(format!("ringfence:{password}"))
            )
        };
        let http = |header: &str| {
            ask(
                format!("CONNECT other.example.com:443 HTTP/1.1\r\n{header}\r\n").as_bytes(),
                12,
            )
        };
        assert_eq!(
            [http(""), http(&basic(&wrong)), http(&basic(&right))],
            [b"HTTP/1.1 407", b"HTTP/1.1 407", b"HTTP/1.1 403"]
        );
        let socks = |password: &str| {
            ask(
                &[b"\x05\x01\x02\x01\x01r\x20", password.as_bytes()].concat(),
                4,
            )
        };
        assert_eq!([socks(&wrong), socks(&right)], [[5, 2, 1, 1], [5, 2, 1, 0]]);
        assert_eq!(ask(&[5, 1, 0], 2), [5, 0xff]);
    }
}
