//! One connection to one server, and the few requests that all else is made of. Each has the timeout to itself.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;

use ldap3::controls::{Control, ControlType, PagedResults};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, LdapResult, Mod, Scope, SearchEntry, SearchResult};

use super::{Directory, Fault, Result};

/// Below the smallest limit that servers are known to have.
const PAGE_ENTRIES: usize = 250;

/// Result codes, from RFC 4511.
pub(super) mod code {
    pub const SUCCESS: u32 = 0;
    pub const SIZE_LIMIT_EXCEEDED: u32 = 4;
    pub const REFERRAL: u32 = 10;
    pub const ADMIN_LIMIT_EXCEEDED: u32 = 11;
    pub const NO_SUCH_ATTRIBUTE: u32 = 16;
    pub const UNDEFINED_ATTRIBUTE: u32 = 17;
    pub const CONSTRAINT_VIOLATION: u32 = 19;
    pub const VALUE_EXISTS: u32 = 20;
    pub const NO_SUCH_OBJECT: u32 = 32;
    pub const INVALID_DN: u32 = 34;
    pub const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
    pub const INVALID_CREDENTIALS: u32 = 49;
    pub const INSUFFICIENT_ACCESS: u32 = 50;
    pub const UNWILLING: u32 = 53;
    pub const CLASS_VIOLATION: u32 = 65;
    pub const ALREADY_EXISTS: u32 = 68;
}

/// Bound as the service account.
pub struct Connection<'a> {
    pub directory: &'a Directory,
    server: usize,
    pub(super) ldap: Ldap,
}

pub struct Found<T> {
    pub items: Vec<T>,
    /// Whether more would match than the portal, or the server, gives at once.
    pub is_partial: bool,
}

/// An entry as the server sent it.
#[derive(Clone, Debug)]
pub(super) struct Record(SearchEntry);

pub(super) type Change = Mod<Vec<u8>>;

impl<'a> Connection<'a> {
    pub(super) async fn open(directory: &'a Directory, server: usize) -> Result<Self> {
        let connection = Self::open_unbound(directory, server).await?;
        connection.bind_as_service().await?;
        Ok(connection)
    }

    pub(super) async fn open_unbound(directory: &'a Directory, server: usize) -> Result<Self> {
        // For ldaps:// the library ignores StartTLS; for ldap:// it fails unless the server agrees.
        let settings = LdapConnSettings::new().set_config(directory.tls.clone()).set_starttls(true);
        let dialling = LdapConnAsync::with_settings(settings, &directory.config.urls[server]);
        let (driver, ldap) = in_time(directory, server, dialling).await?;
        tokio::spawn(driver.drive());
        Ok(Self { directory, server, ldap })
    }

    /// Another connection to the same server, to bind as someone else.
    pub(super) async fn beside(&self) -> Result<Self> {
        Self::open_unbound(self.directory, self.server).await
    }

    pub(super) async fn bind_as_service(&self) -> Result<()> {
        let Directory { config, bind_password, .. } = self.directory;
        let (Some(dn), Some(password)) = (&config.bind_dn, bind_password) else { return Ok(()) };
        match self.in_time(self.ldap.clone().simple_bind(dn, password)).await? {
            answer if answer.rc == code::SUCCESS => Ok(()),
            answer => {
                Err(self.refusal(&format!("directory.bind_dn {dn:?} with directory.bind_password_file"), &answer))
            }
        }
    }

    pub(super) async fn in_time<T>(&self, request: impl Future<Output = Result<T, LdapError>>) -> Result<T> {
        in_time(self.directory, self.server, request).await
    }

    pub(super) fn unavailable(&self, cause: &str) -> Fault {
        unavailable(self.directory, self.server, cause)
    }

    pub(super) fn refusal(&self, what: &str, answer: &LdapResult) -> Fault {
        self.unavailable(&format!("it refused {what}: {answer}"))
    }

    /// At most `limit` entries of a subtree, page by page. References to other servers are left out.
    pub(super) async fn search(
        &self,
        base: &str,
        filter: &str,
        wanted: &[&str],
        limit: usize,
    ) -> Result<Found<Record>> {
        let (mut items, mut cookie) = (Vec::new(), Vec::new());
        loop {
            let page = PagedResults { size: PAGE_ENTRIES.min(limit + 1) as i32, cookie };
            let mut ldap = self.ldap.clone();
            let request = ldap.with_controls(page).search(base, Scope::Subtree, filter, wanted);
            let SearchResult(entries, answer) = self.in_time(request).await?;
            items.extend(entries.into_iter().map(|entry| Record(SearchEntry::construct(entry))));
            cookie = answer.ctrls.iter().find_map(next_page).unwrap_or_default();
            let is_partial = match answer.rc {
                code::SUCCESS => items.len() > limit,
                code::SIZE_LIMIT_EXCEEDED | code::ADMIN_LIMIT_EXCEEDED if !items.is_empty() => true,
                code::NO_SUCH_OBJECT | code::INVALID_DN | code::REFERRAL => return Err(self.hidden_base(base)),
                _ => return Err(self.refusal(&format!("a search under {base}"), &answer)),
            };
            if is_partial || cookie.is_empty() {
                items.truncate(limit);
                return Ok(Found { items, is_partial });
            }
        }
    }

    fn hidden_base(&self, base: &str) -> Fault {
        let config = &self.directory.config;
        let setting = if base == config.base_dn { "base_dn" } else { "group_base_dn" };
        let reader = config.bind_dn.as_deref().unwrap_or("a search without directory.bind_dn");
        self.unavailable(&format!("directory.{setting} {base:?} is not on this server, or {reader} may not read it"))
    }

    /// None if it is not there, or not shown.
    pub(super) async fn read(&self, dn: &str, wanted: &[&str]) -> Result<Option<Record>> {
        let mut ldap = self.ldap.clone();
        let SearchResult(entries, answer) =
            self.in_time(ldap.search(dn, Scope::Base, "(objectClass=*)", wanted)).await?;
        match answer.rc {
            code::SUCCESS => Ok(entries.into_iter().next().map(|entry| Record(SearchEntry::construct(entry)))),
            code::NO_SUCH_OBJECT | code::INVALID_DN | code::REFERRAL => Ok(None),
            _ => Err(self.refusal(&format!("to show {dn}"), &answer)),
        }
    }

    pub(super) fn writer(&self) -> Result<Ldap> {
        if self.directory.is_writable() {
            return Ok(self.ldap.clone());
        }
        let elsewhere = self.directory.config.password_url.as_ref();
        let elsewhere = elsewhere.map(|url| format!(" Passwords are changed and reset at {url}."));
        Err(Fault::Refused(format!("This portal only reads its directory.{}", elsewhere.unwrap_or_default())))
    }

    pub(super) async fn modify(&self, dn: &str, changes: Vec<Change>) -> Result<LdapResult> {
        self.in_time(self.writer()?.modify(dn, changes)).await
    }

    /// Attributes with an empty value are left out.
    pub(super) async fn add(&self, dn: &str, classes: &[&str], values: &[(&str, &[u8])]) -> Result<LdapResult> {
        let mut attributes = vec![(b"objectClass".to_vec(), classes.iter().map(|it| it.as_bytes().to_vec()).collect())];
        let stated = values.iter().filter(|(_, value)| !value.is_empty());
        attributes.extend(stated.map(|(name, value)| (name.as_bytes().to_vec(), one(value))));
        self.in_time(self.writer()?.add(dn, attributes)).await
    }

    pub(super) async fn delete(&self, dn: &str) -> Result<()> {
        done(&format!("delete {dn}"), self.in_time(self.writer()?.delete(dn)).await?)
    }
}

/// `what` completes "to …".
pub(super) fn done(what: &str, answer: LdapResult) -> Result<()> {
    let why = match answer.rc {
        code::SUCCESS => return Ok(()),
        code::INSUFFICIENT_ACCESS => "the portal's account (directory.bind_dn) lacks the right".into(),
        code::ALREADY_EXISTS => "the name is taken".into(),
        code::REFERRAL => "this server is a copy that takes no changes".into(),
        _ => answer.to_string(),
    };
    Err(Fault::Refused(format!("The directory refused to {what}: {why}.")))
}

/// An empty value removes the attribute.
pub(super) fn replace(attribute: &str, value: impl AsRef<[u8]>) -> Change {
    Mod::Replace(attribute.into(), if value.as_ref().is_empty() { HashSet::new() } else { one(value) })
}

pub(super) fn insert(attribute: &str, value: impl AsRef<[u8]>) -> Change {
    Mod::Add(attribute.into(), one(value))
}

pub(super) fn remove(attribute: &str, value: impl AsRef<[u8]>) -> Change {
    Mod::Delete(attribute.into(), one(value))
}

fn one(value: impl AsRef<[u8]>) -> HashSet<Vec<u8>> {
    HashSet::from([value.as_ref().to_vec()])
}

fn next_page(control: &Control) -> Option<Vec<u8>> {
    let Control(Some(ControlType::PagedResults), raw) = control else { return None };
    Some(raw.parse::<PagedResults>().cookie)
}

async fn in_time<T>(
    directory: &Directory,
    server: usize,
    request: impl Future<Output = Result<T, LdapError>>,
) -> Result<T> {
    let timeout = directory.config.timeout;
    let cause = match tokio::time::timeout(timeout.unsigned_abs(), request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => in_words(&error),
        Err(_) => format!("it did not answer within {timeout:#}; check the host, port and scheme in directory.url"),
    };
    // Also a server that lets the portal in, and hangs afterwards, is not the first choice next time.
    _ = directory.preferred.compare_exchange(server, (server + 1) % directory.config.urls.len(), Relaxed, Relaxed);
    Err(unavailable(directory, server, &cause))
}

fn unavailable(directory: &Directory, server: usize, cause: &str) -> Fault {
    Fault::Unavailable(format!("the directory at {} cannot be used: {cause}", directory.config.urls[server]))
}

fn in_words(error: &LdapError) -> String {
    let tls_fault = match error {
        LdapError::Io { source } => source.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    match (tls_fault, error) {
        (Some(rustls::Error::InvalidCertificate(fault)), _) => {
            format!("its certificate is not trusted ({fault}); check directory.ca_file and the host in directory.url")
        }
        (Some(fault), _) => format!("TLS failed: {fault}"),
        (_, LdapError::Io { source }) if source.kind() != ErrorKind::UnexpectedEof => {
            format!("it is down or cannot be reached: {source}")
        }
        (_, LdapError::Io { .. } | LdapError::OpSend { .. } | LdapError::ResultRecv { .. }) => {
            "it closed the connection; check that the scheme in directory.url fits the port".into()
        }
        _ => error.to_string(),
    }
}

impl Record {
    pub fn dn(&self) -> &str {
        &self.0.dn
    }

    /// Servers answer with their own spelling of an attribute's name.
    pub fn all(&self, attribute: &str) -> &[String] {
        let found = self.0.attrs.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute));
        found.map_or(&[], |(_, values)| values)
    }

    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.all(attribute).first().map(String::as_str)
    }

    pub fn number<T: std::str::FromStr>(&self, attribute: &str) -> Option<T> {
        self.text(attribute)?.parse().ok()
    }

    pub fn has(&self, attribute: &str, value: &str) -> bool {
        self.all(attribute).iter().any(|it| it.eq_ignore_ascii_case(value))
    }

    /// The library files bytes that happen to be UTF-8 under text.
    pub fn bytes(&self, attribute: &str) -> Option<&[u8]> {
        let binary = self.0.bin_attrs.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute));
        binary.and_then(|(_, values)| values.first()).map(Vec::as_slice).or(self.text(attribute).map(str::as_bytes))
    }
}
