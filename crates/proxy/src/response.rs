//! The HTTP responses that the proxy writes itself.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue, PROXY_AUTHENTICATE};
use ringfence_policy::network::Refusal;

use crate::route::{ProxyError, displayable};

pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, hyper::Error>;
pub type Response = hyper::Response<Body>;

pub fn with_text(status: StatusCode, text: impl Into<Bytes>) -> Response {
    let body = Full::new(text.into()).map_err(|never| match never {});
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = status;
    response
}

pub fn password_required() -> Response {
    let text = "ringfence: give the password that is in HTTP_PROXY\n";
    let mut response = with_text(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
    response.headers_mut().insert(
        PROXY_AUTHENTICATE,
        HeaderValue::from_static("Basic realm=\"ringfence\""),
    );
    response
}

/// Tells the client, or the model that drives it, what stopped its request for `target` and what would help.
pub fn for_error(target: &str, error: ProxyError) -> Response {
    match error {
        ProxyError::Refused(refusal) => for_refusal(&displayable(target), &refusal),
        ProxyError::Failed(why) => {
            with_text(StatusCode::BAD_GATEWAY, format!("ringfence: {why}\n"))
        }
    }
}

fn for_refusal(target: &str, refusal: &Refusal) -> Response {
    let reason = &refusal.reason;
    let mut message = format!("Ringfence refused {target}: {reason}");
    if let Some(flag) = &reason.remedy {
        message += &format!("; allow it with {flag}");
    }
    let body = serde_json::json!({
        "version": 1, "status": "blocked", "host": target, "reason": refusal.code.name(), "rule": reason.rule,
        "origin": reason.origin, "why": reason.why, "allow_with": reason.allow_with(), "message": message,
    });
    let mut response = with_text(StatusCode::FORBIDDEN, format!("{body}\n"));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(
        "x-proxy-error",
        HeaderValue::from_static(refusal.code.name()),
    );
    // When a `CONNECT` is refused, many clients show only the status line, so the message goes there too.
    let in_ascii = message.replace(|c: char| !c.is_ascii(), "?");
    if let Ok(phrase) = ReasonPhrase::try_from(in_ascii) {
        response.extensions_mut().insert(phrase);
    }
    response
}
