//! Judges one request, sends exactly that to the server, and brings back the answer.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use ringfence_policy::network::{Destination, WEBSOCKET};

use crate::http::Response;
use crate::route::{Stop, shown};
use crate::server::Session;
use crate::tokens;

const OF_ONE_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];
/// Frameworks take these in place of the method or path that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

fn words(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let lists = headers
        .get_all(name)
        .into_iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
    lists
        .flat_map(|list| {
            list.split(',')
                .map(|word| word.trim().to_owned())
                .collect::<Vec<_>>()
        })
        .collect()
}

/// Removes what concerns only the connection that a message came in on.
fn leave_hop(headers: &mut HeaderMap, websocket: bool) -> Result<(), Stop> {
    match &words(headers, header::TRANSFER_ENCODING)[..] {
        [] => {}
        [only] if only == "chunked" => drop(headers.remove(header::CONTENT_LENGTH)),
        _ => {
            return Err(Stop::Failed(
                "the only transfer encoding that passes is `chunked`".to_owned(),
            ));
        }
    }
    for name in words(headers, header::CONNECTION)
        .iter()
        .map(String::as_str)
        .chain(OF_ONE_HOP)
        .filter(|&name| name != "te")
    {
        headers.remove(name);
    }
    if websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    Ok(())
}

/// HTTP/2 may send each cookie by itself, which an HTTP/1 server would not understand.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers
        .get_all(header::COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if let (2.., Ok(joined)) = (
        cookies.len(),
        HeaderValue::from_bytes(&cookies.join(&b"; "[..])),
    ) {
        headers.insert(header::COOKIE, joined);
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(error.source(), |error| error.source());
    shown(
        &chain
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": "),
    )
}

impl Session {
    /// `to` has been admitted.
    pub async fn forward(
        self: &Arc<Self>,
        to: &Destination,
        secure: bool,
        mut request: Request<Incoming>,
    ) -> Result<Response, Stop> {
        let (filter, credentials) = (&self.proxy.filter, &self.proxy.credentials);
        let websocket = request.method() == Method::GET
            && words(request.headers(), header::UPGRADE) == ["websocket"];
        let client_side = websocket.then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        let (method, uri) = (
            if websocket {
                WEBSOCKET.to_owned()
            } else {
                head.method.to_string()
            },
            head.uri.clone(),
        );
        let (scheme, usual_port) = if secure { ("https", 443) } else { ("http", 80) };
        let authority = if to.port == usual_port {
            to.host.to_string()
        } else {
            to.to_string()
        };
        // The query is left out, since it often holds a secret.
        let refuse = |refusal| {
            self.refuse(
                "request",
                format!(
                    "{} {scheme}://{authority}{}",
                    shown(&method),
                    shown(uri.path())
                ),
                refusal,
            )
        };
        if head.method == Method::CONNECT || !uri.path().starts_with('/') {
            return Err(Stop::Failed(
                "a request inside a tunnel must ask for a path".to_owned(),
            ));
        }
        filter
            .admit_request(to, &method, uri.path())
            .map_err(refuse)?;

        leave_hop(&mut head.headers, websocket)?;
        if filter.inspects(to).is_some() {
            OVERRIDES
                .iter()
                .for_each(|name| drop(head.headers.remove(*name)));
        }
        let is_http2 = std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2;
        if is_http2 {
            head.headers.remove(header::HOST);
            join_cookies(&mut head.headers);
        }
        let scrubber = credentials
            .insert(to, secure, (&method, uri.path()), &mut head.headers)
            .map_err(refuse)?;
        let tokens = filter.tokens_for(to, secure, (&method, uri.path(), uri.query()));
        let token_scrubber = tokens::supply(&tokens, credentials, &mut head.headers);
        if let Some(upstream) = self.dialler.upstream(to, scheme).filter(|_| !secure) {
            head.headers.extend(
                upstream
                    .basic_auth()
                    .map(|value| (header::PROXY_AUTHORIZATION, value.clone())),
            );
        }
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        head.uri = Uri::try_from(format!("{scheme}://{authority}{}{query}", uri.path()))
            .map_err(|error| Stop::Failed(error.to_string()))?;

        let answer = self
            .clients
            .for_version(is_http2)
            .request(Request::from_parts(head, body));
        let mut response = answer
            .await
            .map_err(|error| Stop::Failed(format!("no answer from {to}: {}", causes(&error))))?;
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        *response.version_mut() = Version::HTTP_11;
        leave_hop(response.headers_mut(), switches)?;
        match client_side {
            Some(client_side) if switches => {
                let (server_side, session) = (hyper::upgrade::on(&mut response), self.clone());
                tokio::spawn(async move {
                    let (mut client, mut server) = (
                        TokioIo::new(client_side.await.ok()?),
                        TokioIo::new(server_side.await.ok()?),
                    );
                    let carried = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                    drop(session);
                    carried.ok()
                });
            }
            None if switches => {
                return Err(Stop::Failed(format!("{to} switched protocols unasked")));
            }
            _ => {}
        }
        if token_scrubber.is_some() {
            tokens::withhold_session(response.headers_mut());
        }
        match token_scrubber.as_ref().or(scrubber) {
            Some(scrubber) => scrubber.clean(response),
            None => Ok(response.map(BodyExt::boxed_unsync)),
        }
    }
}
