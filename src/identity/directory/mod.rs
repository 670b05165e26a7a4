//! The site's directory: OpenLDAP and its like, or Active Directory.
//! Every connection is encrypted and its certificate verified, and an empty password is never sent.
//! A directory that cannot answer is [`Fault::Unavailable`], never a wrong password.

mod ad;
mod check;
mod connection;
mod dn;
mod groups;
mod membership;
mod passwords;
mod people;
mod profile;
mod provision;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, ensure};
use rustls::pki_types::{CertificateDer, pem::PemObject};

pub use self::connection::{Connection, Found};
use self::dn::Dn;
pub use self::passwords::Verdict;
pub use self::people::Entry;
pub use self::provision::{Details, Newcomer};
use crate::config::directory::{DirectoryConfig, DirectoryKind, RoleGroups};
use crate::config::read_secret;
use crate::model::Invalid;

pub struct Directory {
    pub config: DirectoryConfig,
    pub roles: RoleGroups,
    tls: Arc<rustls::ClientConfig>,
    bind_password: Option<String>,
    login_attribute: String,
    user_filter: String,
    /// `example.org`, and `dc=example,dc=org`.
    realm: String,
    root_dn: String,
    /// The server to try first: the last that worked, so that a change is read back where it was made.
    preferred: AtomicUsize,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Why the directory gave no answer, in words for an administrator.
    #[error("{0}")]
    Unavailable(String),
    /// Why it made no change, as a sentence for whoever asked.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

type Result<T, E = Fault> = std::result::Result<T, E>;

impl Directory {
    /// Reads the files that the settings name. The directory itself need not be up.
    pub fn new(config: &DirectoryConfig, roles: &RoleGroups) -> anyhow::Result<Self> {
        for url in &config.urls {
            ensure!(
                reqwest::Url::parse(url).is_ok_and(|url| url.has_host()),
                "directory.url is {url:?}; write it like \"ldaps://ldap.example.org\""
            );
        }
        let (usual_attribute, usual_filter) = match config.kind {
            DirectoryKind::Ldap => ("uid", "(|(objectClass=person)(objectClass=posixAccount))"),
            DirectoryKind::Ad => ("sAMAccountName", ad::PEOPLE),
        };
        let login_attribute = config.login_attribute.as_deref().unwrap_or(usual_attribute).to_owned();
        ensure!(
            ldap3::parse_filter(format!("({login_attribute}=*)")).is_ok(),
            "directory.login_attribute is {login_attribute:?}; it must be the name of one attribute, like \"uid\""
        );
        let user_filter = config.user_filter.as_deref().unwrap_or(usual_filter).to_owned();
        ensure!(
            user_filter.starts_with('(') && ldap3::parse_filter(&user_filter).is_ok(),
            "directory.user_filter is {user_filter:?}; write an LDAP filter, like \"(objectClass=posixAccount)\""
        );
        let bind_password = config.bind_password_file.as_deref().map(bind_password).transpose();
        let bind_password = bind_password.context("directory.bind_password_file")?;
        let authorities = authorities(config.ca_file.as_deref()).context("directory.ca_file")?;
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(authorities);
        let tls = Arc::new(tls.with_no_client_auth());
        let base = Dn::parse(&config.base_dn);
        let base = base.context("directory.base_dn is not a DN; write it like \"dc=example,dc=org\"")?;
        let root_dn = base.domain().iter().map(|part| format!("dc={}", ldap3::dn_escape(*part))).collect::<Vec<_>>();
        Ok(Self {
            config: config.clone(),
            roles: roles.clone(),
            tls,
            bind_password,
            login_attribute,
            user_filter,
            realm: base.domain().join("."),
            root_dn: root_dn.join(","),
            preferred: AtomicUsize::new(0),
        })
    }

    /// To the first server that lets the service account in.
    pub async fn connect(&self) -> Result<Connection<'_>> {
        let (first, count) = (self.preferred.load(Relaxed), self.config.urls.len());
        let mut causes = Vec::new();
        for server in (first..first + count).map(|server| server % count) {
            match Connection::open(self, server).await {
                Ok(connection) => {
                    if !causes.is_empty() {
                        tracing::warn!("{}; going on with {}", causes.join("; "), self.config.urls[server]);
                    }
                    self.preferred.store(server, Relaxed);
                    return Ok(connection);
                }
                Err(fault) => causes.push(fault.to_string()),
            }
        }
        Err(Fault::Unavailable(causes.join("; ")))
    }

    pub fn is_writable(&self) -> bool {
        !self.config.read_only && self.config.bind_dn.is_some()
    }

    pub fn is_ad(&self) -> bool {
        self.config.kind == DirectoryKind::Ad
    }

    fn group_base(&self) -> &str {
        let usual = if self.is_ad() { &self.root_dn } else { &self.config.base_dn };
        self.config.group_base_dn.as_ref().unwrap_or(usual)
    }
}

fn bind_password(file: &Path) -> anyhow::Result<String> {
    let password = read_secret(file)?;
    ensure!(!password.is_empty(), "{} is empty; it must hold the password of directory.bind_dn", file.display());
    Ok(password)
}

fn authorities(file: Option<&Path>) -> anyhow::Result<rustls::RootCertStore> {
    let mut authorities = rustls::RootCertStore::empty();
    let Some(file) = file else {
        authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!authorities.is_empty(), "this system trusts no certificate authority, so name the directory's");
        return Ok(authorities);
    };
    for certificate in CertificateDer::pem_slice_iter(read_secret(file)?.as_bytes()) {
        let damaged = || format!("{} holds a damaged certificate", file.display());
        authorities.add(certificate.with_context(damaged)?).with_context(damaged)?;
    }
    ensure!(!authorities.is_empty(), "{} holds no certificate in PEM form", file.display());
    Ok(authorities)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a directory whose two files hold `ca` and `password`.
    fn open(settings: &str, ca: &str, password: &str) -> Result<Directory, String> {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| {
            std::fs::write(folder.path().join(name), text).unwrap();
            Some(folder.path().join(name))
        };
        let config = DirectoryConfig {
            ca_file: write("ca.pem", ca),
            bind_password_file: write("password", password),
            ..toml::from_str(&format!("base_dn = 'dc=test'\nbind_dn = 'cn=portal'\n{settings}")).unwrap()
        };
        Directory::new(&config, &RoleGroups::default()).map_err(|error| format!("{error:#}"))
    }

    fn ca() -> String {
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem()
    }

    const URL: &str = "url = 'ldaps://localhost'";

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        for (settings, ca, password, expected) in [
            ("url = 'ldap:///'".into(), ca(), "secret", "directory.url"),
            (format!("{URL}\nuser_filter = 'objectClass=person'"), ca(), "secret", "directory.user_filter"),
            (format!("{URL}\nuser_filter = '(a=b)(c=d)'"), ca(), "secret", "directory.user_filter"),
            (format!("{URL}\nlogin_attribute = 'uid, mail'"), ca(), "secret", "directory.login_attribute"),
            (URL.into(), ca(), "\r\n", "password is empty"),
            (URL.into(), "no certificate".into(), "secret", "ca.pem holds no certificate"),
        ] {
            let error = open(&settings, &ca, password).err().expect(expected);
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn files_saved_on_windows_are_read_alike() {
        let directory = open(URL, &format!("\u{feff}{}", ca().replace('\n', "\r\n")), "\u{feff} secret \r\n").unwrap();
        assert_eq!(directory.bind_password.unwrap(), " secret ");
    }

    #[tokio::test]
    async fn every_silent_server_is_given_up_on_and_named() {
        let silent = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let urls = silent.each_ref().map(|server| format!("ldaps://{}", server.local_addr().unwrap()));
        let directory = open(&format!("url = {urls:?}\ntimeout = '200ms'"), &ca(), "secret").unwrap();
        let cause = directory.connect().await.err().unwrap().to_string();
        for url in urls {
            assert!(cause.contains(&format!("{url} cannot be used: it did not answer within 200ms")), "{cause}");
        }
    }
}
