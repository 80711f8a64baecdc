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

/// Each names a bundle to some client.
pub const VARIABLES: [&str; 11] = [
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

pub struct Trust(Vec<CertificateDer<'static>>);

/// As DER.
pub fn trusted_certificates() -> Vec<Vec<u8>> {
    Trust::of_host()
        .0
        .iter()
        .map(|certificate| certificate.to_vec())
        .collect()
}

impl Trust {
    pub fn of_host() -> Self {
        Self::with([])
    }

    /// `SSL_CERT_FILE` replaces the system's bundle. The other variables add to it, and so do `bundles`.
    pub fn with(bundles: impl IntoIterator<Item = PathBuf>) -> Self {
        let system = SYSTEM_BUNDLES
            .into_iter()
            .map(Path::new)
            .find(|path| path.exists())
            .filter(|_| std::env::var_os(VARIABLES[0]).is_none());
        let named = VARIABLES
            .into_iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let paths: BTreeSet<PathBuf> = named.chain(bundles).chain(system.map(Into::into)).collect();
        let texts = paths
            .iter()
            .filter_map(|path| read_regular(path, MAX_BUNDLE).ok());
        // Only certificates are kept, because such a file may hold a private key too.
        Self(
            texts
                .flat_map(|text| {
                    CertificateDer::pem_slice_iter(&text)
                        .map_while(Result::ok)
                        .collect::<Vec<_>>()
                })
                .collect(),
        )
    }

    pub fn client(&self, http2: bool) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        let mut client = ClientConfig::builder_with_provider(crate::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = http2
            .then(|| b"h2".into())
            .into_iter()
            .chain([b"http/1.1".into()])
            .collect();
        Ok(Arc::new(client))
    }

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
    let text = |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let (date, length) = (
            0_u64.to_be_bytes(),
            (certificate.len() as u32).to_be_bytes(),
        );
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                &text(&number.to_string()),
                &date,
                &text("X.509"),
                &length,
                certificate,
            ]
            .concat(),
        );
    }
    store
}
