//! Reading a request: where it comes from, its path, its query and its body. A refusal names the input at fault.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, OriginalUri, Request};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use ipnet::IpNet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Portal;
use super::problem::Problem;
use super::server::Connection;
use crate::formats::hpc_pack::is_xml;
use crate::model::{Invalid, shorten};
use crate::service::Error;

pub const MAX_BODY_BYTES: usize = 4 << 20;

/// The client, as seen through any trusted proxies.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether it came by HTTPS.
    pub secure: bool,
    /// The port in the address that it asked for, which a tunnel may have changed from ours.
    pub(super) port: Option<u16>,
}

impl FromRequestParts<Portal> for Peer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self, Error> {
        let connection = parts.extensions.get::<Connection>();
        let connection = connection.ok_or_else(|| Error::Forbidden("This is not offered through a node.".into()))?;
        let host = || Authority::try_from(parts.headers.get(header::HOST)?.as_bytes()).ok()?.port_u16();
        let direct =
            Self { address: connection.address, secure: connection.tls, port: parts.uri.port_u16().or_else(host) };
        Ok(direct.behind(&portal.trusted_proxies, &parts.headers))
    }
}

impl Peer {
    /// Each proxy appends the address that it saw, so all to the left of the last untrusted one may be made up.
    fn behind(mut self, proxies: &[IpNet], headers: &HeaderMap) -> Self {
        let is_proxy = |address: IpAddr| proxies.iter().any(|network| network.contains(&address));
        let from_the_right = |name| {
            let lines = headers.get_all(name).iter().rev();
            lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
        };
        if is_proxy(self.address)
            && let Some(scheme) = from_the_right("x-forwarded-proto").next()
        {
            self.secure = scheme.eq_ignore_ascii_case(b"https");
        }
        for hop in from_the_right("x-forwarded-for").map_while(address_in) {
            if is_proxy(self.address) {
                self.address = hop;
            }
        }
        self
    }
}

/// Some proxies add the port.
fn address_in(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|it| it.ip()));
    address.ok().map(|address| address.to_canonical())
}

/// Where the client says that it reached the portal, such as `https://hpc.example.org`.
/// Only for links that are shown to that same client.
pub struct Origin(pub String);

impl FromRequestParts<Portal> for Origin {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self, Error> {
        let scheme = if Peer::from_request_parts(parts, portal).await?.secure { "https" } else { "http" };
        let host =
            parts.uri.authority().map(Authority::as_str).or_else(|| parts.headers.get(header::HOST)?.to_str().ok());
        Ok(Self(format!("{scheme}://{}", host.unwrap_or_default())))
    }
}

/// Browsers take `//host` and `/\host` for another site, and skip tabs and line breaks in an address.
pub(super) fn local_path(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic());
    let is_path = next.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    if is_plain && is_path { next } else { "/" }
}

/// A path whose parts cannot be read names nothing.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let read = axum::extract::Path::from_request_parts(parts, state).await;
        let uri = parts.extensions.get().map_or(&parts.uri, |OriginalUri(whole)| whole);
        let nothing = |_| Error::NotFound(format!("There is nothing at {}.", shorten(uri.path(), 200)));
        read.map(|path| Self(path.0)).map_err(nothing)
    }
}

/// Empty values count as absent, as a form sends them. Unknown names are left for other extractors.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let stated = pairs.filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(stated).finish();
        let reader = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        Ok(Self(serde_path_to_error::deserialize(reader).map_err(invalid)?))
    }
}

/// The bytes as they came.
pub struct Body(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let body = Bytes::from_request(request, state).await.map_err(|refusal| {
            let detail = match refusal.status() {
                StatusCode::PAYLOAD_TOO_LARGE => format!("A request's body is at most {} MiB.", MAX_BODY_BYTES >> 20),
                _ => format!("{}.", refusal.body_text()),
            };
            Problem::new(refusal.status(), detail).into_response()
        })?;
        Ok(Self(body))
    }
}

/// JSON, whatever the Content-Type says: `curl -d` works. No body, or `null`, is read as `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let Body(body) = Body::from_request(request, state).await?;
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_end();
        let mut reader = serde_json::Deserializer::from_slice(if matches!(text, b"" | b"null") { b"{}" } else { text });
        let malformed = |cause| Problem::new(StatusCode::BAD_REQUEST, format!("The body is not JSON: {cause}."));
        match serde_path_to_error::deserialize(&mut reader) {
            Ok(value) => reader.end().map(|()| Self(value)).map_err(|cause| malformed(cause).into_response()),
            Err(fault) if fault.inner().is_data() => Err(invalid(fault).into_response()),
            Err(fault) => Err(malformed(fault.into_inner()).into_response()),
        }
    }
}

/// JSON, or an XML file as it came.
pub enum JsonOrXml<T> {
    Json(T),
    Xml(Bytes),
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonOrXml<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (parts, body) = request.into_parts();
        let Body(body) = Body::from_request(Request::from_parts(parts.clone(), body), state).await?;
        match is_xml(&body) {
            true => Ok(Self::Xml(body)),
            false => {
                Json::from_request(Request::from_parts(parts, body.into()), state).await.map(|it| Self::Json(it.0))
            }
        }
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

fn invalid(fault: serde_path_to_error::Error<impl Display>) -> Error {
    let field = if fault.path().iter().len() == 0 { String::new() } else { shorten(&fault.path().to_string(), 200) };
    let subject = if field.is_empty() { "the request" } else { &field };
    let cause = fault.inner().to_string().replace("unknown variant", "unknown value");
    // The field says where, and a client may have written the JSON for its user.
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let message = format!("Cannot read {subject}: {}.", shorten(cause, 500));
    Invalid::new(field, message).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(from: &str, forwarded_for: &[&str], scheme: &str) -> (String, bool) {
        let mut headers = HeaderMap::new();
        for line in forwarded_for {
            headers.append("x-forwarded-for", line.parse().unwrap());
        }
        headers.append("x-forwarded-proto", scheme.parse().unwrap());
        let peer = Peer { address: from.parse().unwrap(), secure: false, port: None };
        let peer = peer.behind(&["10.0.0.0/24".parse().unwrap()], &headers);
        (peer.address.to_string(), peer.secure)
    }

    #[test]
    fn a_next_page_is_only_ever_on_the_same_host() {
        assert_eq!(local_path("/jobs?state=failed"), "/jobs?state=failed");
        for next in ["", "https://example.test", "//example.test", "/\\example.test", "/\t/example.test"] {
            assert_eq!(local_path(next), "/", "{next:?}");
        }
    }

    #[test]
    fn forwarded_headers_are_believed_only_as_far_as_trusted_proxies_wrote_them() {
        assert_eq!(seen("192.0.2.1", &["192.0.2.9"], "https"), ("192.0.2.1".into(), false));
        assert_eq!(seen("10.0.0.1", &["192.0.2.9"], "https"), ("192.0.2.9".into(), true));
        assert_eq!(seen("10.0.0.1", &["10.0.0.7, 192.0.2.9", "10.0.0.2"], "https, http"), ("192.0.2.9".into(), false));
        assert_eq!(seen("10.0.0.1", &["[2001:db8::1]:4711"], "HTTPS"), ("2001:db8::1".into(), true));
        assert_eq!(seen("10.0.0.1", &["192.0.2.9, unknown"], "http"), ("10.0.0.1".into(), false));
    }
}
