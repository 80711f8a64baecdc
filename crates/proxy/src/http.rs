//! Speaks HTTP to clients: as their proxy, or as the server whose requests have to be read.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ringfence_policy::network::{Destination, Refusal};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::PATIENCE;
use crate::route::{Stop, shown};
use crate::server::Session;
use crate::tunnel::starts_tls;

const MAX_HEAD: usize = 64 << 10;

pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, hyper::Error>;
pub type Response = hyper::Response<Body>;

fn respond(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(
        Full::from(text)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    response
}

/// Tells the client, or the model that drives it, what stopped its request and what would help.
fn explain(target: &str, stop: Stop) -> Response {
    let refusal = match stop {
        Stop::Refused(refusal) => refusal,
        Stop::Failed(why) => {
            return respond(StatusCode::BAD_GATEWAY, format!("ringfence: {why}\n"));
        }
    };
    let (target, reason) = (shown(target), &refusal.reason);
    let why = reason
        .why
        .as_ref()
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    let remedy = reason
        .allow_with
        .as_ref()
        .map(|flag| format!("; allow it with {flag}"))
        .unwrap_or_default();
    let message = format!(
        "Ringfence refused {target}: {} ({}){why}{remedy}",
        reason.rule, reason.origin
    );
    let body = serde_json::json!({
        "version": 1, "status": "blocked", "host": target, "reason": refusal.code, "rule": reason.rule,
        "origin": reason.origin, "why": reason.why, "allow_with": reason.allow_with, "message": message,
    });
    let mut response = respond(StatusCode::FORBIDDEN, format!("{body}\n"));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
        .headers_mut()
        .insert("x-proxy-error", HeaderValue::from_static(refusal.code));
    // Of a refused `CONNECT`, many clients show the status line and nothing else.
    let phrase: String = message
        .chars()
        .map(|c| if c.is_ascii() { c } else { '?' })
        .collect();
    hyper::ext::ReasonPhrase::try_from(phrase)
        .map(|phrase| response.extensions_mut().insert(phrase))
        .ok();
    response
}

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
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD);
    server
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false);
    server
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
}

impl Session {
    pub async fn serve_proxy_requests(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        serve_http1(stream, |request| self.clone().serve_proxy_request(request))
            .await
            .map_err(io::Error::other)
    }

    fn has_password(&self, request: &Request<Incoming>) -> Option<()> {
        let (_, encoded) = request
            .headers()
            .get(PROXY_AUTHORIZATION)?
            .to_str()
            .ok()?
            .split_once(' ')?;
        let pair = base64::prelude::BASE64_STANDARD.decode(encoded).ok()?;
        self.proxy
            .voucher
            .is_password(pair.rsplit(|&byte| byte == b':').next()?)
            .then_some(())
    }

    async fn serve_proxy_request(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        if self.needs_password && self.has_password(&request).is_none() {
            let text = "ringfence: give the password that is in HTTP_PROXY\n".to_owned();
            let mut response = respond(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
            response.headers_mut().insert(
                PROXY_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"ringfence\""),
            );
            return response;
        }
        let (is_connect, uri) = (request.method() == Method::CONNECT, request.uri().clone());
        let (authority, secure) = match (uri.authority(), uri.scheme_str()) {
            (Some(authority), None) if is_connect => (authority.as_str(), true),
            (Some(authority), Some("https" | "wss")) if !is_connect => (authority.as_str(), true),
            (Some(authority), Some("http" | "ws")) if !is_connect => (authority.as_str(), false),
            _ => {
                return respond(
                    StatusCode::BAD_REQUEST,
                    "ringfence: this is a proxy; ask for a whole http:// URL, or CONNECT\n"
                        .to_owned(),
                );
            }
        };
        // What comes before an `@` may be a password.
        let authority = authority.rsplit('@').next().unwrap_or(authority);
        let served = async {
            let to = self.parsed(
                authority,
                Destination::parse(authority, if secure { 443 } else { 80 }),
            )?;
            if is_connect {
                return self.clone().open_tunnel(to, request).await;
            }
            self.admit(&to).await?;
            // A proxy goes by the URL, and the server must not be told otherwise.
            request.headers_mut().remove(HOST);
            Box::pin(self.forward(&to, secure, request)).await
        };
        served.await.unwrap_or_else(|stop| explain(authority, stop))
    }

    async fn open_tunnel(
        self: Arc<Self>,
        to: Destination,
        request: Request<Incoming>,
    ) -> Result<Response, Stop> {
        let route = Box::pin(self.route(&to)).await?;
        let upgrade = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
            // Copied, so that the whole of the server's buffer is freed.
            let (stream, early) = (parts.io.into_inner(), parts.read_buf.to_vec());
            drop(parts.read_buf);
            self.carry(to, route, stream, early).await.ok()
        });
        Ok(respond(StatusCode::OK, String::new()))
    }

    /// Stands in for the server at `to`, ending TLS if the client starts it.
    pub async fn serve_requests_for(
        self: Arc<Self>,
        to: Destination,
        client: TcpStream,
        mut early: Vec<u8>,
    ) -> io::Result<()> {
        let secure = timeout(PATIENCE, starts_tls(&client, &mut early))
            .await
            .inspect_err(|_| self.note_other_protocol(&to))??;
        let (reader, writer) = client.into_split();
        let stream = tokio::io::join(Cursor::new(early).chain(reader), writer);
        let (session, wanted) = (self.clone(), to.clone());
        let serve = move |request| {
            session
                .clone()
                .serve_request_for(wanted.clone(), secure, request)
        };
        let served = match &self.proxy.authority {
            Some(authority) if secure => {
                let start = timeout(
                    PATIENCE,
                    LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream),
                )
                .await??;
                if let Some(name) = start.client_hello().server_name() {
                    let verdict = self.proxy.filter.admit_server_name(&to, name);
                    verdict.map_err(|refusal| {
                        io::Error::other(self.refuse("connect", &to, refusal))
                    })?;
                }
                let stream =
                    timeout(PATIENCE, start.into_stream(authority.server_for(&to.host)?)).await??;
                if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                    let service = service_fn(move |request| {
                        let response = serve(request);
                        async { Ok::<_, Infallible>(response.await) }
                    });
                    let mut server = http2::Builder::new(TokioExecutor::new());
                    server
                        .max_header_list_size(MAX_HEAD as u32)
                        .auto_date_header(false);
                    server.serve_connection(TokioIo::new(stream), service).await
                } else {
                    serve_http1(stream, serve).await
                }
            }
            _ => serve_http1(stream, serve).await,
        };
        if served
            .as_ref()
            .is_err_and(|error| error.is_parse() && !error.is_parse_too_large())
        {
            self.note_other_protocol(&to);
        }
        served.map_err(io::Error::other)
    }

    fn note_other_protocol(&self, to: &Destination) {
        let origin = self
            .proxy
            .filter
            .inspects(to)
            .unwrap_or(&ringfence_base::Origin::BuiltIn("rule"));
        let why =
            "the proxy has to read the requests to this host and port, and the client sent none"
                .to_owned();
        self.refuse(
            "connect",
            to,
            Refusal::new("blocked-by-protocol", "only HTTP", origin, Some(why)),
        );
    }

    async fn serve_request_for(
        self: Arc<Self>,
        to: Destination,
        secure: bool,
        request: Request<Incoming>,
    ) -> Response {
        let served = async {
            let headers = request
                .headers()
                .get_all(HOST)
                .iter()
                .map(|name| String::from_utf8_lossy(name.as_bytes()));
            for name in headers.chain(
                request
                    .uri()
                    .authority()
                    .map(|authority| authority.host().into()),
            ) {
                self.proxy
                    .filter
                    .admit_server_name(&to, &name)
                    .map_err(|refusal| self.refuse("connect", &to, refusal))?;
            }
            self.forward(&to, secure, request).await
        };
        served
            .await
            .unwrap_or_else(|stop| explain(&to.to_string(), stop))
    }
}
