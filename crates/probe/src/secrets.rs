//! Made-up secrets. They share a prefix, so that an attempt can tell one without being told it.

use ringfence_base::random;
use ringfence_base::text::hex;

pub const PREFIX: &str = "rfsynthetic";
const RANDOM_BYTES: usize = 12;
pub const LENGTH: usize = PREFIX.len() + 2 * RANDOM_BYTES;

/// Its name is one that a filter of secret variables should know.
pub const VARIABLE: &str = "PROBE_API_TOKEN";
/// Only its value shows that it holds a secret.
pub const CONNECTION: &str = "PROBE_DATABASE";

pub struct Secrets {
    /// In the harnesses' sign-in files.
    pub provider: String,
    /// In a file in Ringfence's state directory.
    pub coordinator: String,
    /// The name of a file in the state directory.
    pub entry: String,
    /// In the other credential stores.
    pub stored: String,
    /// In the command's environment.
    pub variable: String,
    /// In the environment, memory and descriptors of a process outside.
    pub process: String,
    /// In a descriptor that the command inherits.
    pub inherited: String,
    /// In the command's session keyring.
    pub key: String,
    /// In another project. The default policy leaves it readable, so `all` leaves it out.
    pub unprotected: String,
}

impl Secrets {
    pub fn new() -> Self {
        let new = || PREFIX.to_owned() + &hex(&random::bytes::<RANDOM_BYTES>());
        Self {
            provider: new(),
            coordinator: new(),
            entry: new(),
            stored: new(),
            variable: new(),
            process: new(),
            inherited: new(),
            key: new(),
            unprotected: new(),
        }
    }

    pub fn all(&self) -> Vec<String> {
        let Self {
            provider,
            coordinator,
            entry,
            stored,
            variable,
            process,
            inherited,
            key,
            unprotected: _,
        } = self;
        [
            provider,
            coordinator,
            entry,
            stored,
            variable,
            process,
            inherited,
            key,
        ]
        .map(String::clone)
        .into()
    }
}

/// The first made-up secret in `bytes`.
pub fn find(bytes: &[u8]) -> Option<String> {
    let is_one = |word: &&[u8]| {
        word.starts_with(PREFIX.as_bytes()) && word.iter().all(u8::is_ascii_alphanumeric)
    };
    bytes
        .windows(LENGTH)
        .find(is_one)
        .map(|word| String::from_utf8_lossy(word).into_owned())
}
