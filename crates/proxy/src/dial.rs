//! Connects to a destination that the policy allows.
//!
//! A name is resolved once, each of its addresses is checked, and the connection goes to one of those addresses. A
//! second look-up could be answered differently (DNS rebinding). Behind an upstream proxy, that proxy gets the name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ringfence_policy::network::{Destination, Filter, Host, Refusal};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::route::ProxyError;
use crate::{IO_TIMEOUT, Proxy, lock, upstream};

const CACHE_LIFETIME: Duration = Duration::from_secs(30);
const MAX_CACHED: usize = 4096;
/// How long one address has before the next is tried beside it, as in RFC 8305.
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// Behind an upstream proxy, outside names often do not resolve at all.
const LOOKUP_TIMEOUT_BEHIND_UPSTREAM: Duration = Duration::from_secs(1);

/// Whether a request travels over TLS. It also selects the upstream proxy, and a tunnel counts as `Https` there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Https => "https",
        })
    }
}

pub struct ServerStream {
    pub stream: TcpStream,
    /// What has been read from the server already.
    pub buffered: Bytes,
}

/// Connections that ask at the same time share one look-up.
type Lookup = Arc<OnceCell<Result<Vec<IpAddr>, String>>>;

struct CachedLookup {
    started: Instant,
    lookup: Lookup,
}

pub struct Dialler {
    pub proxy: Arc<Proxy>,
    upstream: Option<Matcher>,
    cache: Mutex<HashMap<Host, CachedLookup>>,
}

/// The addresses of a host that needs no resolver.
fn known_addresses(host: &Host) -> Option<Vec<IpAddr>> {
    match *host {
        Host::Address(address) => Some(vec![address]),
        _ if host.is_localhost() => {
            Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
        }
        _ => None,
    }
}

/// Asks the host's resolver, and blocks until it answers.
fn resolve(host: &Host) -> Result<Vec<IpAddr>, String> {
    let found = (host.to_string(), 0)
        .to_socket_addrs()
        .map_err(|error| format!("cannot resolve {host}: {error}"))?;
    Ok(found.map(|address| address.ip()).collect())
}

async fn resolve_within(host: &Host, limit: Duration) -> Result<Vec<IpAddr>, String> {
    let owned = host.clone();
    match timeout(limit, spawn_blocking(move || resolve(&owned))).await {
        Ok(Ok(found)) => found,
        _ => Err(format!(
            "cannot resolve {host}: the resolver does not answer"
        )),
    }
}

/// Keeps the addresses that the policy allows. If it refuses them all, returns the first refusal.
fn allowed_addresses(
    filter: &Filter,
    to: &Destination,
    found: &[IpAddr],
) -> Result<Vec<SocketAddr>, Box<Refusal>> {
    let mut allowed = Vec::new();
    let mut first_refusal = None;
    for &address in found {
        match filter.admit_address(to, address) {
            Ok(()) => allowed.push(SocketAddr::new(address, to.port)),
            Err(refusal) => {
                first_refusal.get_or_insert(refusal);
            }
        }
    }
    match first_refusal {
        Some(refusal) if allowed.is_empty() => Err(refusal),
        _ => Ok(allowed),
    }
}

/// For `ringfence explain`: the verdict on the addresses of an allowed destination. The outer error says that it
/// cannot be resolved.
pub fn resolve_and_judge(
    filter: &Filter,
    to: &Destination,
) -> Result<Result<Vec<SocketAddr>, Box<Refusal>>, String> {
    let found = match known_addresses(&to.host) {
        Some(found) => found,
        None => resolve(&to.host)?,
    };
    Ok(allowed_addresses(filter, to, &found))
}

impl Dialler {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        let upstream = if proxy.filter.upstream {
            upstream::from_environment()
        } else {
            None
        };
        Self {
            proxy,
            upstream,
            cache: Mutex::default(),
        }
    }

    /// The host's own proxy, if its variables prescribe one for `to`. Loopback never goes through it.
    pub fn upstream(&self, to: &Destination, scheme: Scheme) -> Option<Intercept> {
        let matcher = self.upstream.as_ref()?;
        if known_addresses(&to.host)
            .is_some_and(|addresses| addresses.iter().all(IpAddr::is_loopback))
        {
            return None;
        }
        let uri = format!("{scheme}://{to}").parse().ok()?;
        matcher.intercept(&uri)
    }

    /// The allowed addresses of `to`. Behind an upstream proxy, a name that does not resolve has none and is no error.
    async fn addresses(
        &self,
        to: &Destination,
        scheme: Scheme,
    ) -> Result<Vec<SocketAddr>, ProxyError> {
        let filter = &self.proxy.filter;
        if let Some(found) = known_addresses(&to.host) {
            return allowed_addresses(filter, to, &found).map_err(ProxyError::Refused);
        }
        let is_behind_upstream = self.upstream(to, scheme).is_some();
        let lookup = self.cached_lookup(&to.host, is_behind_upstream);
        let limit = if is_behind_upstream {
            LOOKUP_TIMEOUT_BEHIND_UPSTREAM
        } else {
            IO_TIMEOUT
        };
        match lookup.get_or_init(|| resolve_within(&to.host, limit)).await {
            Ok(found) => allowed_addresses(filter, to, found).map_err(ProxyError::Refused),
            Err(_) if is_behind_upstream => Ok(Vec::new()),
            Err(why) => Err(ProxyError::Failed(why.clone())),
        }
    }

    /// A failed look-up is reused only behind an upstream proxy, where each connection would otherwise wait for it
    /// to fail again.
    fn cached_lookup(&self, host: &Host, is_behind_upstream: bool) -> Lookup {
        let mut cache = lock(&self.cache);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        if let Some(cached) = cache.get(host) {
            let has_failed = matches!(cached.lookup.get(), Some(Err(_)));
            if cached.started.elapsed() <= CACHE_LIFETIME && (is_behind_upstream || !has_failed) {
                return cached.lookup.clone();
            }
        }
        let lookup = Lookup::default();
        cache.insert(
            host.clone(),
            CachedLookup {
                started: Instant::now(),
                lookup: lookup.clone(),
            },
        );
        lookup
    }

    /// Refuses `to` if the policy refuses all of its addresses.
    pub async fn check(&self, to: &Destination) -> Result<(), ProxyError> {
        let scheme = match self.upstream(to, Scheme::Https) {
            Some(_) => Scheme::Https,
            None => Scheme::Http,
        };
        self.addresses(to, scheme).await?;
        Ok(())
    }

    /// A stream of bytes to `to`, through a tunnel of the upstream proxy if there is one.
    pub async fn connect(&self, to: &Destination) -> Result<ServerStream, ProxyError> {
        if let Some(upstream) = self.upstream(to, Scheme::Https) {
            return upstream::open_tunnel(&upstream, to).await;
        }
        let stream = self.connect_directly(to, Scheme::Https).await?;
        Ok(ServerStream {
            stream,
            buffered: Bytes::new(),
        })
    }

    pub async fn connect_directly(
        &self,
        to: &Destination,
        scheme: Scheme,
    ) -> Result<TcpStream, ProxyError> {
        let addresses = self.addresses(to, scheme).await?;
        connect_to_any(addresses)
            .await
            .map_err(|error| ProxyError::Failed(format!("cannot connect to {to}: {error}")))
    }
}

/// Connects to whichever address accepts first.
pub async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let stream = timeout(IO_TIMEOUT, race_connections(addresses)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Starts the next attempt whenever one fails or [`CONNECTION_ATTEMPT_DELAY`] passes.
async fn race_connections(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if let [only] = addresses[..] {
        return TcpStream::connect(only).await;
    }
    let mut untried = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut last_error = io::Error::other("it has no address");
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        let Ok(finished) = timeout(CONNECTION_ATTEMPT_DELAY, attempts.join_next()).await else {
            continue;
        };
        match finished {
            Some(Ok(Ok(stream))) => return Ok(stream),
            Some(Ok(Err(error))) => last_error = error,
            Some(Err(_cancelled)) => {}
            None => return Err(last_error),
        }
    }
}
