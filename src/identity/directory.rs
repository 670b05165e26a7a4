//! The site's LDAP directory: search for a person, then bind as them.
//! Every connection is encrypted and its certificate verified, and an empty password is never sent.
//! A directory that cannot answer is [`Unavailable`], never a wrong password.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ldap3::asn1::{TagClass, parse_tag};
use ldap3::controls::{Control, RawControl};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, LdapResult, Scope, SearchEntry, SearchOptions};
use ldap3::{SearchResult, ldap_escape};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::dn::Dn;
use crate::config::directory::{DirectoryConfig, DirectoryKind, RoleGroups};
use crate::config::read_secret;
use crate::model::person::{Role, complete_roles};
use crate::model::shorten;

const MAX_LOGIN_BYTES: usize = 256;
const MAX_DISPLAY_NAME_CHARS: usize = 200;
const PASSWORD_POLICY: &str = "1.3.6.1.4.1.42.2.27.8.5.1";

// Result codes, from RFC 4511.
const SUCCESS: u32 = 0;
const SIZE_LIMIT_EXCEEDED: u32 = 4;
const REFERRAL: u32 = 10;
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN: u32 = 34;
const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
const INVALID_CREDENTIALS: u32 = 49;

pub struct Directory {
    config: DirectoryConfig,
    roles: RoleGroups,
    tls: Arc<rustls::ClientConfig>,
    bind_password: Option<String>,
    login_attribute: String,
    user_filter: String,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// As the directory spells it, whatever was typed.
    pub name: String,
    pub display_name: String,
    /// Empty if the person is in no group that may use the portal.
    pub roles: Vec<Role>,
    dn: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Wrong,
    Locked,
    Expired,
    MustChange,
}

/// Why the directory gave no answer, in words for an administrator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

impl From<LdapError> for Unavailable {
    fn from(error: LdapError) -> Self {
        let tls_fault = match &error {
            LdapError::Io { source } => source.get_ref().and_then(|cause| cause.downcast_ref()),
            _ => None,
        };
        Self(match (tls_fault, &error) {
            (Some(rustls::Error::InvalidCertificate(fault)), _) => {
                format!(
                    "its certificate is not trusted ({fault}); check directory.ca_file and the host in directory.url"
                )
            }
            (Some(fault), _) => format!("TLS failed: {fault}"),
            (_, LdapError::Io { source }) if source.kind() != ErrorKind::UnexpectedEof => {
                format!("it is down or cannot be reached: {source}")
            }
            (_, LdapError::Io { .. } | LdapError::OpSend { .. } | LdapError::ResultRecv { .. }) => {
                "it closed the connection; check that the scheme in directory.url fits the port".into()
            }
            _ => error.to_string(),
        })
    }
}

impl Directory {
    /// Reads the files that the settings name. The directory itself need not be up.
    pub fn new(config: &DirectoryConfig, roles: &RoleGroups) -> anyhow::Result<Self> {
        let url = &config.url;
        ensure!(
            reqwest::Url::parse(url).is_ok_and(|url| url.has_host()),
            "directory.url is {url:?}; write it like \"ldaps://ldap.example.org\""
        );
        let (usual_attribute, usual_filter) = match config.kind {
            DirectoryKind::Ldap => ("uid", "(|(objectClass=person)(objectClass=posixAccount))"),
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
        Ok(Self { config: config.clone(), roles: roles.clone(), tls, bind_password, login_attribute, user_filter })
    }

    /// How long what it said of someone is believed.
    pub fn recheck_after(&self) -> std::time::Duration {
        self.config.recheck_after.unsigned_abs()
    }

    pub async fn find(&self, login: &str) -> Result<Option<Entry>, Unavailable> {
        if login.trim().is_empty() || login.len() > MAX_LOGIN_BYTES {
            return Ok(None);
        }
        self.converse(async |mut ldap| {
            self.bind_as_service(&mut ldap).await?;
            let Some(person) = self.search_person(&mut ldap, login).await? else { return Ok(None) };
            let name = self.name_of(&person)?.clone();
            // Servers match look-alikes too, such as full-width letters. Each would bring its own allowance of tries.
            if values(&person, &self.login_attribute).all(|it| it.to_lowercase() != login.trim().to_lowercase()) {
                return Ok(None);
            }
            let display_name = values(&person, "displayName").chain(values(&person, "cn")).next();
            let display_name = shorten(display_name.unwrap_or(&name), MAX_DISPLAY_NAME_CHARS);
            let roles = self.roles_of(&mut ldap, &person, &name).await?;
            Ok(Some(Entry { name, display_name, roles, dn: person.dn }))
        })
        .await
    }

    pub async fn check_password(&self, entry: &Entry, password: &str) -> Result<Verdict, Unavailable> {
        // LDAP lets a server take a name with no password for an anonymous bind, and call it a success.
        if password.is_empty() {
            return Ok(Verdict::Wrong);
        }
        self.converse(async |mut ldap| {
            let policy = RawControl { ctype: PASSWORD_POLICY.into(), crit: false, val: None };
            let answer = ldap.with_controls(policy).simple_bind(&entry.dn, password).await?;
            match (answer.ctrls.iter().find_map(policy_verdict), answer.rc) {
                (Some(verdict), _) => Ok(verdict),
                (None, SUCCESS) => Ok(Verdict::Accepted),
                (None, INVALID_CREDENTIALS | INAPPROPRIATE_AUTHENTICATION) => Ok(Verdict::Wrong),
                (None, _) => Err(refusal(&format!("to check the password of {}", entry.dn), &answer)),
            }
        })
        .await
    }

    /// Runs `talk` on a new connection, all within the timeout.
    async fn converse<T, Talk>(&self, talk: impl FnOnce(Ldap) -> Talk) -> Result<T, Unavailable>
    where
        Talk: Future<Output = Result<T, Unavailable>>,
    {
        let DirectoryConfig { url, timeout, .. } = &self.config;
        let conversation = async {
            // For ldaps:// the library ignores StartTLS; for ldap:// it fails unless the server agrees.
            let settings = LdapConnSettings::new().set_config(self.tls.clone()).set_starttls(true);
            let (connection, mut ldap) = LdapConnAsync::with_settings(settings, url).await?;
            tokio::spawn(connection.drive());
            let outcome = talk(ldap.clone()).await;
            _ = ldap.unbind().await;
            outcome
        };
        let silence = format!("it did not answer within {timeout:#}; check the host, port and scheme in directory.url");
        tokio::time::timeout(timeout.unsigned_abs(), conversation)
            .await
            .unwrap_or(Err(Unavailable(silence)))
            .map_err(|cause| Unavailable(format!("the directory at {url} cannot be used: {cause}")))
    }

    async fn bind_as_service(&self, ldap: &mut Ldap) -> Result<(), Unavailable> {
        let (Some(dn), Some(password)) = (&self.config.bind_dn, &self.bind_password) else { return Ok(()) };
        let answer = ldap.simple_bind(dn, password).await?;
        match answer.rc {
            SUCCESS => Ok(()),
            _ => Err(refusal(&format!("directory.bind_dn {dn:?} with directory.bind_password_file"), &answer)),
        }
    }

    async fn search_person(&self, ldap: &mut Ldap, login: &str) -> Result<Option<SearchEntry>, Unavailable> {
        let base = &self.config.base_dn;
        let filter = format!("(&{}({}={}))", self.user_filter, self.login_attribute, ldap_escape(login));
        let wanted = [self.login_attribute.as_str(), "displayName", "cn", "gidNumber", "memberOf"];
        let ldap = ldap.with_search_options(SearchOptions::new().sizelimit(2));
        // This kind of search leaves out references to other servers.
        let SearchResult(found, answer) = ldap.search(base, Scope::Subtree, &filter, wanted).await?;
        let mut found = found.into_iter().map(SearchEntry::construct);
        match (found.next(), found.next(), answer.rc) {
            (Some(one), Some(other), _) => Err(Unavailable(format!(
                "two entries have the login {login:?}: {} and {}; narrow directory.base_dn or directory.user_filter",
                one.dn, other.dn
            ))),
            (person, _, SUCCESS) => Ok(person),
            (_, _, NO_SUCH_OBJECT | INVALID_DN | REFERRAL) => Err(Unavailable(format!(
                "directory.base_dn {base:?} is not on this server, or {} may not read it",
                self.config.bind_dn.as_deref().unwrap_or("a search without directory.bind_dn")
            ))),
            _ => Err(refusal("to search for people", &answer)),
        }
    }

    /// An entry with several logins is still one person, known by the one in its DN or else by the first.
    fn name_of<'a>(&'a self, person: &'a SearchEntry) -> Result<&'a String, Unavailable> {
        let attribute = &self.login_attribute;
        let dn = Dn::parse(&person.dn);
        values(person, attribute)
            .find(|login| dn.as_ref().is_some_and(|dn| dn.begins_with(attribute, login)))
            .or_else(|| values(person, attribute).next())
            .ok_or_else(|| Unavailable(format!("it does not let the portal read {attribute} of {}", person.dn)))
    }

    async fn roles_of(&self, ldap: &mut Ldap, person: &SearchEntry, name: &str) -> Result<Vec<Role>, Unavailable> {
        let mut roles = Vec::from_iter(self.roles.user.is_empty().then_some(Role::User));
        for &role in Role::ALL {
            for group in self.roles.groups(role) {
                if !roles.contains(&role) && self.is_member(ldap, person, name, group).await? {
                    roles.push(role);
                }
            }
        }
        Ok(complete_roles(roles))
    }

    /// Asks about one group, so that the answer is small however many groups the person is in.
    async fn is_member(
        &self,
        ldap: &mut Ldap,
        person: &SearchEntry,
        name: &str,
        group: &str,
    ) -> Result<bool, Unavailable> {
        let group_dn = Dn::parse(group);
        let is_the_group = |dn: Dn| group_dn.as_ref().map_or_else(|| dn.begins_with("cn", group), |it| *it == dn);
        if values(person, "memberOf").filter_map(|dn| Dn::parse(dn)).any(is_the_group) {
            return Ok(true);
        }

        let (dn, name) = (ldap_escape(&person.dn), ldap_escape(name));
        let primary: String =
            values(person, "gidNumber").map(|it| format!("(gidNumber={})", ldap_escape(it))).collect();
        let holds =
            format!("(|(member={dn})(uniqueMember={dn})(&(objectClass=posixGroup)(|(memberUid={name}){primary})))");
        let (base, scope, filter) = match group_dn {
            Some(_) => (group, Scope::Base, holds),
            None => (self.config.base_dn.as_str(), Scope::Subtree, format!("(&(cn={}){holds})", ldap_escape(group))),
        };
        let ldap = ldap.with_search_options(SearchOptions::new().sizelimit(1));
        let SearchResult(found, answer) = ldap.search(base, scope, &filter, ["1.1"]).await?;
        match answer.rc {
            SUCCESS | SIZE_LIMIT_EXCEEDED => Ok(!found.is_empty()),
            // One group that was removed must not lock out the members of all the others.
            NO_SUCH_OBJECT | INVALID_DN | REFERRAL => {
                tracing::warn!("[roles] names the group {group:?}, which the directory does not show");
                Ok(false)
            }
            _ => Err(refusal(&format!("to search for the group {group:?}"), &answer)),
        }
    }
}

fn refusal(what: &str, answer: &LdapResult) -> Unavailable {
    Unavailable(format!("it refused {what}: {answer}"))
}

/// Servers answer with their own spelling of an attribute's name.
fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    entry.attrs.iter().filter(|(name, _)| name.eq_ignore_ascii_case(attribute)).flat_map(|(_, values)| values)
}

/// Reads `SEQUENCE { warning [0] OPTIONAL, error [1] ENUMERATED OPTIONAL }`, from draft-behera-ldap-password-policy.
fn policy_verdict(Control(_, control): &Control) -> Option<Verdict> {
    let value = control.val.as_ref().filter(|_| control.ctype == PASSWORD_POLICY)?;
    let fields = parse_tag(value).ok()?.1.expect_constructed()?;
    let error = fields.into_iter().find_map(|field| field.match_class(TagClass::Context)?.match_id(1))?;
    match error.expect_primitive()?[..] {
        [0] => Some(Verdict::Expired),
        [1] => Some(Verdict::Locked),
        [2] => Some(Verdict::MustChange),
        _ => None,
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
    async fn a_silent_server_is_given_up_on_and_never_sees_an_empty_password() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        silent.set_nonblocking(true).unwrap();
        let settings = format!("url = 'ldaps://{}'\ntimeout = '200ms'", silent.local_addr().unwrap());
        let directory = open(&settings, &ca(), "secret").unwrap();
        let entry = Entry { name: "user1".into(), display_name: String::new(), roles: vec![], dn: "uid=user1".into() };

        assert_eq!(directory.check_password(&entry, "").await.unwrap(), Verdict::Wrong);
        assert!(silent.accept().is_err(), "no connection was made");

        // Spawned, as a request handler is, which only a future that is `Send` can be.
        let asked = tokio::spawn(async move {
            [directory.find("user1").await.unwrap_err(), directory.check_password(&entry, "x").await.unwrap_err()]
        });
        for Unavailable(cause) in asked.await.unwrap() {
            assert!(cause.contains("did not answer within 200ms"), "{cause}");
        }
    }
}
