//! What is taken out of the headers and put into them, on the way to an app and back.

use http::{HeaderMap, HeaderValue, Uri, header};

use super::forward::Target;
use crate::service::tokens::TOKEN_PREFIX;
use crate::web::caller::bearer;
use crate::web::cookie;
use crate::web::request::Peer;

/// Of one connection, and not of the message.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// These would reach beyond the app: to the portal's cookies, or to the host's other apps and ports.
const TOO_WIDE: [&str; 3] = ["clear-site-data", "strict-transport-security", "alt-svc"];

pub fn portal_token(headers: &HeaderMap) -> Option<&str> {
    headers.get_all(header::AUTHORIZATION).iter().filter_map(bearer).find(|token| token.starts_with(TOKEN_PREFIX))
}

pub fn for_app(headers: &mut HeaderMap, host: &str, peer: &Peer, target: &Target) {
    let has_token = portal_token(headers).is_some();
    remove(headers, |name| {
        matches!(name, "expect" | "forwarded" | "x-real-ip")
            || name.starts_with("x-forwarded-")
            || has_token && name == "authorization"
    });
    // HTTP/2 sends them apart.
    let cookies = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let cookies: Vec<_> = cookies.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty() && !cookie::is_ours(it)).collect();
    match HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
        Ok(line) if !line.is_empty() => headers.insert(header::COOKIE, line),
        _ => headers.remove(header::COOKIE),
    };
    let added = [
        ("host", host),
        ("x-forwarded-host", host),
        ("x-forwarded-for", &peer.address.to_string()),
        ("x-forwarded-proto", if peer.secure { "https" } else { "http" }),
        ("x-forwarded-prefix", if target.is_prefix_kept { "" } else { &target.prefix }),
    ];
    for (name, value) in added.into_iter().filter(|(_, value)| !value.is_empty()) {
        replace(headers, name, value);
    }
}

pub fn for_browser(headers: &mut HeaderMap, host: &str, target: &Target) {
    remove(headers, |name| TOO_WIDE.contains(&name));
    if let Some(location) = headers.get(header::LOCATION).and_then(|it| relocated(it.to_str().ok()?, host, target)) {
        replace(headers, "location", &location);
    }
    let cookies: Vec<_> = headers.get_all(header::SET_COOKIE).iter().filter_map(|it| confined(it, target)).collect();
    headers.remove(header::SET_COOKIE);
    for cookie in cookies {
        headers.append(header::SET_COOKIE, cookie);
    }
    // Without it, nginx in front of the portal holds streams back.
    replace(headers, "x-accel-buffering", "no");
}

fn replace(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}

fn remove(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let lines = headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok());
    let listed: Vec<_> = lines.flat_map(|line| line.split(',')).map(str::trim).collect();
    let is_of_hop = |name: &str| HOP_BY_HOP.contains(&name) || listed.iter().any(|it| it.eq_ignore_ascii_case(name));
    let names: Vec<_> =
        headers.keys().filter(|it| is_of_hop(it.as_str()) || is_unwanted(it.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// An app's redirect to itself becomes a path, since the app may know neither its scheme nor its prefix.
fn relocated(location: &str, host: &str, target: &Target) -> Option<String> {
    let path = match location.split_once("://") {
        _ if location.starts_with('/') => location,
        Some((_, rest)) => {
            location.parse::<Uri>().ok()?.host().filter(|it| it.eq_ignore_ascii_case(host))?;
            &rest[rest.find('/')?..]
        }
        None => return None,
    };
    (!path.starts_with("//")).then(|| within(path, target))
}

fn within(path: &str, Target { prefix, is_prefix_kept, .. }: &Target) -> String {
    if *is_prefix_kept || path.starts_with(prefix) { path.into() } else { format!("{prefix}{path}") }
}

/// A cookie stays with the app's host and path, and cannot take the place of one of the portal's.
fn confined(line: &HeaderValue, target: &Target) -> Option<HeaderValue> {
    let mut parts = line.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let mut kept = vec![parts.next().filter(|pair| !cookie::is_ours(pair))?.to_vec()];
    for part in parts {
        let text = String::from_utf8_lossy(part);
        let (name, value) = text.split_once('=').unwrap_or((&text, ""));
        match name.trim().to_ascii_lowercase().as_str() {
            "domain" => {}
            "path" => {
                let path = Some(within(value.trim(), target)).filter(|path| path.starts_with(&target.prefix));
                kept.push(format!("Path={}", path.as_ref().unwrap_or(&target.prefix)).into());
            }
            _ => kept.push(part.into()),
        }
    }
    HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn under(prefix: &str, is_prefix_kept: bool) -> Target {
        Target { port: None, prefix: prefix.into(), is_prefix_kept }
    }

    #[test]
    fn a_redirect_stays_with_the_app_unless_it_leads_to_another_host() {
        let moved = |location| relocated(location, "apps.test", &under("/7", false));
        assert_eq!(moved("/login?to=http://x/").unwrap(), "/7/login?to=http://x/");
        assert_eq!(moved("http://APPS.test:80/7/a?b").unwrap(), "/7/a?b");
        for untouched in ["login", "https://docs.test/a", "//docs.test/a", "http://apps.test//docs.test"] {
            assert_eq!(moved(untouched), None, "{untouched}");
        }
    }

    #[test]
    fn a_cookie_keeps_to_the_apps_host_and_path() {
        let set = |line, target| confined(&HeaderValue::from_static(line), &target);
        assert_eq!(set("a=1; DOMAIN = test; path=/; Secure", under("/7", false)).unwrap(), "a=1; Path=/7/; Secure");
        assert_eq!(set("a=1; Path=/", under("/7", true)).unwrap(), "a=1; Path=/7");
        assert_eq!(set("a=1; Path=/x", under("", false)).unwrap(), "a=1; Path=/x");
        for ours in ["nodehouse=1", " __Host-nodehouse-app=1", "=nodehouse-7411=1", "__host-nodehouse=1"] {
            assert_eq!(set(ours, under("", false)), None, "{ours}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_cookie_keeps_a_domain(line in "(a|=|;| |\t|[dD]omain|[pP]ath|/){0,12}") {
            let set = confined(&line.parse().unwrap(), &under("/7", false)).unwrap();
            let is_domain = |part: &str| part.split('=').next().unwrap().trim().eq_ignore_ascii_case("domain");
            prop_assert!(!set.to_str().unwrap().split(';').skip(1).any(is_domain));
        }
    }
}
