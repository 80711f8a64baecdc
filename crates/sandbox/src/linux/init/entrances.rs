//! Makes the proxy's sockets inside the network namespace, and hands them to the launcher.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use ringfence_policy::network::Filter;
use ringfence_proxy::{DNS_PORT, STAND_IN_MASK, STAND_IN_NETWORK};

use crate::channel::{Channel, Failure, Message, Step};
use crate::listen::{Door, listen};

/// Inside a network namespace. They lie above the ports that the kernel hands out, where few servers are.
pub const PROXY_PORT: u16 = 61080;
pub const VOUCHED_PORT: u16 = 61081;

/// Without the gate nothing can divert a connection, so each port needs a listener: these, and those
/// that the rules name.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
const MAX_PORTS: usize = 64;

pub fn open(filter: &Filter, gate: bool, launcher: &Channel) -> Result<(), Failure> {
    let hand_over = |door, socket: OwnedFd| {
        launcher
            .send(&Message::ProxyListener(door), Some(socket.as_fd()))
            .step("hand a socket to the proxy")
    };
    let names = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT)).step("listen for DNS")?;
    let own_address = Ipv4Addr::from_bits(STAND_IN_NETWORK.to_bits() + 1);
    ringfence_sys::net::add_loopback_network(&names, own_address, STAND_IN_MASK)
        .step("add the stand-in addresses")?;

    let local = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    let mut doors = vec![
        (Door::Private, local(PROXY_PORT)),
        (Door::Private, local(DNS_PORT)),
    ];
    if gate {
        doors.push((Door::Vouched, local(VOUCHED_PORT)));
    } else {
        let ports: BTreeSet<u16> = filter
            .allow
            .iter()
            .filter_map(|rule| rule.value.port)
            .take(MAX_PORTS)
            .chain(USUAL_PORTS)
            .collect();
        let free = ports
            .into_iter()
            .filter(|port| ![PROXY_PORT, DNS_PORT].contains(port));
        doors.extend(free.map(|port| {
            (
                Door::Private,
                SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port),
            )
        }));
    }
    doors
        .into_iter()
        .try_for_each(|(door, address)| hand_over(door, listen(address)?.into()))?;
    hand_over(Door::Names, names.into())
}
