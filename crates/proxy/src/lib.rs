//! Decides and carries the traffic of a filtered network. It runs outside the sandbox, with the user's
//! rights and secrets, and distrusts both the clients inside and the servers outside.
//!
//! Every way in (`http`, `socks`, or straight to an address from `names`) ends at one `Destination`,
//! which `route` judges and `dial` reaches.
//!
//! This crate is internal to Ringfence and has no stable interface.
#![forbid(unsafe_code)]

mod asking;
mod authority;
mod client;
mod credentials;
mod dial;
mod entrance;
mod forward;
mod http;
mod names;
mod pump;
mod route;
mod scrub;
mod secrets;
mod server;
mod socks;
mod tokens;
mod trust;
mod tunnel;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use ringfence_base::{Error, lock};
use ringfence_policy::Policy;
use ringfence_policy::network::Filter;

pub use self::asking::Approver;
use self::authority::Authority;
use self::credentials::Credentials;
pub use self::dial::resolve_and_judge;
pub use self::entrance::{DNS_PORT, ProxyListener, ProxyToken};
pub use self::names::{STAND_IN_MASK, STAND_IN_NETWORK, is_stand_in};
pub use self::scrub::Scrubber;
pub use self::server::Running;
use self::trust::Trust;
pub use self::trust::trusted_certificates;

/// How long a client may take over the head of a request or a handshake, and a server over accepting.
const PATIENCE: Duration = Duration::from_secs(15);

/// What the proxy needs before the command starts. Making it starts no thread.
pub struct Proxy {
    filter: Filter,
    credentials: Credentials,
    /// Only if TLS is to be ended for some host.
    authority: Option<Authority>,
    voucher: ProxyToken,
}

impl Proxy {
    /// Fetches the secrets. `None` if the policy has no filter.
    pub fn prepare(policy: &Policy) -> Result<Option<Arc<Self>>, Error> {
        let Some(filter) = policy.filter.clone() else {
            return Ok(None);
        };
        let bundles = filter
            .tokens
            .iter()
            .flat_map(|token| token.bundles.iter().cloned());
        Ok(Some(Arc::new(Self {
            credentials: Credentials::fetch(&filter.credentials, policy)?,
            authority: filter
                .inspects_any()
                .then(|| Authority::new(Trust::with(bundles)))
                .transpose()?,
            voucher: ProxyToken::new()?,
            filter,
        })))
    }

    pub fn voucher(&self) -> ProxyToken {
        self.voucher
    }

    /// The files that the command needs in order to trust the proxy, by name. They hold nothing secret.
    pub fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        self.authority
            .iter()
            .flat_map(|authority| authority.trust.files(&authority.certificate))
            .collect()
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs no CMake and adds little to a launch"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = provider().secure_random.fill(&mut bytes);
    filled
        .map(|()| bytes)
        .map_err(|_| Error::new("cannot get random bytes from the kernel"))
}

fn random_hex() -> Result<String, Error> {
    Ok(format!("{:032x}", u128::from_ne_bytes(random()?)))
}
