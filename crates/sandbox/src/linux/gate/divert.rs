//! Judges connections to Internet addresses, and leads those that the filter allows to the proxy, so
//! that a client need not know of one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ringfence_policy::network::{Destination, Filter, Refusal};
use ringfence_proxy::{DNS_PORT, ProxyToken, is_stand_in};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketType, sockopt};

use super::listeners::tcp_listeners;
use super::sockets::is_local;
use super::{DONE, Reply, Request, Result, Stop, lock};
use crate::channel::Message;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// Where the host was last seen to listen.
#[derive(Default)]
pub struct HostPorts(Mutex<Option<(Instant, Vec<u16>)>>);

#[derive(Clone, Copy)]
pub struct Diversion {
    /// On the loopback device.
    pub port: u16,
    pub voucher: ProxyToken,
}

impl Request<'_> {
    /// Returns `None` if the connection stays inside, and may be made as it is.
    pub(super) fn connect_internet(&self, fd: i32, to: SocketAddr) -> Result<Option<Reply>> {
        let gate = self.gate;
        let proxy = gate.outside.diversion.zip(gate.policy.filter.as_ref());
        let divert = |(diversion, filter)| self.divert(fd, to, diversion, filter);
        if let Some(proxy) =
            proxy.filter(|&(diversion, filter)| self.is_for_proxy(to, diversion, filter))
        {
            return divert(proxy);
        }
        let is_hosts = match (is_local(to), gate.duties.loopback) {
            (false, _) => true,
            (true, true) => {
                let listeners = tcp_listeners(to.port());
                listeners.first().ok_or(Errno::CONNREFUSED)?;
                !self.are_ours(&listeners)
            }
            (true, false) => self.misses_host_service(fd, to),
        };
        match proxy.filter(|(_, filter)| filter.is_askable(&filter.destination_of(to))) {
            _ if !is_hosts => Ok(None),
            Some(proxy) => divert(proxy),
            None => Err(self.refuse_address(
                to,
                if is_local(to) {
                    Errno::CONNREFUSED
                } else {
                    Errno::NETUNREACH
                },
            )),
        }
    }

    /// Whether the host listens on that port of loopback, and nothing inside does.
    fn misses_host_service(&self, fd: i32, to: SocketAddr) -> bool {
        let mut known = lock(&self.gate.host_ports.0);
        if known
            .as_ref()
            .is_none_or(|(since, _)| since.elapsed() > FRESH_FOR)
        {
            let asked = Instant::now();
            let answer = self
                .gate
                .outside
                .launcher
                .ask(&Message::HostPorts, &|| asked.elapsed() < 2 * FRESH_FOR);
            *known = Some((
                Instant::now(),
                answer.map(|(ports, _)| ports).unwrap_or_default(),
            ));
        }
        let is_stream = |socket| sockopt::socket_type(socket) == Ok(SocketType::STREAM);
        known
            .as_ref()
            .is_some_and(|(_, ports)| ports.contains(&to.port()))
            && !self.gate.policy.published.contains(&to.port())
            && self.socket_of(fd, Errno::ISCONN).is_ok_and(is_stream)
            && tcp_listeners(to.port()).is_empty()
    }

    fn is_for_proxy(&self, to: SocketAddr, diversion: Diversion, filter: &Filter) -> bool {
        // Without namespaces, the resolver that the host's files name is asked, over TCP.
        let is_proxy = self.gate.duties.loopback
            && (to.port() == DNS_PORT || (is_local(to) && to.port() == diversion.port));
        if is_proxy || is_stand_in(to.ip()) {
            return true;
        }
        let Ok(rule) = filter.admit(&filter.destination_of(to)) else {
            return false;
        };
        // A rule that names no port leaves the command's own servers to it.
        let is_own = || {
            let listeners = tcp_listeners(to.port());
            !listeners.is_empty() && (!self.gate.duties.loopback || self.are_ours(&listeners))
        };
        !is_local(to) || rule.value.port.is_some() || !is_own()
    }

    fn divert(
        &self,
        fd: i32,
        to: SocketAddr,
        diversion: Diversion,
        filter: &Filter,
    ) -> Result<Option<Reply>> {
        let socket = self.socket_of(fd, Errno::ISCONN)?;
        if sockopt::socket_type(&socket)? != SocketType::STREAM {
            // Datagrams go nowhere. Resolvers connect such a socket only to learn its address.
            let is_harmless = !self.gate.duties.loopback && (is_local(to) || is_stand_in(to.ip()));
            let refusal = || {
                Refusal::new(
                    "",
                    "only TCP",
                    &filter.origin,
                    Some("the proxy carries no UDP".to_owned()),
                )
            };
            return if is_harmless {
                Ok(None)
            } else {
                Err(self.refuse_connection(to, *refusal(), Errno::NETUNREACH))
            };
        }
        let proxy: SocketAddr = match sockopt::socket_domain(&socket)? {
            AddressFamily::INET6 => {
                let _ = sockopt::set_ipv6_v6only(&socket, false);
                (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), diversion.port).into()
            }
            _ => (Ipv4Addr::LOCALHOST, diversion.port).into(),
        };
        let connected = self.patiently(|| rustix::net::connect(&socket, &proxy));
        if !matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            return Ok(connected.map(|()| Some(DONE))?);
        }
        // On loopback the handshake is over by now, unless the proxy's queue is full.
        let preamble = diversion.voucher.preamble(to);
        while let Err(errno) = rustix::net::send(
            &socket,
            &preamble,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        ) {
            if errno != Errno::AGAIN {
                return Err(errno.into());
            }
            let wait = || rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::OUT)], None);
            self.patiently(wait)?;
        }
        self.let_go(fd)?;
        Ok(connected.map(|()| Some(DONE))?)
    }

    fn refuse_address(&self, to: SocketAddr, errno: Errno) -> Stop {
        let policy = &self.gate.policy;
        let refusal = policy
            .filter
            .as_ref()
            .and_then(|filter| filter.admit(&filter.destination_of(to)).err());
        let mut refusal = refusal.unwrap_or_else(|| {
            Refusal::network_off(&policy.network.origin, &Destination::from(to))
        });
        if policy.filter.is_none() && to.port() == DNS_PORT {
            refusal.reason.why = Some(
                "this is a name look-up; `--allow-host HOST` would open just one host".to_owned(),
            );
            refusal.reason.allow_with = Some("--net".to_owned());
        }
        self.refuse_connection(to, *refusal, errno)
    }

    fn refuse_connection(&self, to: SocketAddr, refusal: Refusal, errno: Errno) -> Stop {
        self.gate
            .denials
            .record
            .add_refusal("connect", to.to_string(), false, &refusal);
        errno.into()
    }
}
