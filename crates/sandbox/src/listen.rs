//! The listening sockets through which traffic crosses the boundary.

use std::net::{SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;

use ringfence_proxy::ProxyListener;
use serde::{Deserialize, Serialize};

use crate::channel::{Failure, Step};

/// Which sort of [`ProxyListener`] a socket is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ListenerKind {
    /// Only the sandbox can reach it.
    Private,
    /// Each connection must start with the run's token.
    WithPreamble,
    /// It serves DNS. Init sends this one last.
    Dns,
}

impl ListenerKind {
    pub fn with(self, socket: OwnedFd) -> ProxyListener {
        match self {
            Self::Private => ProxyListener::Private(socket.into()),
            Self::WithPreamble => ProxyListener::WithPreamble(socket.into()),
            Self::Dns => ProxyListener::Dns(socket.into()),
        }
    }
}

/// Listens with the longest queue that the kernel allows, where the standard library's is 128.
pub fn listen(address: SocketAddrV4) -> Result<TcpListener, Failure> {
    bind_and_listen(address).step_with(|| format!("listen on {address}"))
}

fn bind_and_listen(address: SocketAddrV4) -> rustix::io::Result<TcpListener> {
    let socket = ringfence_sys::net::tcp_socket()?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}
