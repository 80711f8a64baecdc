//! The listening sockets through which traffic crosses the boundary.

use std::net::{SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;

use ringfence_proxy::ProxyListener;
use serde::{Deserialize, Serialize};

use crate::channel::{Failure, Step};

/// Which sort of [`ProxyListener`] a socket is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Door {
    Private,
    Vouched,
    /// Init sends this one last.
    Names,
}

impl Door {
    pub fn with(self, socket: OwnedFd) -> ProxyListener {
        match self {
            Self::Private => ProxyListener::Private(socket.into()),
            Self::Vouched => ProxyListener::Vouched(socket.into()),
            Self::Names => ProxyListener::Names(socket.into()),
        }
    }
}

/// With the longest queue that the kernel allows, where the standard library's is 128.
pub fn listen(address: SocketAddrV4) -> Result<TcpListener, Failure> {
    let listener = || {
        let socket = ringfence_sys::net::tcp_socket()?;
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, i32::MAX).map(|()| socket.into())
    };
    listener().step_with(|| format!("listen on {address}"))
}
