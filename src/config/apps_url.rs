//! Where launched apps are served. It is never the portal's own host.

use anyhow::ensure;
use http::Uri;

use crate::model::launch::is_id;

/// `https://*.apps.example.org` gives each launch a host, and `https://apps.example.org` a path on that one.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct AppsUrl {
    pub is_secure: bool,
    pub is_wildcard: bool,
    /// In lower case, without `*.`.
    pub domain: String,
    pub port: Option<u16>,
}

impl TryFrom<String> for AppsUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = text.trim().to_ascii_lowercase();
        let uri = url.replacen("://*.", "://", 1).parse::<Uri>().unwrap_or_default();
        let (scheme, domain) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
        let is_name = domain
            .split('.')
            .all(|label| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        if !(matches!(scheme, "http" | "https") && is_name && uri.path_and_query().is_none_or(|rest| rest == "/")) {
            let forms = r#""https://*.apps.example.org" or "https://apps.example.org""#;
            return Err(format!("{text:?} cannot be used; write it like {forms}, with no path"));
        }
        let (is_secure, is_wildcard) = (scheme == "https", url.contains("://*."));
        let port = uri.port_u16().filter(|port| *port != if is_secure { 443 } else { 80 });
        Ok(Self { is_secure, is_wildcard, domain: domain.into(), port })
    }
}

impl AppsUrl {
    /// Browsers take every name under `localhost` for their own machine.
    pub fn local(is_secure: bool, port: Option<u16>) -> Self {
        // No certificate may have its wildcard right under a top-level name.
        let domain = if is_secure { "apps.localhost" } else { "localhost" };
        Self { is_secure, is_wildcard: true, domain: domain.into(), port }
    }

    /// As a certificate names it.
    pub fn hosts(&self) -> String {
        format!("{}{}", if self.is_wildcard { "*." } else { "" }, self.domain)
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub fn host_of(&self, id: &str) -> String {
        self.hosts().replace('*', id)
    }

    pub fn origin_of(&self, id: &str) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", self.scheme(), self.host_of(id))
    }

    /// The path under which all of a launch lies. It ends with a slash.
    pub fn base_of(&self, id: &str) -> String {
        if self.is_wildcard { "/".into() } else { format!("/{id}/") }
    }

    /// None if a host, in lower case, is not for apps. Otherwise the launch that it is for, if it is for one alone.
    pub fn meaning_of<'a>(&self, host: &'a str) -> Option<Option<&'a str>> {
        match self.is_wildcard {
            true => host.split_once('.').filter(|(id, rest)| is_id(id) && *rest == self.domain).map(|(id, _)| Some(id)),
            false => (host == self.domain).then_some(None),
        }
    }

    pub fn check_beside(&self, public_url: Option<&str>) -> anyhow::Result<()> {
        ensure!(public_url.is_some(), "web.apps_url needs web.public_url, to which it sends people to sign in");
        let portal = public_url.and_then(|url| url.to_ascii_lowercase().parse::<Uri>().ok());
        ensure!(
            self.meaning_of(portal.as_ref().and_then(Uri::host).unwrap_or_default()).is_none()
                && self.domain.parse::<std::net::IpAddr>().is_err(),
            "web.apps_url needs a host name that is not the portal's, since browsers share cookies between ports"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef";

    fn read(text: &str) -> Result<AppsUrl, String> {
        text.to_owned().try_into()
    }

    #[test]
    fn a_launch_has_a_host_under_a_wildcard_and_otherwise_a_path() {
        let own = read("HTTPS://*.Apps.example.org:443/").unwrap();
        assert_eq!(own.origin_of(ID) + &own.base_of(ID), format!("https://{ID}.apps.example.org/"));
        assert_eq!(own.meaning_of(&format!("{ID}.apps.example.org")), Some(Some(ID)));
        assert_eq!(own.meaning_of("hpc.apps.example.org"), None);
        let shared = read("http://apps.example.org:8080").unwrap();
        assert_eq!(shared.origin_of(ID) + &shared.base_of(ID), format!("http://apps.example.org:8080/{ID}/"));
        assert!(shared.check_beside(Some("http://hpc.example.org")).is_ok());
        assert!(shared.check_beside(Some("http://APPS.example.org:7411")).is_err());
    }

    #[test]
    fn what_is_no_such_address_is_refused() {
        for text in ["", "apps.example.org", "https://a.*.org", "https://*.", "https://a.org/apps", "ftp://a.org"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
