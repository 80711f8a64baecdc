//! Posts one request, with the retries that the providers' own clients make, inside a deadline.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::http::HeaderMap;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use crate::endpoint::Endpoint;

const MAX_BODY: u64 = 1 << 20;
const RETRIES: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// Leaves time to retry when a host drops packets.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Client {
    agent: Agent,
    endpoint: Endpoint,
}

/// The texts are neither redacted nor escaped.
pub(crate) enum Failure {
    TimedOut,
    TooLarge,
    Connection(String),
    Status(u16, String),
}

enum Retry {
    Never,
    WithBackoff,
    After(Duration),
}

impl Client {
    pub fn new(endpoint: Endpoint, roots: &[Vec<u8>]) -> Self {
        let roots: Vec<_> = roots
            .iter()
            .map(|der| Certificate::from_der(der).to_owned())
            .collect();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crate::provider())
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(if endpoint.is_loopback {
                None
            } else {
                Proxy::try_from_env()
            })
            // A redirect would take the transcript, and perhaps the key, to a host that nobody chose.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .user_agent(concat!("ringfence/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: config.build().new_agent(),
            endpoint,
        }
    }

    /// The reply, which is null if it is not JSON.
    pub fn post(&self, request: &Value, deadline: Instant) -> Result<Value, Failure> {
        let body = request.to_string();
        let mut retries = 0;
        loop {
            let (failure, retry) = match self.attempt(&body, deadline) {
                Ok(reply) => return Ok(reply),
                Err(failed) => failed,
            };
            let wait = match retry {
                Retry::Never => return Err(failure),
                Retry::WithBackoff => backoff(retries),
                Retry::After(wait) => wait,
            };
            if retries == RETRIES || wait >= deadline.saturating_duration_since(Instant::now()) {
                return Err(failure);
            }
            thread::sleep(wait);
            retries += 1;
        }
    }

    fn attempt(&self, body: &str, deadline: Instant) -> Result<Value, (Failure, Retry)> {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err((Failure::TimedOut, Retry::Never));
        }
        let mut request = self
            .agent
            .post(&self.endpoint.uri)
            .config()
            .timeout_global(Some(left))
            .build();
        for (name, value) in &self.endpoint.headers {
            request = request.header(name, value);
        }
        let mut response = request.send(body).map_err(broken)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_BODY)
            .read_to_vec();
        let status = response.status();
        let body = if status.is_success() {
            body.map_err(broken)?
        } else {
            body.unwrap_or_default()
        };
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        // A failed response, and some gateways' errors, come with status 200.
        if status.is_success() && reply["error"].is_null() {
            return Ok(reply);
        }
        let places = [
            &reply["error"]["message"],
            &reply["error"],
            &reply["message"],
            &reply["detail"],
        ];
        let message = places
            .into_iter()
            .find_map(Value::as_str)
            .map(str::to_owned);
        let message = message.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
        let status = status.as_u16();
        Err((
            Failure::Status(status, message),
            retry(status, response.headers(), &reply["error"]),
        ))
    }
}

fn broken(error: ureq::Error) -> (Failure, Retry) {
    use ureq::Error::{
        BodyExceedsLimit, ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Timeout,
    };
    let retry = match &error {
        BodyExceedsLimit(_) => return (Failure::TooLarge, Retry::Never),
        Timeout(ureq::Timeout::Global) => return (Failure::TimedOut, Retry::Never),
        // This is how rustls reports a bad certificate.
        Io(error) if error.kind() == ErrorKind::InvalidData => Retry::Never,
        Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) => {
            Retry::WithBackoff
        }
        _ => Retry::Never,
    };
    (Failure::Connection(error.to_string()), retry)
}

fn retry(status: u16, headers: &HeaderMap, error: &Value) -> Retry {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_out_of_quota =
        error["code"] == "insufficient_quota" || error["type"] == "insufficient_quota";
    let is_transient = match header("x-should-retry") {
        Some("true") => true,
        Some("false") => false,
        _ if status == 200 => {
            error["code"] == "server_error" || error["code"] == "rate_limit_exceeded"
        }
        _ => matches!(status, 408 | 409 | 429 | 500..),
    };
    if is_out_of_quota || !is_transient {
        return Retry::Never;
    }
    let wait = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    wait("retry-after-ms", 0.001)
        .or_else(|| wait("retry-after", 1.0))
        .map_or(Retry::WithBackoff, Retry::After)
}

/// Doubles each time, less up to a quarter so that reviews which failed together do not retry together.
fn backoff(retries: u32) -> Duration {
    let jitter = crate::random().map_or(0, |random| random as u8);
    FIRST_BACKOFF * (1 << retries) * (1024 - u32::from(jitter)) / 1024
}
