//! The head's certificate authority, and the TLS settings of both ends.

use std::sync::Arc;

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SubjectPublicKeyInfo,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use super::{Lane, secret};

/// The name in the head's certificate. Agents trust the authority, whatever address they dial.
const HEAD_NAME: &str = "head.nodehouse.invalid";
const DAY: std::time::Duration = std::time::Duration::from_secs(86400);
pub const AGENT_DAYS: u32 = 365;
const AUTHORITY_DAYS: u32 = 30 * 365;

pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // As browsers do. The cipher is a fifth of the work of a download, and AES-256 takes longer.
    provider.cipher_suites.sort_by_key(|it| it.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

fn client_builder() -> rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier> {
    ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]).expect("the provider has TLS 1.3")
}

pub fn head_name() -> ServerName<'static> {
    ServerName::try_from(HEAD_NAME).expect("the name is constant")
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    der: CertificateDer<'static>,
    pem: String,
}

impl Authority {
    /// A new authority's certificate and key, in PEM.
    pub fn generate() -> anyhow::Result<(String, String)> {
        let key = KeyPair::generate()?;
        let mut params = params(&format!("Nodehouse authority {}", &secret::generate()[..8]), &[], AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.use_authority_key_identifier_extension = false;
        Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
    }

    pub fn from_pem(certificate: &str, key: &str) -> anyhow::Result<Self> {
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?,
            der: CertificateDer::from_pem_slice(certificate.as_bytes())?,
            pem: certificate.to_owned(),
        })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn fingerprint(&self) -> String {
        secret::fingerprint(&self.der)
    }

    /// A client certificate in PEM. The name is a courtesy: the head knows a node by its key.
    pub fn certify_agent(&self, name: &str, public_key: &[u8]) -> anyhow::Result<String> {
        let mut params = params(name, &[], AGENT_DAYS)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?.pem())
    }

    /// A chain and a fresh key, for a server with these names or addresses.
    pub fn certify_server(
        &self,
        names: &[String],
        days: u32,
    ) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let key = KeyPair::generate()?;
        let mut params = params("Nodehouse head", names, days)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone(), self.der.clone()];
        Ok((chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }

    /// For the agents' listener. Joining needs no certificate, so the caller demands one on the other lanes.
    pub fn listener_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        // The key lives only in this process's memory.
        let (chain, key) = self.certify_server(&[HEAD_NAME.into()], AUTHORITY_DAYS)?;
        let agents = WebPkiClientVerifier::builder_with_provider(roots(self.der.clone())?, provider())
            .allow_unauthenticated()
            .build()?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(agents);
        let mut config = builder.with_single_cert(chain, key)?;
        config.alpn_protocols = Lane::ALL.map(|lane| lane.alpn().to_vec()).into();
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

fn params(common_name: &str, names: &[String], days: u32) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.use_authority_key_identifier_extension = true;
    let now = std::time::SystemTime::now();
    // A node whose clock is a little behind can still join.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(params)
}

fn roots(authority: CertificateDer<'_>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority)?;
    Ok(Arc::new(roots))
}

/// DER of the SubjectPublicKeyInfo in a certificate.
pub fn public_key_of(certificate: &CertificateDer<'_>) -> anyhow::Result<Vec<u8>> {
    Ok(ParsedCertificate::try_from(certificate)?.subject_public_key_info().to_vec())
}

/// When each certificate in a PEM file expires.
pub fn expiries(pem: &[u8]) -> Vec<jiff::Timestamp> {
    let expiry = |der: CertificateDer<'_>| {
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        jiff::Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
    };
    CertificateDer::pem_slice_iter(pem).flatten().filter_map(expiry).collect()
}

/// A new private key for an agent, in PEM.
pub fn generate_agent_key() -> anyhow::Result<String> {
    Ok(KeyPair::generate()?.serialize_pem())
}

/// DER of the SubjectPublicKeyInfo that goes with a private key in PEM.
pub fn agent_public_key(key: &str) -> anyhow::Result<Vec<u8>> {
    Ok(KeyPair::from_pem(key)?.subject_public_key_info())
}

/// For an agent that has joined. All three are in PEM.
pub fn agent_config(lane: Lane, authority: &str, certificate: &str, key: &str) -> anyhow::Result<Arc<ClientConfig>> {
    let authority = CertificateDer::from_pem_slice(authority.as_bytes()).context("the authority's certificate")?;
    let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).context("the agent's certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("the agent's key")?;
    let builder = client_builder().with_root_certificates(roots(authority)?);
    let mut config = builder.with_client_auth_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![lane.alpn().to_vec()];
    Ok(Arc::new(config))
}

/// For joining: trusts only the authority with this fingerprint. Any other head fails as `UnknownIssuer`.
pub fn joining_config(authority: &str) -> Arc<ClientConfig> {
    let builder = client_builder();
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let pinned = Arc::new(Pinned { authority: authority.to_owned(), algorithms });
    let mut config = builder.dangerous().with_custom_certificate_verifier(pinned).with_no_client_auth();
    config.alpn_protocols = vec![Lane::Join.alpn().to_vec()];
    Arc::new(config)
}

#[derive(Debug)]
struct Pinned {
    authority: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        head: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|certificate| secret::fingerprint(certificate) == self.authority);
        let roots = roots(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider())
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_server_cert(head, &[], name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
