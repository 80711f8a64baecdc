//! The proxy as an HTTP client of servers. The dialler makes its connections, and a pool keeps them for reuse.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Uri, Version};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ringfence_policy::network::{Destination, Host};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::dial::{Dialler, Scheme, ServerStream};
use crate::trust_store::TrustStore;
use crate::{IO_TIMEOUT, upstream};

const MAX_IDLE_PER_HOST: usize = 32;

type ConnectError = Box<dyn std::error::Error + Send + Sync>;

pub struct HttpClients {
    /// For requests that arrived as HTTP/1. They leave as HTTP/1 too, which a WebSocket's upgrade needs.
    http1: Client<Connector, Incoming>,
    /// For requests that arrived as HTTP/2. It offers the server both versions.
    http2: Client<Connector, Incoming>,
}

#[derive(Clone)]
pub struct Connector {
    dialler: Arc<Dialler>,
    /// The highest version that it offers to servers.
    max_version: Version,
    /// Made on first use, since parsing the host's certificates takes milliseconds.
    tls: Arc<OnceLock<Result<Arc<ClientConfig>, rustls::Error>>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct PooledConnection {
    stream: TokioIo<Box<dyn Stream>>,
    /// The peer is the upstream proxy, which needs whole URLs in its requests.
    to_proxy: bool,
    http2: bool,
}

impl HttpClients {
    pub fn new(dialler: &Arc<Dialler>) -> Self {
        Self {
            http1: client(dialler, Version::HTTP_11),
            http2: client(dialler, Version::HTTP_2),
        }
    }

    /// The client for a request that arrived in `version`.
    pub fn for_version(&self, version: Version) -> &Client<Connector, Incoming> {
        if version == Version::HTTP_2 {
            &self.http2
        } else {
            &self.http1
        }
    }
}

fn client(dialler: &Arc<Dialler>, max_version: Version) -> Client<Connector, Incoming> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IO_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_PER_HOST)
        .http1_preserve_header_case(true)
        .http1_title_case_headers(true)
        .http2_adaptive_window(true)
        .build(Connector {
            dialler: dialler.clone(),
            max_version,
            tls: Arc::default(),
        })
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<PooledConnection, ConnectError> {
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if uri.scheme_str() == Some("https") {
            let to = Destination::parse(authority, Scheme::Https.default_port())?;
            self.connect_with_tls(&to).await
        } else {
            let to = Destination::parse(authority, Scheme::Http.default_port())?;
            self.connect_without_tls(&to).await
        }
    }

    async fn connect_without_tls(
        &self,
        to: &Destination,
    ) -> Result<PooledConnection, ConnectError> {
        // Many proxies refuse a tunnel to any port but 443, so the upstream proxy gets the request itself.
        let upstream = self.dialler.upstream(to, Scheme::Http);
        let stream = match &upstream {
            Some(upstream) => upstream::connect(upstream).await?,
            None => self.dialler.connect_directly(to, Scheme::Http).await?,
        };
        Ok(PooledConnection {
            stream: TokioIo::new(Box::new(stream)),
            to_proxy: upstream.is_some(),
            http2: false,
        })
    }

    async fn connect_with_tls(&self, to: &Destination) -> Result<PooledConnection, ConnectError> {
        let ServerStream { stream, buffered } = self.dialler.connect(to).await?;
        let (reader, writer) = stream.into_split();
        let name = match &to.host {
            Host::Name(name) => ServerName::try_from(name.as_str().to_owned())?,
            &Host::Address(address) => address.into(),
        };
        let config = self
            .tls
            .get_or_init(|| match &self.dialler.proxy.authority {
                Some(authority) => authority.trust.client_config(self.max_version),
                None => TrustStore::of_host().client_config(self.max_version),
            });
        let handshake = TlsConnector::from(config.clone()?).connect(
            name,
            tokio::io::join(Cursor::new(buffered).chain(reader), writer),
        );
        let stream = timeout(IO_TIMEOUT, handshake).await??;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(PooledConnection {
            stream: TokioIo::new(Box::new(stream)),
            to_proxy: false,
            http2,
        })
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = PooledConnection;
    type Error = ConnectError;
    type Future = Pin<Box<dyn Future<Output = Result<PooledConnection, ConnectError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ConnectError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

impl Connection for PooledConnection {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.to_proxy);
        if self.http2 {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

impl Read for PooledConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for PooledConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
