//! Answers and refusals, as JSON or, for a client that takes only that, as XML.

use axum::response::{AppendHeaders, IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};

use super::call::text;
use crate::formats::hpc_pack::{Properties, values};
use crate::formats::xml::{self, Element};
use crate::service::Error;
use crate::web::problem::status_of;

/// Clients take only so many headers.
const MAX_WARNINGS: usize = 20;

pub struct Reply {
    status: StatusCode,
    /// Null for none.
    body: Value,
    headers: Vec<(&'static str, String)>,
}

fn listed(properties: Properties) -> Value {
    properties.0.into_iter().map(|(name, value)| json!({"Name": name, "Value": value})).collect()
}

impl Reply {
    pub fn of(body: impl Serialize) -> Self {
        Self { body: json!(body), ..Self::empty(StatusCode::OK) }
    }

    pub fn empty(status: StatusCode) -> Self {
        Self { status, body: Value::Null, headers: Vec::new() }
    }

    pub fn done() -> Self {
        Self::empty(StatusCode::NO_CONTENT)
    }

    pub fn properties(properties: Properties) -> Self {
        Self::of(listed(properties))
    }

    pub fn objects(rows: Vec<Properties>) -> Self {
        Self::of(Value::from_iter(rows.into_iter().map(|row| json!({"Properties": listed(row)}))))
    }

    pub fn with(mut self, header: &'static str, value: String) -> Self {
        self.headers.push((header, value));
        self
    }

    /// HPC Pack's replies have no place for them.
    pub fn warning_of(self, warnings: Vec<String>) -> Self {
        let lines = warnings.into_iter().take(MAX_WARNINGS).map(|warning| warning.replace(char::is_control, " "));
        lines.fold(self, |reply, line| reply.with("nodehouse-warning", line))
    }

    pub fn in_format_for(self, request: &HeaderMap) -> Response {
        let accepted = request.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let body = match self.body {
            Value::Null => ().into_response(),
            body if accepted.contains("/xml") && !accepted.contains("json") => {
                ([(header::CONTENT_TYPE, "application/xml; charset=utf-8")], document(&body)).into_response()
            }
            body => axum::Json(body).into_response(),
        };
        (self.status, AppendHeaders(self.headers), body).into_response()
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let reply = Self { status: status_of(&error), ..Self::of(json!({"Message": error.to_string()})) };
        match error {
            Error::Invalid(_) => Self { status: StatusCode::BAD_REQUEST, ..reply },
            Error::NotSignedIn(_) => {
                reply.with("www-authenticate", r#"Basic realm="Nodehouse", charset="UTF-8""#.into())
            }
            Error::TooMany { retry_after_seconds, .. } => reply.with("retry-after", retry_after_seconds.to_string()),
            Error::Internal(cause) => {
                tracing::error!("a request failed: {cause:#}");
                reply
            }
            _ => reply,
        }
    }
}

/// In the shapes of HPC Pack's older API, which are the only ones that are described.
fn document(body: &Value) -> String {
    let (name, namespace) = match body {
        Value::Array(items) => (format!("ArrayOf{}", items.first().map_or("Object", kind)), "HPCS2008R2/common"),
        Value::Object(_) => (kind(body).into(), "HPCS2008R2/common"),
        _ => (kind(body).into(), "2003/10/Serialization/"),
    };
    xml::write(&element(&name, body).with("xmlns", format!("http://schemas.microsoft.com/{namespace}")))
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Number(_) => "int",
        Value::String(_) => "string",
        _ if value["Name"].is_string() && value["Value"].is_string() => "Property",
        _ => "Object",
    }
}

fn element(name: &str, value: &Value) -> Element {
    match value {
        Value::Array(items) => Element::new(name).holding(items.iter().map(|item| element(kind(item), item))),
        Value::Object(fields) => Element::new(name).holding(fields.iter().map(|(name, value)| element(name, value))),
        _ => Element::text(name, values::printable(&text(value))),
    }
}
