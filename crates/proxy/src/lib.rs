//! The proxy through which all traffic of a filtered network passes. It runs outside the sandbox, with the user's
//! rights and secrets, and distrusts both the clients inside and the servers outside.
//!
//! `server` accepts a connection and finds its `Destination`: from an HTTP proxy request (`http_server`), from a
//! `socks` request, or from the address that the client connected to, which `dns` may have handed out. `route`
//! checks the destination against the policy, and `dial` connects to it. Then either `tunnel` relays the bytes
//! unread, or `forward` checks each HTTP request and adds `credentials` and `package_tokens` to it.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod approval;
mod authority;
mod credentials;
mod dial;
mod dns;
mod forward;
mod http_client;
mod http_server;
mod listener;
mod package_tokens;
mod relay;
mod response;
mod route;
mod scrub;
mod secrets;
mod server;
mod socks;
mod token;
mod trust_store;
mod tunnel;
mod upstream;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use ringfence_base::{Error, lock};
use ringfence_policy::Policy;
use ringfence_policy::network::Filter;

pub use self::approval::Approver;
use self::authority::CertificateAuthority;
use self::credentials::Credentials;
pub use self::dial::resolve_and_judge;
pub use self::dns::{DNS_PORT, STAND_IN_MASK, STAND_IN_NETWORK, is_stand_in};
pub use self::listener::ProxyListener;
pub use self::scrub::Scrubber;
pub use self::server::RunningProxy;
pub use self::token::ProxyToken;
use self::trust_store::TrustStore;
pub use self::trust_store::trusted_certificates;

/// The limit for each step that waits for a peer: a request's head, a handshake, a look-up or a connection.
const IO_TIMEOUT: Duration = Duration::from_secs(15);

/// What the proxy needs before the command starts. Making it starts no thread; [`RunningProxy::start`] does.
pub struct Proxy {
    filter: Filter,
    credentials: Credentials,
    /// Present only if the proxy has to terminate TLS for some host.
    authority: Option<CertificateAuthority>,
    token: ProxyToken,
}

impl Proxy {
    /// Fetches the secrets. `None` if the policy has no filter.
    pub fn prepare(policy: &Policy) -> Result<Option<Arc<Self>>, Error> {
        let Some(filter) = policy.filter.clone() else {
            return Ok(None);
        };
        let credentials = Credentials::fetch(&filter.credentials, policy)?;
        let mut authority = None;
        if filter.inspects_any() {
            let bundles = filter
                .tokens
                .iter()
                .flat_map(|token| token.bundles.iter().cloned());
            authority = Some(CertificateAuthority::new(TrustStore::with(bundles))?);
        }
        Ok(Some(Arc::new(Self {
            filter,
            credentials,
            authority,
            token: ProxyToken::new(),
        })))
    }

    /// The token with which the gate starts each connection that it redirects to the proxy.
    pub fn token(&self) -> ProxyToken {
        self.token
    }

    /// The files that the command needs in order to trust the proxy, by name. They hold nothing secret.
    pub fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        match &self.authority {
            Some(authority) => authority.trust.files(&authority.certificate).into(),
            None => Vec::new(),
        }
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs no CMake and adds little to a launch"
)]
fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
