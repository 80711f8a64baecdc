//! The sockets on which the proxy listens, and how a client on each proves that it belongs to the sandbox.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

pub enum ProxyListener {
    /// In the sandbox's network namespace, where nothing else can reach it. A connection's local address is the
    /// one that the client asked for.
    Private(TcpListener),
    /// On the host. The gate diverts connections here, and starts each with a preamble that holds the
    /// [`ProxyToken`](crate::ProxyToken). Other connections are dropped.
    WithPreamble(TcpListener),
    /// On a host that has no gate. Clients give the token as their proxy password.
    WithPassword(TcpListener),
    /// For DNS queries.
    Dns(UdpSocket),
}

impl AsFd for ProxyListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Private(listener)
            | Self::WithPreamble(listener)
            | Self::WithPassword(listener) => listener.as_fd(),
            Self::Dns(socket) => socket.as_fd(),
        }
    }
}

/// What a new TCP connection has to present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Authentication {
    None,
    Preamble,
    Password,
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::sync::Arc;

    use base64::Engine;
    use ringfence_base::Context;
    use ringfence_policy::denials::Record;
    use ringfence_policy::{Flags, PolicyVariant, Sources};

    use super::*;
    use crate::{Proxy, RunningProxy};

    /// Each request is for a host that is not allowed, so nothing is looked up or dialled.
    #[test]
    fn a_listener_on_the_host_judges_nothing_without_the_password() {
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
            .policy(&[], PolicyVariant::Usual)
            .unwrap();
        let proxy: Arc<Proxy> = Proxy::prepare(&policy).unwrap().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _running = RunningProxy::start(
            &proxy,
            vec![ProxyListener::WithPassword(listener)],
            address.port(),
            None,
            Record::default(),
        )
        .unwrap();
        let ask = |request: &[u8], length: usize| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.write_all(request).unwrap();
            let mut answer = vec![0; length];
            stream.read_exact(&mut answer).unwrap();
            answer
        };
        let right = proxy.token.password();
        let wrong = "0".repeat(32);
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
