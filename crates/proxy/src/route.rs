//! Checks a destination against the policy, and chooses between tunnelling its bytes and inspecting its requests.

use std::sync::Arc;
use std::{fmt, io};

use ringfence_base::Origin;
use ringfence_base::text::escaped;
use ringfence_policy::denials::{Denial, Operation, Reason};
use ringfence_policy::network::{Destination, Host, Refusal, RefusalCode};
use tokio::net::TcpStream;

use crate::dial::ServerStream;
use crate::server::{ClientConnection, ProxyState};

/// On this port the `Host` header is in the clear, so it can be checked against the allowed name, as the server
/// name of TLS is on other ports.
const HTTP_PORT: u16 = 80;
const MAX_SHOWN: usize = 512;

pub enum Route {
    /// The bytes are relayed unread to this server.
    Tunnel(ServerStream),
    /// The proxy reads and checks each HTTP request.
    Inspect,
}

/// Why a connection or a request went no further.
#[derive(Debug)]
pub enum ProxyError {
    /// The policy does not allow it.
    Refused(Box<Refusal>),
    /// It was allowed, but did not work.
    Failed(String),
}

impl fmt::Display for ProxyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => f.write_str(&refusal.reason.rule),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for ProxyError {}

/// A client's text, shortened and escaped for a message.
pub fn displayable(text: &str) -> String {
    escaped(&text[..text.floor_char_boundary(MAX_SHOWN)])
}

pub fn built_in_refusal(code: RefusalCode, rule: &str, why: String) -> Box<Refusal> {
    Refusal::new(code, rule, &Origin::BuiltIn("rule"), Some(why))
}

impl ProxyState {
    /// Records a refusal among the run's denials, and returns it as an error.
    pub fn refuse(
        &self,
        operation: Operation,
        what: impl ToString,
        refusal: Box<Refusal>,
    ) -> ProxyError {
        self.denials
            .add(refusal.to_denial(operation, what.to_string()));
        ProxyError::Refused(refusal)
    }

    /// Records that a client named its host with `text`, which is neither a name nor an address.
    pub fn refuse_invalid_host(&self, text: &str, problem: &str) -> ProxyError {
        let refusal = built_in_refusal(
            RefusalCode::InvalidHost,
            "only plain names and addresses",
            format!("it {problem}"),
        );
        self.refuse(Operation::Connect, displayable(text), refusal)
    }

    /// Checks `to`, asking for approval if need be, and then checks the addresses that it resolves to.
    pub async fn admit(&self, to: &Destination) -> Result<(), ProxyError> {
        if let Err(refusal) = self.proxy.filter.admit(to)
            && !self.is_approved(to, &refusal).await
        {
            return Err(self.refuse(Operation::Connect, to, refusal));
        }
        match self.dialler.check(to).await {
            Ok(()) => Ok(()),
            Err(ProxyError::Refused(refusal)) => Err(self.refuse(Operation::Connect, to, refusal)),
            Err(ProxyError::Failed(why)) => {
                self.record_failed_lookup(&to.host, &why);
                Err(ProxyError::Failed(why))
            }
        }
    }

    /// A client that knows of no proxy sees only a reset, so the cause goes into the report. It is marked as routine,
    /// which means that it is shown only if the command fails.
    fn record_failed_lookup(&self, host: &Host, why: &str) {
        let reason = Reason::built_in("a name's addresses must be known to be judged", None)
            .because(escaped(why));
        let denial = Denial::new(Operation::Resolve, host.to_string(), reason);
        self.denials.add(denial.routine_if(true));
    }

    /// Admits `to`, and connects to it unless its requests have to be inspected.
    pub async fn route(&self, to: &Destination) -> Result<Route, ProxyError> {
        self.admit(to).await?;
        let filter = &self.proxy.filter;
        // A client that connects to a bare address may still name a restricted host in its `Host` header.
        let has_restricted_hosts = !filter.deny.is_empty() || !filter.requests.is_empty();
        let must_check_host_header =
            to.port == HTTP_PORT && (matches!(to.host, Host::Name(_)) || has_restricted_hosts);
        if must_check_host_header || filter.inspects(to).is_some() {
            return Ok(Route::Inspect);
        }
        let server = self.dialler.connect(to).await?;
        Ok(Route::Tunnel(server))
    }
}

impl ClientConnection {
    /// `buffered` is what has been read from the client already.
    pub async fn serve_route(
        self: Arc<Self>,
        to: Destination,
        route: Route,
        client: TcpStream,
        buffered: Vec<u8>,
    ) -> io::Result<()> {
        match route {
            Route::Tunnel(server) => self.tunnel(&to, &client, buffered, server).await,
            Route::Inspect => Box::pin(self.serve_requests_for(to, client, buffered)).await,
        }
    }
}
