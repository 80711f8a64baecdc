//! Judges connections to Internet addresses. Those that the policy allows are redirected to the proxy, so that a
//! client need not know of one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ringfence_policy::denials::{Operation, Remedy};
use ringfence_policy::network::{Destination, Filter, Refusal, RefusalCode};
use ringfence_proxy::{DNS_PORT, ProxyToken, is_stand_in};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketType, sockopt};

use super::address::is_local;
use super::listeners::tcp_listeners;
use crate::channel::Message;
use crate::linux::gate::{DONE, Reply, Request, Result, Stop, lock};

const FRESH_FOR: Duration = Duration::from_secs(1);

/// The ports on which the host was last seen to listen, and when that was.
#[derive(Default)]
pub struct HostPorts(Mutex<Option<(Instant, Vec<u16>)>>);

/// Where the gate sends the connections that it redirects.
#[derive(Clone, Copy)]
pub struct ProxyEndpoint {
    /// On the loopback device.
    pub port: u16,
    /// Proves to the proxy that a connection comes from the gate.
    pub token: ProxyToken,
}

impl Request<'_> {
    /// Returns `None` if the connection stays inside the sandbox, and may be made as it is.
    pub fn connect_internet(&self, fd: i32, to: SocketAddr) -> Result<Option<Reply>> {
        let gate = self.gate;
        let proxy = gate.launcher.proxy.zip(gate.policy.filter.as_ref());
        if let Some((proxy, filter)) = proxy
            && self.is_for_proxy(to, proxy, filter)
        {
            return self.redirect(fd, to, proxy, filter);
        }
        if !self.is_meant_for_outside(fd, to)? {
            return Ok(None);
        }
        // The proxy asks for an approval.
        if let Some((proxy, filter)) = proxy
            && filter.is_askable(&filter.destination_of(to))
        {
            return self.redirect(fd, to, proxy, filter);
        }
        Err(self.refuse_address(to))
    }

    fn is_meant_for_outside(&self, fd: i32, to: SocketAddr) -> Result<bool> {
        if !is_local(to) {
            return Ok(true);
        }
        if !self.gate.config.confines_to_loopback {
            return Ok(self.is_host_only_service(fd, to));
        }
        // The loopback device is the host's, so any listener on it may be.
        let listeners = tcp_listeners(to.port());
        if listeners.is_empty() {
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(!self.are_own_listeners(&listeners))
    }

    /// In a network namespace: whether the host listens on that port of its loopback, and nothing inside does.
    fn is_host_only_service(&self, fd: i32, to: SocketAddr) -> bool {
        let is_stream = |socket| sockopt::socket_type(socket) == Ok(SocketType::STREAM);
        self.host_listens_on(to.port())
            && !self.gate.policy.published.contains(&to.port())
            && self.socket_of(fd, Errno::ISCONN).is_ok_and(is_stream)
            && tcp_listeners(to.port()).is_empty()
    }

    fn host_listens_on(&self, port: u16) -> bool {
        let mut cache = lock(&self.gate.host_ports.0);
        if let Some((read_at, ports)) = &*cache
            && read_at.elapsed() <= FRESH_FOR
        {
            return ports.contains(&port);
        }
        let asked_at = Instant::now();
        let is_wanted = || asked_at.elapsed() < 2 * FRESH_FOR;
        let ports: Vec<u16> = match self
            .gate
            .launcher
            .channel
            .ask(&Message::HostPorts, &is_wanted)
        {
            Some((ports, _)) => ports,
            None => Vec::new(),
        };
        let listens = ports.contains(&port);
        *cache = Some((Instant::now(), ports));
        listens
    }

    fn is_for_proxy(&self, to: SocketAddr, proxy: ProxyEndpoint, filter: &Filter) -> bool {
        let shares_loopback = self.gate.config.confines_to_loopback;
        // Without namespaces, the command asks the name server that the host's files name, over TCP.
        let is_proxy =
            shares_loopback && (to.port() == DNS_PORT || (is_local(to) && to.port() == proxy.port));
        if is_proxy || is_stand_in(to.ip()) {
            return true;
        }
        let Ok(rule) = filter.admit(&filter.destination_of(to)) else {
            return false;
        };
        if !is_local(to) || rule.value.port.is_some() {
            return true;
        }
        // Under a rule on loopback that names no port, the command still reaches its own servers directly.
        let listeners = tcp_listeners(to.port());
        listeners.is_empty() || (shares_loopback && !self.are_own_listeners(&listeners))
    }

    /// Connects the caller's socket to the proxy, and tells the proxy which address the caller wanted.
    fn redirect(
        &self,
        fd: i32,
        to: SocketAddr,
        proxy: ProxyEndpoint,
        filter: &Filter,
    ) -> Result<Option<Reply>> {
        let socket = self.socket_of(fd, Errno::ISCONN)?;
        if sockopt::socket_type(&socket)? != SocketType::STREAM {
            // Datagrams cannot leave a network namespace. Resolvers connect such a socket only to learn its address.
            if !self.gate.config.confines_to_loopback && (is_local(to) || is_stand_in(to.ip())) {
                return Ok(None);
            }
            let why = "the proxy carries no UDP".to_owned();
            let refusal =
                Refusal::new(RefusalCode::Protocol, "only TCP", &filter.origin, Some(why));
            return Err(self.refuse_connection(to, *refusal, Errno::NETUNREACH));
        }
        let proxy_address: SocketAddr = match sockopt::socket_domain(&socket)? {
            AddressFamily::INET6 => {
                let _ = sockopt::set_ipv6_v6only(&socket, false);
                (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), proxy.port).into()
            }
            _ => (Ipv4Addr::LOCALHOST, proxy.port).into(),
        };
        let connected = self.interruptibly(|| rustix::net::connect(&socket, &proxy_address));
        if let Err(errno) = connected
            && errno != Errno::INPROGRESS
        {
            return Err(errno.into());
        }
        // On loopback the handshake is over by now, unless the proxy's queue is full.
        let preamble = proxy.token.preamble(to);
        while let Err(errno) = rustix::net::send(
            &socket,
            &preamble,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        ) {
            if errno != Errno::AGAIN {
                return Err(errno.into());
            }
            self.interruptibly(|| {
                rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::OUT)], None)
            })?;
        }
        self.drop_socket_copy(fd)?;
        // A non-blocking caller gets `EINPROGRESS`, as it expects.
        connected?;
        Ok(Some(DONE))
    }

    fn refuse_address(&self, to: SocketAddr) -> Stop {
        let policy = &self.gate.policy;
        let by_filter = policy
            .filter
            .as_ref()
            .and_then(|filter| filter.admit(&filter.destination_of(to)).err());
        let mut refusal = by_filter.unwrap_or_else(|| {
            Refusal::network_off(&policy.network.origin, &Destination::from(to))
        });
        if policy.filter.is_none() && to.port() == DNS_PORT {
            refusal.reason.why = Some(
                "this is a name look-up; `--allow-host HOST` would open just one host".to_owned(),
            );
            refusal.reason.remedy = Some(Remedy::Net);
        }
        let errno = if is_local(to) {
            Errno::CONNREFUSED
        } else {
            Errno::NETUNREACH
        };
        self.refuse_connection(to, *refusal, errno)
    }

    fn refuse_connection(&self, to: SocketAddr, refusal: Refusal, errno: Errno) -> Stop {
        self.gate
            .denials
            .record
            .add(refusal.to_denial(Operation::Connect, to.to_string()));
        errno.into()
    }
}
