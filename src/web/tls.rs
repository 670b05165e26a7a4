//! The portal's certificate. One that comes from files follows them, so that a renewal needs no restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::link::pki;

const LOOK_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Current(watch::Receiver<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

fn acceptor(current: Current) -> Result<TlsAcceptor> {
    let builder = rustls::ServerConfig::builder_with_provider(pki::provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(current));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub fn fixed(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor> {
    acceptor(Current(watch::channel(CertifiedKey::from_der(chain, key, &pki::provider())?.into()).1))
}

pub fn from_files(cert_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let (renew, current) = watch::channel(read(cert_file, key_file)?.into());
    tokio::spawn(follow(cert_file.into(), key_file.into(), renew));
    acceptor(Current(current))
}

/// Whether the files can be read, and browsers would take their certificate at this URL today.
pub fn check(cert_file: &Path, key_file: &Path, url: Option<&str>) -> Result<()> {
    let certificate = read(cert_file, key_file)?.cert.remove(0);
    let validity = x509_parser::parse_x509_certificate(&certificate)?.1.validity.clone();
    ensure!(validity.is_valid(), "it is valid only from {} until {}", validity.not_before, validity.not_after);
    let Some(url) = url.map(str::parse::<http::Uri>).transpose()? else { return Ok(()) };
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_named = rustls::client::verify_server_name(&(&certificate).try_into()?, &host.try_into()?).is_ok();
    ensure!(is_named, "it does not name {host}, the host of web.public_url");
    Ok(())
}

/// While only one of the two files is new, the former certificate stays.
async fn follow(cert_file: PathBuf, key_file: PathBuf, renew: watch::Sender<Arc<CertifiedKey>>) {
    let mut trouble = String::new();
    loop {
        tokio::time::sleep(LOOK_PERIOD).await;
        match read(&cert_file, &key_file).map_err(|error| format!("{error:#}")) {
            Ok(found) if found.cert == renew.borrow().cert => trouble.clear(),
            Ok(found) => {
                renew.send_replace(found.into());
                tracing::info!("serving the new certificate in {}", cert_file.display());
            }
            Err(why) if why == trouble => {}
            Err(why) => {
                tracing::warn!("the former certificate stays in use: {why}");
                trouble = why;
            }
        }
    }
}

fn read(cert_file: &Path, key_file: &Path) -> Result<CertifiedKey> {
    let cert_name = format!("{} (web.tls_cert_file)", cert_file.display());
    let key_name = format!("{} (web.tls_key_file)", key_file.display());
    let read = |file, name| std::fs::read_to_string(file).with_context(|| format!("cannot read {name}"));
    let (chain, key) = (read(cert_file, &cert_name)?, read(key_file, &key_name)?);
    let [chain, key] = [&chain, &key].map(|text| text.trim_start_matches('\u{feff}').as_bytes());
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().context(cert_name.clone())?;
    ensure!(!chain.is_empty(), "{cert_name} holds no certificate in PEM");
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.with_context(|| format!("{key_name} holds no private key in PEM, or only an encrypted one"))?;
    let certified = CertifiedKey::from_der(chain, key, &pki::provider());
    certified.with_context(|| format!("{key_name} is not a usable key for {cert_name}"))
}
