//! Checks one HTTP request, sends the server exactly what was checked, and returns the response.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use ringfence_policy::denials::Operation;
use ringfence_policy::network::{Destination, WEBSOCKET};

use crate::dial::Scheme;
use crate::response::Response;
use crate::route::{ProxyError, displayable};
use crate::server::ClientConnection;
use crate::{package_tokens, upstream};

/// These concern only the connection on which a message arrived (RFC 9110, section 7.6.1).
const HOP_BY_HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];
/// Web frameworks obey these in place of the method or the path that was checked.
const OVERRIDE_HEADERS: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The items of a header that is a list with commas, in lower case.
fn list_items(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let mut items = Vec::new();
    for value in headers.get_all(name) {
        let list = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        items.extend(list.split(',').map(|item| item.trim().to_owned()));
    }
    items
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) -> Result<(), ProxyError> {
    match &list_items(headers, header::TRANSFER_ENCODING)[..] {
        [] => {}
        // With both headers, two parsers could disagree on where the body ends (request smuggling).
        [only] if only == "chunked" => {
            headers.remove(header::CONTENT_LENGTH);
        }
        _ => {
            return Err(ProxyError::Failed(
                "the only transfer encoding that passes is `chunked`".to_owned(),
            ));
        }
    }
    for name in list_items(headers, header::CONNECTION) {
        // gRPC servers require `TE: trailers`.
        if name != "te" {
            headers.remove(name);
        }
    }
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
    Ok(())
}

fn add_websocket_headers(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// HTTP/2 may send each cookie by itself, which an HTTP/1 server would not understand.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers
        .get_all(header::COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// The chain of errors behind `error`, whose own message only says that the client failed.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(error.source(), |error| error.source());
    let messages: Vec<_> = chain.map(ToString::to_string).collect();
    displayable(&messages.join(": "))
}

/// What a request asks for. The policy is checked against this, and the outgoing URL is made from it.
pub struct RequestTarget<'a> {
    pub to: &'a Destination,
    pub scheme: Scheme,
    /// The HTTP method, or [`WEBSOCKET`] for an upgrade to one.
    pub method: &'a str,
    pub path: &'a str,
    query: Option<&'a str>,
}

impl RequestTarget<'_> {
    /// The start of the URL, without the port if that is the scheme's default.
    fn origin(&self) -> String {
        if self.to.port == self.scheme.default_port() {
            format!("{}://{}", self.scheme, self.to.host)
        } else {
            format!("{}://{}", self.scheme, self.to)
        }
    }

    fn url(&self) -> Result<Uri, ProxyError> {
        let mut url = self.origin() + self.path;
        if let Some(query) = self.query {
            url.extend(["?", query]);
        }
        Uri::try_from(url).map_err(|error| ProxyError::Failed(error.to_string()))
    }

    /// For a denial. The query is left out, since it often holds a secret.
    fn describe(&self) -> String {
        format!(
            "{} {}{}",
            displayable(self.method),
            self.origin(),
            displayable(self.path)
        )
    }
}

impl ClientConnection {
    /// The caller has admitted `to`.
    pub async fn forward(
        self: &Arc<Self>,
        to: &Destination,
        scheme: Scheme,
        mut request: Request<Incoming>,
    ) -> Result<Response, ProxyError> {
        let filter = &self.proxy.filter;
        let credentials = &self.proxy.credentials;
        let is_websocket = request.method() == Method::GET
            && list_items(request.headers(), header::UPGRADE) == ["websocket"];
        let client_upgrade = if is_websocket {
            Some(hyper::upgrade::on(&mut request))
        } else {
            None
        };
        let (mut head, body) = request.into_parts();
        let target = RequestTarget {
            to,
            scheme,
            method: if is_websocket {
                WEBSOCKET
            } else {
                head.method.as_str()
            },
            path: head.uri.path(),
            query: head.uri.query(),
        };
        let refuse = |refusal| self.refuse(Operation::Request, target.describe(), refusal);
        if head.method == Method::CONNECT || !target.path.starts_with('/') {
            return Err(ProxyError::Failed(
                "a request inside a tunnel must ask for a path".to_owned(),
            ));
        }
        filter
            .admit_request(to, target.method, target.path)
            .map_err(refuse)?;

        let client_version = std::mem::replace(&mut head.version, Version::HTTP_11);
        self.clean_request_headers(&target, client_version, &mut head.headers)?;
        if is_websocket {
            add_websocket_headers(&mut head.headers);
        }
        let credential_scrubber = credentials
            .insert(&target, &mut head.headers)
            .map_err(refuse)?;
        let tokens = filter.tokens_for(
            to,
            scheme == Scheme::Https,
            (target.method, target.path, target.query),
        );
        let token_scrubber =
            package_tokens::add_to_request(&tokens, credentials, &mut head.headers);
        // Only plain HTTP is sent to the upstream proxy as a request. Over TLS, the server would get this header.
        if scheme == Scheme::Http
            && let Some(upstream) = self.dialler.upstream(to, scheme)
        {
            upstream::authorize(&upstream, &mut head.headers);
        }
        head.uri = target.url()?;

        let client = self.clients.for_version(client_version);
        let mut response = client
            .request(Request::from_parts(head, body))
            .await
            .map_err(|error| {
                ProxyError::Failed(format!("no answer from {to}: {}", causes(&error)))
            })?;
        *response.version_mut() = Version::HTTP_11;
        remove_hop_by_hop_headers(response.headers_mut())?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client_upgrade) = client_upgrade else {
                return Err(ProxyError::Failed(format!(
                    "{to} switched protocols unasked"
                )));
            };
            add_websocket_headers(response.headers_mut());
            let server_upgrade = hyper::upgrade::on(&mut response);
            tokio::spawn(self.clone().relay_websocket(client_upgrade, server_upgrade));
        }
        if token_scrubber.is_some() {
            package_tokens::remove_session_headers(response.headers_mut());
        }
        match token_scrubber.as_ref().or(credential_scrubber) {
            Some(scrubber) => scrubber.clean(response),
            None => Ok(response.map(BodyExt::boxed_unsync)),
        }
    }

    fn clean_request_headers(
        &self,
        target: &RequestTarget<'_>,
        client_version: Version,
        headers: &mut HeaderMap,
    ) -> Result<(), ProxyError> {
        remove_hop_by_hop_headers(headers)?;
        if self.proxy.filter.inspects(target.to).is_some() {
            for name in OVERRIDE_HEADERS {
                headers.remove(name);
            }
        }
        if client_version == Version::HTTP_2 {
            headers.remove(header::HOST);
            join_cookies(headers);
        }
        Ok(())
    }

    /// It owns `self`, so that the connection counts as open until the WebSocket closes.
    async fn relay_websocket(self: Arc<Self>, client: OnUpgrade, server: OnUpgrade) {
        let Ok(client) = client.await else { return };
        let Ok(server) = server.await else { return };
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await;
    }
}
