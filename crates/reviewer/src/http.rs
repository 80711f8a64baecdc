//! Posts one request, with the retries that the providers' own clients make, inside a deadline.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use ringfence_base::random;
use serde_json::Value;
use ureq::http::HeaderMap;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use crate::endpoint::Endpoint;
use crate::reply::{self, ErrorReply};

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
            .unversioned_rustls_crypto_provider(crate::crypto_provider())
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
        let mut response = request.send(body).map_err(transport_failure)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_BODY)
            .read_to_vec();
        let status = response.status();
        let body = if status.is_success() {
            body.map_err(transport_failure)?
        } else {
            body.unwrap_or_default()
        };
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let error: ErrorReply = reply::parse(&reply).unwrap_or_default();
        // The Responses API reports a failed response with status 200, and some gateways do so for any error.
        if status.is_success() && !error.has_error() {
            return Ok(reply);
        }
        let message = match error.message() {
            Some(message) => message.to_owned(),
            None => String::from_utf8_lossy(&body).into_owned(),
        };
        let retry = retry_for(status.as_u16(), response.headers(), &error);
        Err((Failure::Status(status.as_u16(), message), retry))
    }
}

fn transport_failure(error: ureq::Error) -> (Failure, Retry) {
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

fn retry_for(status: u16, headers: &HeaderMap, error: &ErrorReply) -> Retry {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_transient = match header("x-should-retry") {
        Some("true") => true,
        Some("false") => false,
        _ if status == 200 => error.has_transient_code(),
        _ => matches!(status, 408 | 409 | 429 | 500..),
    };
    if error.is_out_of_quota() || !is_transient {
        return Retry::Never;
    }
    for (name, seconds_per_unit) in [("retry-after-ms", 0.001), ("retry-after", 1.0)] {
        if let Some(text) = header(name)
            && let Ok(units) = text.parse::<f64>()
            && let Ok(wait) = Duration::try_from_secs_f64(units * seconds_per_unit)
        {
            return Retry::After(wait);
        }
    }
    Retry::WithBackoff
}

/// Doubles each time, less up to a quarter so that reviews which failed together do not retry together.
fn backoff(retries: u32) -> Duration {
    let [jitter] = random::bytes();
    FIRST_BACKOFF * (1 << retries) * (1024 - u32::from(jitter)) / 1024
}
