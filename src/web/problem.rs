//! Errors as RFC 9457 problems. This is the one place that gives an error its HTTP status.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::service::Error;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request was not carried out (RFC 9457).
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// Always `about:blank`: the status tells the kind.
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// A sentence for the user.
    pub detail: String,
    /// The input at fault, such as `tasks[0].sweep.end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { r#type: "about:blank".into(), title, status: status.into(), detail: detail.into(), field: None }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made from a status");
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response()
    }
}

pub fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::NotSignedIn(_) => StatusCode::UNAUTHORIZED,
        Error::Forbidden(_) => StatusCode::FORBIDDEN,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
        Error::Conflict(_) => StatusCode::CONFLICT,
        Error::Changed(_) => StatusCode::PRECONDITION_FAILED,
        Error::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
        Error::TooMany { .. } => StatusCode::TOO_MANY_REQUESTS,
        Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Internal(cause) if crate::store::is_outage(cause) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut problem = Problem::new(status_of(&self), self.to_string());
        let mut header = None;
        match self {
            Self::Invalid(invalid) => problem.field = Some(invalid.field).filter(|field| !field.is_empty()),
            Self::NotSignedIn(_) => header = Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            Self::TooMany { retry_after_seconds, .. } => header = Some([(RETRY_AFTER, retry_after_seconds.into())]),
            Self::Internal(cause) => tracing::error!("a request failed: {cause:#}"),
            _ => {}
        }
        (header, problem).into_response()
    }
}
