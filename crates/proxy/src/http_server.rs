//! The proxy as an HTTP server for clients: as their proxy, or in the place of a server whose requests it inspects.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ringfence_base::Origin;
use ringfence_policy::denials::Operation;
use ringfence_policy::network::{Destination, Refusal, RefusalCode};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::IO_TIMEOUT;
use crate::authority::CertificateAuthority;
use crate::dial::Scheme;
use crate::response::{self, Response};
use crate::route::ProxyError;
use crate::server::ClientConnection;
use crate::tunnel::starts_tls;

const MAX_HEAD_BYTES: usize = 64 << 10;

async fn serve_http1<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    serve: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = Response>,
{
    let service = service_fn(|request| {
        let response = Box::pin(serve(request));
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(IO_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false);
    server
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
}

async fn serve_http2<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    serve: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = Response> + Send + 'static,
{
    let service = service_fn(move |request| {
        let response = serve(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    server
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .auto_date_header(false);
    server.serve_connection(TokioIo::new(stream), service).await
}

/// The password in a `Proxy-Authorization: Basic` header.
fn proxy_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?;
    let (_scheme, encoded) = value.split_once(' ')?;
    let user_and_password = BASE64_STANDARD.decode(encoded).ok()?;
    let password = user_and_password.rsplit(|&byte| byte == b':').next()?;
    Some(password.to_vec())
}

impl ClientConnection {
    /// Serves a client that uses the proxy as an HTTP proxy.
    pub async fn serve_proxy_requests(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        serve_http1(stream, |request| self.clone().serve_proxy_request(request))
            .await
            .map_err(io::Error::other)
    }

    async fn serve_proxy_request(self: Arc<Self>, request: Request<Incoming>) -> Response {
        if self.needs_password()
            && !proxy_password(request.headers())
                .is_some_and(|given| self.proxy.token.is_password(&given))
        {
            return response::password_required();
        }
        let is_connect = request.method() == Method::CONNECT;
        let uri = request.uri().clone();
        let (authority, scheme) = match (uri.authority(), uri.scheme_str()) {
            (Some(authority), None) if is_connect => (authority.as_str(), Scheme::Https),
            (Some(authority), Some("https" | "wss")) if !is_connect => {
                (authority.as_str(), Scheme::Https)
            }
            (Some(authority), Some("http" | "ws")) if !is_connect => {
                (authority.as_str(), Scheme::Http)
            }
            _ => {
                let text = "ringfence: this is a proxy; ask for a whole http:// URL, or CONNECT\n";
                return response::with_text(StatusCode::BAD_REQUEST, text);
            }
        };
        // What comes before an `@` may be a password, which must not reach a message.
        let authority = ringfence_base::url::without_user_info(authority);
        let result = match Destination::parse(authority, scheme.default_port()) {
            Ok(to) if is_connect => self.open_tunnel(to, request).await,
            Ok(to) => self.forward_proxy_request(&to, scheme, request).await,
            Err(problem) => Err(self.refuse_invalid_host(authority, problem)),
        };
        result.unwrap_or_else(|error| response::for_error(authority, error))
    }

    async fn forward_proxy_request(
        self: Arc<Self>,
        to: &Destination,
        scheme: Scheme,
        mut request: Request<Incoming>,
    ) -> Result<Response, ProxyError> {
        self.admit(to).await?;
        // The URL was checked, so the server must not get a `Host` header that names another site.
        request.headers_mut().remove(HOST);
        Box::pin(self.forward(to, scheme, request)).await
    }

    /// Answers a `CONNECT`. Once the answer is sent, a new task takes the connection over from hyper.
    async fn open_tunnel(
        self: Arc<Self>,
        to: Destination,
        request: Request<Incoming>,
    ) -> Result<Response, ProxyError> {
        let route = Box::pin(self.route(&to)).await?;
        let upgrade = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let Ok(upgraded) = upgrade.await else { return };
            let Ok(parts) = upgraded.downcast::<TokioIo<TcpStream>>() else {
                return;
            };
            // The bytes are copied, so that hyper's much larger buffer is freed.
            let buffered = parts.read_buf.to_vec();
            drop(parts.read_buf);
            let _ = self
                .serve_route(to, route, parts.io.into_inner(), buffered)
                .await;
        });
        Ok(response::with_text(StatusCode::OK, ""))
    }

    /// Answers in the place of the server at `to`, terminating TLS if the client starts it.
    pub async fn serve_requests_for(
        self: Arc<Self>,
        to: Destination,
        client: TcpStream,
        mut buffered: Vec<u8>,
    ) -> io::Result<()> {
        let Ok(is_tls) = timeout(IO_TIMEOUT, starts_tls(&client, &mut buffered)).await else {
            self.record_non_http(&to);
            return Err(io::ErrorKind::TimedOut.into());
        };
        let scheme = if is_tls? { Scheme::Https } else { Scheme::Http };
        let (reader, writer) = client.into_split();
        let stream = tokio::io::join(Cursor::new(buffered).chain(reader), writer);
        let serve = |request| self.clone().serve_request_for(to.clone(), scheme, request);
        let result = match &self.proxy.authority {
            Some(authority) if scheme == Scheme::Https => {
                let stream = self.accept_tls(authority, &to, stream).await?;
                if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                    serve_http2(stream, serve).await
                } else {
                    serve_http1(stream, serve).await
                }
            }
            _ => serve_http1(stream, serve).await,
        };
        if let Err(error) = &result
            && error.is_parse()
            && !error.is_parse_too_large()
        {
            self.record_non_http(&to);
        }
        result.map_err(io::Error::other)
    }

    /// Completes the handshake with a certificate for `to`, unless the client asks for another server name.
    async fn accept_tls<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        authority: &CertificateAuthority,
        to: &Destination,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let handshake = timeout(
            IO_TIMEOUT,
            LazyConfigAcceptor::new(Acceptor::default(), stream),
        )
        .await??;
        if let Some(name) = handshake.client_hello().server_name() {
            self.check_server_name(to, name).map_err(io::Error::other)?;
        }
        let config = authority.server_config(&to.host)?;
        timeout(IO_TIMEOUT, handshake.into_stream(config)).await?
    }

    /// One address may serve many sites, so a client must not name another than the one that was allowed.
    fn check_server_name(&self, to: &Destination, name: &str) -> Result<(), ProxyError> {
        self.proxy
            .filter
            .admit_server_name(to, name)
            .map_err(|refusal| self.refuse(Operation::Connect, to, refusal))
    }

    fn record_non_http(&self, to: &Destination) {
        let origin = self
            .proxy
            .filter
            .inspects(to)
            .unwrap_or(&Origin::BuiltIn("rule"));
        let why =
            "the proxy has to read the requests to this host and port, and the client sent none";
        let refusal = Refusal::new(
            RefusalCode::Protocol,
            "only HTTP",
            origin,
            Some(why.to_owned()),
        );
        self.refuse(Operation::Connect, to, refusal);
    }

    async fn serve_request_for(
        self: Arc<Self>,
        to: Destination,
        scheme: Scheme,
        request: Request<Incoming>,
    ) -> Response {
        let result = match self.check_named_hosts(&to, &request) {
            Ok(()) => self.forward(&to, scheme, request).await,
            Err(error) => Err(error),
        };
        result.unwrap_or_else(|error| response::for_error(&to.to_string(), error))
    }

    /// Checks each `Host` header, and the host in the URL if there is one.
    fn check_named_hosts(
        &self,
        to: &Destination,
        request: &Request<Incoming>,
    ) -> Result<(), ProxyError> {
        for header in request.headers().get_all(HOST) {
            self.check_server_name(to, &String::from_utf8_lossy(header.as_bytes()))?;
        }
        if let Some(authority) = request.uri().authority() {
            self.check_server_name(to, authority.host())?;
        }
        Ok(())
    }
}
