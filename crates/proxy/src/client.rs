//! Speaks HTTP to servers, over connections that the dialler makes and that are kept for reuse.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use hyper::Uri;
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ringfence_policy::network::{Destination, Host};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::PATIENCE;
use crate::dial::{Dialler, Link, connect_upstream};
use crate::trust::Trust;

const MAX_IDLE_PER_HOST: usize = 32;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// One that may use HTTP/2, for clients that do, and one that may not, which WebSockets need.
pub struct Clients([Client<Connector, Incoming>; 2]);

#[derive(Clone)]
pub struct Connector {
    dialler: Arc<Dialler>,
    http2: bool,
    /// Made on first use, since parsing the host's certificates takes milliseconds.
    tls: Arc<OnceLock<Result<Arc<ClientConfig>, rustls::Error>>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Line {
    stream: TokioIo<Box<dyn Stream>>,
    to_proxy: bool,
    http2: bool,
}

impl Clients {
    pub fn new(dialler: &Arc<Dialler>) -> Self {
        Self([false, true].map(|http2| {
            let mut builder = Client::builder(TokioExecutor::new());
            builder
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(PATIENCE)
                .pool_max_idle_per_host(MAX_IDLE_PER_HOST);
            builder
                .http1_preserve_header_case(true)
                .http1_title_case_headers(true)
                .http2_adaptive_window(true);
            builder.build(Connector {
                dialler: dialler.clone(),
                http2,
                tls: Arc::default(),
            })
        }))
    }

    pub fn for_version(&self, http2: bool) -> &Client<Connector, Incoming> {
        &self.0[usize::from(http2)]
    }
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<Line, Failure> {
        let secure = uri.scheme_str() == Some("https");
        let to = Destination::parse(
            uri.authority().map_or("", |authority| authority.as_str()),
            if secure { 443 } else { 80 },
        )?;
        if !secure {
            // Many proxies refuse a tunnel to any port but 443, so they get the request itself.
            let upstream = self.dialler.upstream(&to, "http");
            let stream = match &upstream {
                Some(upstream) => connect_upstream(upstream).await?,
                None => self.dialler.connect_directly(&to, "http").await?,
            };
            return Ok(Line {
                stream: TokioIo::new(Box::new(stream)),
                to_proxy: upstream.is_some(),
                http2: false,
            });
        }
        let Link { stream, early } = self.dialler.connect(&to).await?;
        let (reader, writer) = stream.into_split();
        let name = match &to.host {
            Host::Name(name) => ServerName::try_from(name.as_str().to_owned())?,
            &Host::Address(address) => address.into(),
        };
        let config = self
            .tls
            .get_or_init(|| match &self.dialler.proxy.authority {
                Some(authority) => authority.trust.client(self.http2),
                None => Trust::of_host().client(self.http2),
            });
        let handshake = TlsConnector::from(config.clone()?).connect(
            name,
            tokio::io::join(Cursor::new(early).chain(reader), writer),
        );
        let stream = timeout(PATIENCE, handshake).await??;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Line {
            stream: TokioIo::new(Box::new(stream)),
            to_proxy: false,
            http2,
        })
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = Line;
    type Error = Failure;
    type Future = Pin<Box<dyn Future<Output = Result<Line, Failure>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

impl Connection for Line {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.to_proxy);
        if self.http2 {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

impl Read for Line {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Line {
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
