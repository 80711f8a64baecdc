//! Judges a destination, and chooses between carrying bytes and reading requests.

use std::sync::Arc;
use std::{fmt, io};

use ringfence_base::Origin;
use ringfence_base::text::escaped;
use ringfence_policy::denials::Reason;
use ringfence_policy::network::{Destination, Host, Refusal};
use tokio::net::TcpStream;

use crate::dial::Link;
use crate::server::{Session, Shared};

/// Here the `Host` header is in the clear, so it can be held to the allowed name as a TLS server name is.
const HTTP_PORT: u16 = 80;
const MAX_SHOWN: usize = 512;

pub enum Route {
    Bytes(Link),
    Requests,
}

#[derive(Debug)]
pub enum Stop {
    Refused(Box<Refusal>),
    /// It was allowed, but did not work.
    Failed(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => f.write_str(&refusal.reason.rule),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Stop {}

/// A client's text, fit for a message.
pub fn shown(text: &str) -> String {
    escaped(&text[..text.floor_char_boundary(MAX_SHOWN)])
}

pub fn by_built_in_rule(code: &'static str, rule: &str, why: String) -> Box<Refusal> {
    Refusal::new(code, rule, &Origin::BuiltIn("rule"), Some(why))
}

impl Shared {
    /// Records a refusal.
    pub fn refuse(
        &self,
        operation: &'static str,
        what: impl ToString,
        refusal: Box<Refusal>,
    ) -> Stop {
        self.denials
            .add_refusal(operation, what.to_string(), false, &refusal);
        Stop::Refused(refusal)
    }

    /// Passes on the outcome of parsing a client's `text`, and records a failure.
    pub fn parsed<T>(&self, text: &str, outcome: Result<T, &'static str>) -> Result<T, Stop> {
        outcome.map_err(|problem| {
            let refusal = by_built_in_rule(
                "blocked-by-invalid-host",
                "only plain names and addresses",
                format!("it {problem}"),
            );
            self.refuse("connect", shown(text), refusal)
        })
    }

    /// Judges `to` and then the addresses that it has.
    pub async fn admit(&self, to: &Destination) -> Result<(), Stop> {
        let judged = match self.proxy.filter.admit(to) {
            Ok(_) => self.dialler.check(to).await,
            Err(refusal) if self.is_approved(to, &refusal).await => self.dialler.check(to).await,
            Err(refusal) => Err(Stop::Refused(refusal)),
        };
        judged.map_err(|stop| match stop {
            Stop::Refused(refusal) => self.refuse("connect", to, refusal),
            // A client that knows of no proxy sees only a reset. As routine, this shows only if the command fails.
            Stop::Failed(why) => {
                let rule = Reason::built_in("a name's addresses must be known to be judged", None);
                self.denials
                    .add("resolve", to.host.to_string(), true, || Reason {
                        why: Some(escaped(&why)),
                        ..rule
                    });
                Stop::Failed(why)
            }
        })
    }

    pub async fn route(&self, to: &Destination) -> Result<Route, Stop> {
        self.admit(to).await?;
        // An address may be asked for a name that is restricted.
        let filter = &self.proxy.filter;
        let is_web = to.port == HTTP_PORT
            && (matches!(to.host, Host::Name(_))
                || !(filter.deny.is_empty() && filter.requests.is_empty()));
        match is_web || filter.inspects(to).is_some() {
            true => Ok(Route::Requests),
            false => self.dialler.connect(to).await.map(Route::Bytes),
        }
    }
}

impl Session {
    /// `early` is what has been read from the client already.
    pub async fn carry(
        self: Arc<Self>,
        to: Destination,
        route: Route,
        client: TcpStream,
        early: Vec<u8>,
    ) -> io::Result<()> {
        match route {
            Route::Bytes(link) => self.tunnel(&to, &client, early, link).await,
            Route::Requests => Box::pin(self.serve_requests_for(to, client, early)).await,
        }
    }
}
