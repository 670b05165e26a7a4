//! What holds for every request, whichever handler answers it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response_with_state};
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::csrf::{CsrfLayer, ProtectionError, ProtectionErrorKind};
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::problem::Problem;
use super::request::MAX_BODY_BYTES;
use super::server::Connection;
use crate::config::head::WebConfig;
use crate::service::Error;

/// The longest pause within a request's body.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// For what a user or a job wrote, which must never run as a page of the portal.
pub const INERT: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";

pub fn around(routes: Router, config: &WebConfig) -> anyhow::Result<Router> {
    let mut csrf = CsrfLayer::new().with_rejection_response(refuse_other_site);
    let origin = config.public_url.as_ref().map(|url| url.trim_end_matches('/').to_ascii_lowercase());
    if let Some(origin) = &origin {
        csrf = csrf.add_trusted_origin(origin).context("web.public_url")?;
    }
    let only_https = origin.as_ref().is_some_and(|origin| origin.starts_with("https:"));
    let guards = ServiceBuilder::new()
        .layer(map_response_with_state(only_https, add_headers))
        .layer(csrf)
        .layer(from_fn_with_state(origin, check_upgrade))
        .layer(from_fn(finish_changes))
        .layer(from_fn(super::pacing::end_turn))
        .layer(CatchPanicLayer::custom(|_| Error::Internal(anyhow!("its handler panicked")).into_response()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Ok(routes.layer(guards).layer(RequestBodyTimeoutLayer::new(BODY_TIMEOUT)))
}

/// A handler's own value of a header stands.
async fn add_headers(State(only_https): State<bool>, mut response: Response) -> Response {
    let always = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    // Browsers apply it to all ports of a host, so it takes the site's word that the host is for HTTPS.
    let strict = only_https.then_some((header::STRICT_TRANSPORT_SECURITY, "max-age=31536000"));
    for (name, value) in always.into_iter().chain(strict) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn refuse_other_site(error: ProtectionError) -> Response {
    let detail = match error.kind() {
        ProtectionErrorKind::CrossOriginRequestFromOldBrowser => {
            "The request's Origin is not this portal, so nothing was changed. Behind a proxy, set web.public_url."
        }
        _ => "The request came from a page of another site, so nothing was changed.",
    };
    Problem::new(StatusCode::FORBIDDEN, detail).into_response()
}

/// Any site's page may open a WebSocket to the portal with its cookie, and the CSRF layer lets every GET through.
async fn check_upgrade(State(public_origin): State<Option<String>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_ours = |origin: &str| {
        let host = origin.strip_prefix("https://").or_else(|| origin.strip_prefix("http://"));
        public_origin.as_deref() == Some(origin)
            || host.zip(headers.get(header::HOST)).is_some_and(|(it, ours)| it == ours)
    };
    let origin = headers.get(header::ORIGIN).filter(|_| headers.contains_key(header::UPGRADE));
    if origin.is_some_and(|origin| !origin.to_str().is_ok_and(is_ours)) {
        let detail = "The socket's Origin is not this portal. Behind a proxy, set web.public_url.";
        return Problem::new(StatusCode::FORBIDDEN, detail).into_response();
    }
    next.run(request).await
}

/// For a page whose widget, such as the terminal, writes style sheets of its own.
pub fn allow_inline_styles() -> [(http::HeaderName, String); 1] {
    let policy = CONTENT_SECURITY_POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'");
    [(header::CONTENT_SECURITY_POLICY, policy)]
}

/// A handler is dropped when its client hangs up, which must not leave a change half made.
async fn finish_changes(request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    let connection = request.extensions().get::<Connection>().cloned();
    let change = tokio::spawn(async move {
        let _still_counted = connection;
        next.run(request).await
    });
    change.await.unwrap_or_else(|cause| Error::Internal(cause.into()).into_response())
}
