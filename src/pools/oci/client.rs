//! Requests to Oracle's API: signed, paged, and repeated when that may help.

use std::time::Duration;

use anyhow::Result;
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use serde_json::Value;

use super::signing::Credentials;
use super::text;
use crate::config::pool::OciConfig;
use crate::link::answer::read_answer;
use crate::link::secret;
use crate::model::pool::{PoolFault, PoolFaultKind};
use crate::pools::MAX_LISTED;

const VERSION: &str = "20160918";
const PATIENCE: Duration = Duration::from_secs(60);
/// The pool's own pauses take over from there.
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAGES: usize = 1000;
/// A page of 1,000 instances has about one.
const MAX_ANSWER_MIB: usize = 4;

pub struct Client {
    http: reqwest::Client,
    base: String,
    credentials: Credentials,
}

pub struct Answer {
    pub body: Value,
    headers: HeaderMap,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name)?.to_str().ok().map(String::from)
    }
}

pub struct Refusal {
    /// 0 if there was no answer.
    pub status: u16,
    pub fault: PoolFault,
}

impl From<Refusal> for PoolFault {
    fn from(refusal: Refusal) -> Self {
        refusal.fault
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self { status: 0, fault: PoolFaultKind::Unavailable.because(error) }
    }
}

pub fn http() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().user_agent(concat!("nodehouse/", env!("CARGO_PKG_VERSION")));
    builder.timeout(PATIENCE).redirect(reqwest::redirect::Policy::none())
}

fn retry_token() -> String {
    data_encoding::HEXLOWER.encode(&secret::random::<16>())
}

pub fn words_of(error: &Value) -> String {
    format!("{}: {}", text(error, "code"), text(error, "message"))
}

pub fn scarcity(words: &str) -> Option<PoolFaultKind> {
    let words = words.to_lowercase().replace(' ', "");
    let says = |any: [&str; 2]| any.iter().any(|it| words.contains(it));
    let quota = says(["limitexceeded", "quotaexceeded"]).then_some(PoolFaultKind::Quota);
    says(["outofcapacity", "outofhostcapacity"]).then_some(PoolFaultKind::NoCapacity).or(quota)
}

impl Client {
    pub fn new(config: &OciConfig) -> Result<Self> {
        let base = config.endpoint.trim_end_matches('/').trim_end_matches(VERSION).trim_end_matches('/');
        Ok(Self { http: http().build()?, base: format!("{base}/{VERSION}"), credentials: Credentials::new(config)? })
    }

    pub async fn get(&self, path: &str) -> Result<Answer, Refusal> {
        self.change(Method::GET, path, None, "").await
    }

    pub async fn all(&self, path: &str) -> Result<Vec<Value>, Refusal> {
        let (mut items, mut page) = (Vec::new(), path.to_owned());
        for _ in 0..MAX_PAGES {
            let answer = self.get(&page).await?;
            let next = answer.header("opc-next-page");
            let Value::Array(more) = answer.body else { break };
            items.extend(more);
            if items.len() > MAX_LISTED {
                return Err(anyhow::anyhow!("{path} lists more than {MAX_LISTED} items").into());
            }
            let Some(next) = next else { return Ok(items) };
            let next: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            page = format!("{path}{}page={next}", if path.contains('?') { '&' } else { '?' });
        }
        Err(anyhow::anyhow!("{path} gave no list that ends").into())
    }

    /// `etag` may be empty.
    pub async fn change(&self, method: Method, path: &str, body: Option<Value>, etag: &str) -> Result<Answer, Refusal> {
        // The same for each attempt, so that the service does it once.
        let token = retry_token();
        let mut attempt = 1;
        loop {
            let refusal = match self.attempt(method.clone(), path, body.as_ref(), etag, &token).await {
                Ok(answer) => return Ok(answer),
                Err(refusal) => refusal,
            };
            let has_new_key = refusal.status == 401 && attempt == 1 && self.credentials.forget().await;
            // These two need a new look at the pool first.
            let may_pass = refusal.fault.kind == PoolFaultKind::Unavailable && !matches!(refusal.status, 409 | 412);
            if attempt == ATTEMPTS || !has_new_key && !may_pass {
                return Err(refusal);
            }
            let jitter = 1.0 + f64::from(secret::random::<1>()[0]) / 256.0;
            tokio::time::sleep((FIRST_PAUSE * (1 << (attempt - 1))).mul_f64(jitter)).await;
            attempt += 1;
        }
    }

    /// For a change that is safe only right after a look.
    pub async fn put_once(&self, path: &str, body: Value, etag: &str) -> Result<Answer, Refusal> {
        self.attempt(Method::PUT, path, Some(&body), etag, &retry_token()).await
    }

    async fn attempt(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        etag: &str,
        token: &str,
    ) -> Result<Answer, Refusal> {
        let exchange = async {
            let url = Url::parse(&format!("{}/{path}", self.base))?;
            let mut request = self.credentials.key(&self.http).await?.request(&self.http, method, url, body, true)?;
            for (name, value) in [("if-match", etag), ("opc-retry-token", body.map_or("", |_| token))] {
                request = if value.is_empty() { request } else { request.header(name, value) };
            }
            let response = request.send().await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let body = serde_json::from_slice(&read_answer(response, MAX_ANSWER_MIB).await?).unwrap_or_default();
            anyhow::Ok((status, Answer { body, headers }))
        };
        let (status, answer) = exchange.await?;
        if status.is_success() {
            return Ok(answer);
        }
        let words = if answer.body.is_object() { words_of(&answer.body) } else { status.to_string() };
        let kind = match (status.as_u16(), text(&answer.body, "code")) {
            (429 | 412, _) | (409, "IncorrectState" | "LockConflict") => PoolFaultKind::Unavailable,
            (500 | 502.., _) => scarcity(&words).unwrap_or(PoolFaultKind::Unavailable),
            _ => scarcity(&words).unwrap_or(PoolFaultKind::Refused),
        };
        let request = answer.header("opc-request-id").map(|id| format!(", request {id}")).unwrap_or_default();
        let subject = path.split(['/', '?']).next().unwrap_or_default();
        let status = status.as_u16();
        Err(Refusal { status, fault: kind.because(format!("{words} (status {status} for {subject}{request})")) })
    }
}
