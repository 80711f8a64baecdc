//! Makes the proxy's sockets inside the network namespace, and hands them to the launcher.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use ringfence_policy::network::Filter;
use ringfence_proxy::{DNS_PORT, STAND_IN_MASK, STAND_IN_NETWORK};

use crate::channel::{Channel, Failure, Message, Step};
use crate::linux::plan::Plan;
use crate::listen::{ListenerKind, listen};

/// The port that the proxy variables name inside a network namespace. Like the next, it lies above the kernel's
/// range of ephemeral ports, where few servers are.
pub const PROXY_PORT: u16 = 61080;
/// The port to which the gate redirects connections. Each must start with the proxy's token.
pub const TOKEN_PORT: u16 = 61081;

/// Without the gate nothing can redirect a connection, so each port needs a listener: these, and those
/// that the rules name.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
const MAX_PORTS: usize = 64;

pub fn open(plan: &Plan, filter: &Filter, launcher: &Channel) -> Result<(), Failure> {
    let send = |kind, socket: OwnedFd| {
        launcher
            .send(&Message::ProxyListener(kind), Some(socket.as_fd()))
            .step("hand a socket to the proxy")
    };
    let listen_and_send =
        |kind, address, port| send(kind, listen(SocketAddrV4::new(address, port))?.into());

    let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT)).step("listen for DNS")?;
    // The proxy answers look-ups with addresses of this network, so all of it must be local.
    let own_address = Ipv4Addr::from_bits(STAND_IN_NETWORK.to_bits() + 1);
    ringfence_sys::net::add_loopback_network(&dns, own_address, STAND_IN_MASK)
        .step("add the stand-in addresses")?;

    listen_and_send(ListenerKind::Private, Ipv4Addr::LOCALHOST, PROXY_PORT)?;
    listen_and_send(ListenerKind::Private, Ipv4Addr::LOCALHOST, DNS_PORT)?;
    if plan.gate.is_some() {
        listen_and_send(ListenerKind::WithPreamble, Ipv4Addr::LOCALHOST, TOKEN_PORT)?;
    } else {
        let named_ports = filter.allow.iter().filter_map(|rule| rule.value.port);
        let ports: BTreeSet<u16> = named_ports.take(MAX_PORTS).chain(USUAL_PORTS).collect();
        for port in ports {
            if port != PROXY_PORT && port != DNS_PORT {
                listen_and_send(ListenerKind::Private, Ipv4Addr::UNSPECIFIED, port)?;
            }
        }
    }
    send(ListenerKind::Dns, dns.into())
}
