//! Reaches a destination that has been admitted: resolves it once, judges each address, and connects to
//! one of those, or hands the name to the host's own proxy.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use ringfence_policy::network::{Destination, Filter, Host, Refusal};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::route::Stop;
use crate::{PATIENCE, Proxy, lock};

const REMEMBERED_FOR: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 4096;
/// How long one address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind an upstream proxy, outside names often do not resolve at all.
const LOOKUP_BEHIND_UPSTREAM: Duration = Duration::from_secs(1);

pub struct Link {
    pub stream: TcpStream,
    /// What the server has sent already.
    pub early: Bytes,
}

/// Connections that ask at the same time share one look-up.
type Lookup = Arc<OnceCell<Result<Vec<IpAddr>, String>>>;

pub struct Dialler {
    pub proxy: Arc<Proxy>,
    upstream: Option<Matcher>,
    remembered: Mutex<HashMap<Host, (Instant, Lookup)>>,
}

/// The addresses of a host that needs no resolver.
fn evident(host: &Host) -> Option<Vec<IpAddr>> {
    match *host {
        Host::Address(address) => Some(vec![address]),
        _ => host
            .is_localhost()
            .then(|| vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
    }
}

fn look_up(host: &Host) -> Result<Vec<IpAddr>, String> {
    let found = (host.to_string(), 0)
        .to_socket_addrs()
        .map_err(|error| format!("cannot resolve {host}: {error}"))?;
    Ok(found.map(|address| address.ip()).collect())
}

/// Keeps the addresses that may be dialled. If that is none, returns the first refusal.
fn judge(
    filter: &Filter,
    to: &Destination,
    found: &[IpAddr],
) -> Result<Vec<SocketAddr>, Box<Refusal>> {
    let judged = || {
        found.iter().map(|&address| {
            filter
                .admit_address(to, address)
                .map(|()| SocketAddr::new(address, to.port))
        })
    };
    let allowed: Vec<_> = judged().flatten().collect();
    judged()
        .find_map(Result::err)
        .filter(|_| allowed.is_empty())
        .map_or(Ok(allowed), Err)
}

/// For `explain`: the verdict on the addresses of `to`, which was admitted, unless it cannot be resolved.
pub fn resolve_and_judge(
    filter: &Filter,
    to: &Destination,
) -> Result<Result<Vec<SocketAddr>, Box<Refusal>>, String> {
    Ok(judge(
        filter,
        to,
        &evident(&to.host).map_or_else(|| look_up(&to.host), Ok)?,
    ))
}

impl Dialler {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        let is_set = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .iter()
                .any(|name| std::env::var_os(name).is_some())
        };
        let chains = proxy.filter.upstream
            && ["all_proxy", "http_proxy", "https_proxy"]
                .into_iter()
                .any(is_set);
        Self {
            upstream: chains.then(Matcher::from_env),
            proxy,
            remembered: Mutex::default(),
        }
    }

    /// The host's own proxy, if its variables prescribe one for `to`.
    pub fn upstream(&self, to: &Destination, scheme: &str) -> Option<Intercept> {
        let upstream = self.upstream.as_ref()?;
        let is_loopback =
            evident(&to.host).is_some_and(|addresses| addresses.iter().all(IpAddr::is_loopback));
        upstream.intercept(
            &format!("{scheme}://{to}")
                .parse()
                .ok()
                .filter(|_| !is_loopback)?,
        )
    }

    async fn addresses(&self, to: &Destination, scheme: &str) -> Result<Vec<SocketAddr>, Stop> {
        if let Some(found) = evident(&to.host) {
            return judge(&self.proxy.filter, to, &found).map_err(Stop::Refused);
        }
        let chained = self.upstream(to, scheme).is_some();
        let lookup = {
            let mut remembered = lock(&self.remembered);
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            let is_stale = |(since, lookup): &(Instant, Lookup)| {
                since.elapsed() > REMEMBERED_FOR
                    || (!chained && matches!(lookup.get(), Some(Err(_))))
            };
            if remembered.get(&to.host).is_none_or(is_stale) {
                remembered.insert(to.host.clone(), (Instant::now(), Lookup::default()));
            }
            remembered[&to.host].1.clone()
        };
        let found = lookup.get_or_init(|| async {
            let host = to.host.clone();
            let patience = if chained {
                LOOKUP_BEHIND_UPSTREAM
            } else {
                PATIENCE
            };
            match timeout(
                patience,
                tokio::task::spawn_blocking(move || look_up(&host)),
            )
            .await
            {
                Ok(Ok(found)) => found,
                _ => Err(format!(
                    "cannot resolve {}: the resolver does not answer",
                    to.host
                )),
            }
        });
        match found.await {
            Ok(found) => judge(&self.proxy.filter, to, found).map_err(Stop::Refused),
            Err(_) if chained => Ok(Vec::new()),
            Err(why) => Err(Stop::Failed(why.clone())),
        }
    }

    /// Refuses `to` if its addresses are refused.
    pub async fn check(&self, to: &Destination) -> Result<(), Stop> {
        let scheme = if self.upstream(to, "https").is_some() {
            "https"
        } else {
            "http"
        };
        self.addresses(to, scheme).await.map(drop)
    }

    /// A stream of bytes to `to`, through a tunnel of the upstream proxy if need be.
    pub async fn connect(&self, to: &Destination) -> Result<Link, Stop> {
        let Some(upstream) = self.upstream(to, "https") else {
            return Ok(Link {
                stream: self.connect_directly(to, "https").await?,
                early: Bytes::new(),
            });
        };
        let stream = connect_upstream(&upstream).await?;
        let opened = timeout(PATIENCE, Box::pin(open_tunnel(stream, &upstream, to)))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()));
        opened.map_err(|error| {
            Stop::Failed(format!(
                "the upstream proxy does not connect to {to}: {error}"
            ))
        })
    }

    pub async fn connect_directly(
        &self,
        to: &Destination,
        scheme: &str,
    ) -> Result<TcpStream, Stop> {
        let addresses = self.addresses(to, scheme).await?;
        first_to_accept(addresses)
            .await
            .map_err(|error| Stop::Failed(format!("cannot connect to {to}: {error}")))
    }
}

async fn first_to_accept(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let race = async {
        if let [only] = addresses[..] {
            return TcpStream::connect(only).await;
        }
        let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
        let mut last = io::Error::other("it has no address");
        loop {
            untried
                .next()
                .map(|address| attempts.spawn(TcpStream::connect(address)));
            match timeout(HEAD_START, attempts.join_next()).await {
                Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
                Ok(Some(Ok(Err(error)))) => last = error,
                Ok(None) => return Err(last),
                _ => {}
            }
        }
    };
    let stream = timeout(PATIENCE, race).await??;
    stream.set_nodelay(true).map(|()| stream)
}

/// The user named this proxy, so its address is not judged.
pub async fn connect_upstream(upstream: &Intercept) -> Result<TcpStream, Stop> {
    let uri = upstream.uri();
    let failed = |why: &dyn std::fmt::Display| {
        Stop::Failed(format!("cannot use the upstream proxy {uri}: {why}"))
    };
    if uri.scheme_str() != Some("http") {
        return Err(failed(
            &"only http:// proxies are supported; `allow_upstream_proxy = false` connects directly",
        ));
    }
    let address = format!(
        "{}:{}",
        uri.host().unwrap_or_default(),
        uri.port_u16().unwrap_or(80)
    );
    let connected = async {
        first_to_accept(
            timeout(PATIENCE, tokio::net::lookup_host(address))
                .await??
                .collect(),
        )
        .await
    };
    connected.await.map_err(|error| failed(&error))
}

async fn open_tunnel(
    stream: TcpStream,
    upstream: &Intercept,
    to: &Destination,
) -> Result<Link, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let mut request = Request::connect(to.to_string().parse::<Uri>()?)
        .header(HOST, to.to_string())
        .body(Empty::<Bytes>::new())?;
    request.headers_mut().extend(
        upstream
            .basic_auth()
            .map(|value| (PROXY_AUTHORIZATION, value.clone())),
    );
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    let parts = hyper::upgrade::on(response)
        .await?
        .downcast::<TokioIo<TcpStream>>()
        .map_err(|_| "it is no TCP stream")?;
    Ok(Link {
        stream: parts.io.into_inner(),
        early: parts.read_buf,
    })
}
