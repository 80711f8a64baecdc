//! The certificates that the host trusts: the proxy verifies servers with them, and the command gets
//! them together with the run's own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringfence_base::paths::read_regular;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

pub const BUNDLE: &str = "ringfence-ca.pem";
pub const JAVA_STORE: &str = "ringfence-ca.jks";

/// The variables from which clients take the path of a bundle of certificates.
pub const BUNDLE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "npm_config_cafile",
];
/// Debian's, Red Hat's, SUSE's, and that of Alpine and macOS.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_BUNDLE: u64 = 16 << 20;

pub struct TrustStore(Vec<CertificateDer<'static>>);

/// The certificates that the host trusts, as DER.
pub fn trusted_certificates() -> Vec<Vec<u8>> {
    TrustStore::of_host()
        .0
        .iter()
        .map(|certificate| certificate.to_vec())
        .collect()
}

impl TrustStore {
    pub fn of_host() -> Self {
        Self::with([])
    }

    /// `SSL_CERT_FILE` replaces the system's bundle. The other variables add to it, and so do `bundles`.
    pub fn with(bundles: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut paths: BTreeSet<PathBuf> = bundles.into_iter().collect();
        let named = BUNDLE_VARIABLES
            .into_iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        paths.extend(named.filter(|path| path.is_absolute()));
        let system = SYSTEM_BUNDLES
            .into_iter()
            .map(Path::new)
            .find(|path| path.exists());
        if let Some(system) = system
            && std::env::var_os("SSL_CERT_FILE").is_none()
        {
            paths.insert(system.into());
        }
        let mut certificates = Vec::new();
        for path in &paths {
            // Only certificates are kept, because such a file may hold a private key too.
            if let Ok(text) = read_regular(path, MAX_BUNDLE) {
                certificates.extend(CertificateDer::pem_slice_iter(&text).map_while(Result::ok));
            }
        }
        Self(certificates)
    }

    /// The TLS settings for connections to servers, which offer HTTP up to `max_version`.
    pub fn client_config(
        &self,
        max_version: hyper::Version,
    ) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        let mut client = ClientConfig::builder_with_provider(crate::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        if max_version == hyper::Version::HTTP_2 {
            client.alpn_protocols.push(b"h2".into());
        }
        client.alpn_protocols.push(b"http/1.1".into());
        Ok(Arc::new(client))
    }

    /// The names and contents of the bundles for the command: these certificates and the run's `own`.
    pub fn files(&self, own: &CertificateDer<'_>) -> [(&'static str, Vec<u8>); 2] {
        let all: Vec<&[u8]> = [own.as_ref()]
            .into_iter()
            .chain(self.0.iter().map(AsRef::as_ref))
            .collect();
        [(BUNDLE, pem(&all)), (JAVA_STORE, java_store(&all))]
    }
}

fn pem(certificates: &[&[u8]]) -> Vec<u8> {
    let mut text = String::new();
    for certificate in certificates {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    text.into()
}

/// A JKS file without its closing digest, which Java checks only if it is given a password.
fn java_store(certificates: &[&[u8]]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const CREATION_TIME: u64 = 0;
    let java_string =
        |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let alias = index.to_string();
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(java_string(&alias));
        store.extend(CREATION_TIME.to_be_bytes());
        store.extend(java_string("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    store
}
