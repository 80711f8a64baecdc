//! The certificate authority of one run, with which the proxy terminates TLS. Its key exists only in memory.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use ringfence_base::{Error, random};
use ringfence_policy::network::Host;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};

use crate::lock;
use crate::trust_store::TrustStore;

const MAX_CACHED: usize = 256;
/// Longer than any run, and within what browsers accept.
const VALIDITY: Duration = Duration::days(360);

pub struct CertificateAuthority {
    pub certificate: CertificateDer<'static>,
    /// Read before the command starts, so that it cannot add to what the proxy trusts.
    pub trust: TrustStore,
    issuer: Issuer<'static, KeyPair>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(SerialNumber::from_slice(&random::bytes::<16>()));
    parameters.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    parameters.not_after = parameters.not_before + VALIDITY;
    parameters
}

fn certificate_error(cause: impl std::fmt::Display) -> Error {
    ringfence_base::failed("make a certificate")(cause)
}

impl CertificateAuthority {
    pub fn new(trust: TrustStore) -> Result<Self, Error> {
        let mut parameters = parameters(&format!("Ringfence run {}", random::token()));
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().map_err(certificate_error)?;
        Ok(Self {
            certificate: parameters
                .self_signed(&key)
                .map_err(certificate_error)?
                .into(),
            trust,
            issuer: Issuer::new(parameters, key),
            servers: Mutex::default(),
        })
    }

    /// The TLS settings, with a certificate for `host`, with which to answer a client.
    pub fn server_config(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        if servers.len() >= MAX_CACHED {
            servers.clear();
        }
        let server = Arc::new(self.issue(host).map_err(io::Error::other)?);
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, Error> {
        let mut parameters = parameters("Ringfence proxy");
        parameters.subject_alt_names = vec![match host {
            Host::Name(name) => {
                SanType::DnsName(name.as_str().try_into().map_err(certificate_error)?)
            }
            &Host::Address(address) => SanType::IpAddress(address),
        }];
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(certificate_error)?;
        let chain = vec![
            parameters
                .signed_by(&key, &self.issuer)
                .map_err(certificate_error)?
                .into(),
        ];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut server = ServerConfig::builder_with_provider(crate::crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(certificate_error)?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(certificate_error)?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(server)
    }
}
