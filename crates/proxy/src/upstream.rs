//! Connects through the host's own proxy, which `HTTPS_PROXY` and the like name in Ringfence's environment.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use ringfence_policy::network::Destination;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::IO_TIMEOUT;
use crate::dial::{ServerStream, connect_to_any};
use crate::route::ProxyError;

/// `None` if no variable names a proxy.
pub fn from_environment() -> Option<Matcher> {
    for name in ["all_proxy", "http_proxy", "https_proxy"] {
        if std::env::var_os(name).is_some() || std::env::var_os(name.to_uppercase()).is_some() {
            return Some(Matcher::from_env());
        }
    }
    None
}

/// Adds the user name and password from the upstream proxy's URL, if it has them.
pub fn authorize(upstream: &Intercept, headers: &mut HeaderMap) {
    if let Some(value) = upstream.basic_auth() {
        headers.insert(PROXY_AUTHORIZATION, value.clone());
    }
}

/// The user named this proxy, so its address is not checked against the policy.
pub async fn connect(upstream: &Intercept) -> Result<TcpStream, ProxyError> {
    let uri = upstream.uri();
    let failed = |why: &dyn std::fmt::Display| {
        ProxyError::Failed(format!("cannot use the upstream proxy {uri}: {why}"))
    };
    if uri.scheme_str() != Some("http") {
        return Err(failed(
            &"only http:// proxies are supported; `allow_upstream_proxy = false` connects directly",
        ));
    }
    resolve_and_connect(uri)
        .await
        .map_err(|error| failed(&error))
}

async fn resolve_and_connect(uri: &Uri) -> std::io::Result<TcpStream> {
    let authority = format!(
        "{}:{}",
        uri.host().unwrap_or_default(),
        uri.port_u16().unwrap_or(80)
    );
    let addresses = timeout(IO_TIMEOUT, tokio::net::lookup_host(authority)).await??;
    connect_to_any(addresses.collect()).await
}

/// Connects to `to` through a `CONNECT` tunnel.
pub async fn open_tunnel(
    upstream: &Intercept,
    to: &Destination,
) -> Result<ServerStream, ProxyError> {
    let stream = connect(upstream).await?;
    let error = match timeout(IO_TIMEOUT, Box::pin(request_tunnel(stream, upstream, to))).await {
        Ok(Ok(tunnel)) => return Ok(tunnel),
        Ok(Err(error)) => error,
        Err(elapsed) => elapsed.into(),
    };
    Err(ProxyError::Failed(format!(
        "the upstream proxy does not connect to {to}: {error}"
    )))
}

async fn request_tunnel(
    stream: TcpStream,
    upstream: &Intercept,
    to: &Destination,
) -> Result<ServerStream, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let mut request = Request::connect(to.to_string().parse::<Uri>()?)
        .header(HOST, to.to_string())
        .body(Empty::<Bytes>::new())?;
    authorize(upstream, request.headers_mut());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    let upgraded = hyper::upgrade::on(response).await?;
    let parts = upgraded
        .downcast::<TokioIo<TcpStream>>()
        .map_err(|_| "it is no TCP stream")?;
    Ok(ServerStream {
        stream: parts.io.into_inner(),
        buffered: parts.read_buf,
    })
}
