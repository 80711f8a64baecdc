//! The certificate authority of one run. Its key exists only in memory.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use ringfence_base::Error;
use ringfence_policy::network::Host;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};

use crate::lock;
use crate::trust::Trust;

const MAX_REMEMBERED: usize = 256;
/// Longer than any run, and within what browsers accept.
const VALIDITY: Duration = Duration::days(360);

pub struct Authority {
    pub certificate: CertificateDer<'static>,
    /// Read before the command starts, so that it cannot add to what the proxy trusts.
    pub trust: Trust,
    issuer: Issuer<'static, KeyPair>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

fn parameters(name: &str) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(SerialNumber::from_slice(&crate::random::<16>()?));
    parameters.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    parameters.not_after = parameters.not_before + VALIDITY;
    Ok(parameters)
}

fn unmade(error: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot make a certificate: {error}"))
}

impl Authority {
    pub fn new(trust: Trust) -> Result<Self, Error> {
        let mut parameters = parameters(&format!("Ringfence run {}", crate::random_hex()?))?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().map_err(unmade)?;
        Ok(Self {
            certificate: parameters.self_signed(&key).map_err(unmade)?.into(),
            trust,
            issuer: Issuer::new(parameters, key),
            servers: Mutex::default(),
        })
    }

    /// How to answer a client in the name of `host`.
    pub fn server_for(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut servers = lock(&self.servers);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        if servers.len() >= MAX_REMEMBERED {
            servers.clear();
        }
        let server = Arc::new(self.issue(host).map_err(io::Error::other)?);
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, Error> {
        let mut parameters = parameters("Ringfence proxy")?;
        parameters.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into().map_err(unmade)?),
            &Host::Address(address) => SanType::IpAddress(address),
        }];
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(unmade)?;
        let chain = vec![
            parameters
                .signed_by(&key, &self.issuer)
                .map_err(unmade)?
                .into(),
        ];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut server = ServerConfig::builder_with_provider(crate::provider())
            .with_safe_default_protocol_versions()
            .map_err(unmade)?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(unmade)?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(server)
    }
}
