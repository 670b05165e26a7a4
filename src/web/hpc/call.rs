//! One request: who asks, and what. Names are in any letter case throughout.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use base64::prelude::*;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::paging;
use crate::formats::hpc_pack::job::KEPT_PREFIX;
use crate::formats::hpc_pack::{Properties, values};
use crate::model::job::Job;
use crate::model::typed::parse_list;
use crate::model::{Invalid, shorten};
use crate::service::{Caller, Error, Result, Service};
use crate::web::Portal;
use crate::web::request::{Path, Peer};

const MAX_PROPERTIES: usize = 1000;

pub struct Call {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub cluster: String,
    /// After `/hpc/`.
    pub path: String,
    pub query: Properties,
    pub body: Bytes,
    /// As the client has spelled the caller's name.
    login: Option<String>,
}

impl Call {
    pub async fn read(portal: &Portal, parts: &mut Parts, body: Bytes) -> Result<Self> {
        let header = |name: &str| Some(String::from_utf8_lossy(parts.headers.get(name)?.as_bytes()).trim().to_owned());
        let [authorization, other, cluster] = [AUTHORIZATION.as_str(), "x-ms-as-user", "nodehouse-cluster"]
            .map(|name| header(name).filter(|it| !it.is_empty()));
        let (service, basic) = (portal.service.clone(), authorization.as_deref().and_then(basic));
        let mut caller = match &basic {
            Some((name, password)) => {
                let from = Peer::from_request_parts(parts, portal).await?.address;
                portal.pacing.admit(parts, service.caller_with_password(name, password, from).await?).await?
            }
            None => Caller::from_request_parts(parts, portal).await.map_err(|refusal| match refusal {
                Error::NotSignedIn(_) if authorization.is_none() => Error::NotSignedIn(
                    "Send your name with your password or an API token, by Basic authentication.".into(),
                ),
                other => other,
            })?,
        };
        if let Some(name) = &other {
            caller = service.acting_as(caller, name).await?;
        }
        let Path(path) = Path::from_request_parts(parts, portal).await?;
        let (query, cluster) =
            (paging::query(parts.uri.query().unwrap_or_default())?, cluster.unwrap_or("default".into()));
        Ok(Self { service, caller, cluster, path, query, body, login: other.or(basic.map(|(name, _)| name)) })
    }

    /// Clients compare it with the name that they signed in with, domain and all.
    pub fn owner_of(&self, job: &Job) -> String {
        match &self.login {
            Some(login) if job.belongs_to(&self.caller.person) => login.clone(),
            Some(login) => {
                login.split_once('\\').map_or(job.owner.clone(), |(domain, _)| format!("{domain}\\{}", job.owner))
            }
            None => job.owner.clone(),
        }
    }

    pub fn parameter<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Invalid> {
        self.query.get(name).map(parse).transpose().map_err(|why| Invalid::new(name, format!("{name}: {why}.")))
    }

    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        self.query.get(name).map(parse_list)
    }

    /// The properties that are asked for, or else these. None are all.
    pub fn wanted(&self, usual: &str) -> Wanted {
        Wanted(self.list("properties").unwrap_or_else(|| parse_list(usual)))
    }

    /// The terms of `$filter`, which may be of these names.
    pub fn filter(&self, names: &[&str]) -> Result<Properties, Invalid> {
        let words = Vec::from_iter(self.query.text("$filter").split_whitespace());
        let term = |words: &[&str]| match words {
            [name, eq, value @ ..]
                if eq.eq_ignore_ascii_case("eq") && names.iter().any(|it| it.eq_ignore_ascii_case(name)) =>
            {
                Ok((name.to_string(), value.join(" ").trim_matches(['\'', '"', '[', ']']).to_owned()))
            }
            _ => {
                let (found, names) = (shorten(&words.join(" "), 70), names.join(", "));
                Err(Invalid::new(
                    "$filter",
                    format!("{found:?} is no filter. Write NAME eq VALUE, for one of {names}."),
                ))
            }
        };
        words.split(|word| word.eq_ignore_ascii_case("and")).filter(|words| !words.is_empty()).map(term).collect()
    }

    /// Null if there is none.
    pub fn json(&self) -> Result<Value, Invalid> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii();
        let json = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(text) };
        json.map_err(|why| Invalid::new("", format!("The body is not JSON: {why}.")))
    }

    /// Generated clients send `{}` for none.
    pub fn properties(&self) -> Result<Properties, Invalid> {
        let unclear = || Invalid::new("", r#"Send properties as [{"Name": "…", "Value": "…"}], at most 1,000."#);
        let pair =
            |it: &Value| Ok((field(it, "Name").as_str().ok_or_else(unclear)?.to_owned(), text(field(it, "Value"))));
        match self.json()? {
            Value::Array(items) if items.len() <= MAX_PROPERTIES => items.iter().map(pair).collect(),
            Value::Object(fields) if fields.is_empty() => Ok(Properties::default()),
            Value::Null => Ok(Properties::default()),
            _ => Err(unclear()),
        }
    }
}

fn basic(authorization: &str) -> Option<(String, String)> {
    let (_, encoded) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    decoded.split_once(':').map(|(name, password)| (name.into(), password.into()))
}

pub fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let found = object.as_object().into_iter().flatten().find(|(it, _)| it.eq_ignore_ascii_case(name));
    found.map_or(&Value::Null, |(_, value)| value)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// An id in a path.
pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::NotFound(format!("{:?} is no id.", shorten(text, 70))))
}

pub fn moment(text: &str) -> Result<Timestamp, String> {
    values::date(text, TimeZone::UTC)
}

pub fn date(at: impl Into<Option<Timestamp>>) -> String {
    values::write_date(at, TimeZone::UTC)
}

/// Properties that HPC Pack has and that are not recorded here. They are empty, since clients expect to find them.
pub fn unrecorded(names: &[&str]) -> Vec<(String, String)> {
    names.iter().map(|name| (name.to_string(), String::new())).collect()
}

/// The names of some properties, or none for all.
pub struct Wanted(pub Vec<String>);

impl Wanted {
    pub fn has(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    pub fn are_among(&self, known: &Properties) -> bool {
        !self.0.is_empty() && self.0.iter().all(|name| known.get(name).is_some())
    }

    /// One that there is not is left out.
    pub fn of(&self, all: Properties) -> Properties {
        let named = self.0.iter().filter_map(|name| all.find(name).cloned()).collect();
        if self.0.is_empty() { all } else { named }
    }
}

/// The two lists that a job and a task have beside their settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Notes {
    Variables,
    Properties,
}

type Pairs = BTreeMap<String, String>;

impl Notes {
    pub fn among<T>(self, variables: T, properties: T) -> T {
        if self == Self::Variables { variables } else { properties }
    }

    /// One that is asked for by name and is not there is empty.
    pub fn read(self, call: &Call, pairs: &Pairs) -> Properties {
        let all = Properties(pairs.clone().into_iter().filter(|(name, _)| !name.starts_with(KEPT_PREFIX)).collect());
        let named = |name: String| match pairs.get(&name) {
            Some(value) => (name, value.clone()),
            None => all.find(&name).cloned().unwrap_or((name, String::new())),
        };
        call.list("names").map_or(all.clone(), |names| names.into_iter().map(named).collect())
    }

    /// An empty value unsets. Only variables mind the letter case of their names.
    pub fn write(self, pairs: &mut Pairs, given: &Properties) {
        for (name, value) in &given.0 {
            pairs.retain(|it, _| it != name && !(self == Self::Properties && it.eq_ignore_ascii_case(name)));
            pairs.extend((!value.is_empty()).then(|| (name.clone(), value.clone())));
        }
    }
}
