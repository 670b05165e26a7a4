//! Finding a portal and talking to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::{self, ShortPath};
use crate::cli::up::{Access, Folder};
use crate::model::{MAX_PAGE_ITEMS, Page};

const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// For each part of an answer.
const READ_PATIENCE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Api {
    http: reqwest::Client,
    base: Url,
    /// Those to choose from, if there are several, and the one that last answered.
    heads: Vec<Url>,
    active: std::sync::Mutex<Option<Url>>,
    /// For messages.
    place: String,
    _socket: Option<ShortPath>,
}

/// A failure that may pass by itself, as when the head restarts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Away(String);

impl Api {
    /// The variables come first, then the agent of the job that this runs in, a local `up`, and this machine's agent.
    pub fn find() -> Result<Self> {
        if let Some(url) = variable("NODEHOUSE_URL") {
            let token = variable("NODEHOUSE_TOKEN");
            let token =
                token.context("NODEHOUSE_URL is set, but NODEHOUSE_TOKEN is not. Make one on the Tokens page")?;
            return Self::remote(Access { url, token, ca: variable("NODEHOUSE_CA").map(PathBuf::from) });
        }
        let is_in_job = variable("NODEHOUSE_SOCKET").is_some_and(|socket| Path::new(&socket).exists());
        // The port of an `up` that has ended may be someone else's now, who must not get the token.
        let local = Folder::latest().filter(|folder| !is_in_job && folder.is_in_use());
        if let Some(access) = local.and_then(|folder| folder.access()) {
            return Self::remote(Access { token: variable("NODEHOUSE_TOKEN").unwrap_or(access.token), ..access });
        }
        ensure!(variable("NODEHOUSE_TOKEN").is_none(), "NODEHOUSE_TOKEN is set, but NODEHOUSE_URL is not");
        Self::through_agent(&agent::default_socket())
    }

    fn remote(Access { url, token, ca }: Access) -> Result<Self> {
        let parse = |one: &str| Url::parse(one).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let heads = url.split(',').map(parse).collect::<Option<Vec<_>>>();
        let heads =
            heads.with_context(|| format!("NODEHOUSE_URL is {url:?}; write it like https://hpc.example.org"))?;
        let base = heads[0].clone();
        let bearer = format!("Bearer {token}").parse().context("NODEHOUSE_TOKEN does not hold a token")?;
        let mut http = builder().default_headers([(header::AUTHORIZATION, bearer)].into_iter().collect());
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        if let Some(file) = ca {
            let unusable = || format!("cannot read a certificate from {} (NODEHOUSE_CA)", file.display());
            let pem = crate::config::read_secret(&file).with_context(unusable)?;
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            http = http.tls_certs_only(authorities.with_context(unusable)?);
        } else if heads.iter().all(|head| head.scheme() == "http") {
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, base, heads, active: None.into(), place: url, _socket: None })
    }

    pub fn through_agent(socket: &Path) -> Result<Self> {
        let place = format!("the agent at {}", socket.display());
        let short = ShortPath::new(socket).ok().filter(|_| socket.exists()).with_context(|| {
            let looked = format!("No `nodehouse up` of yours runs here, and there is no agent at {}", socket.display());
            format!("found no portal. Set NODEHOUSE_URL and NODEHOUSE_TOKEN. {looked}")
        })?;
        // An agent serves only so many connections at once, so a command that waits keeps none.
        let http = builder().pool_idle_timeout(Duration::from_millis(200));
        let http = http.unix_socket(short.path()).no_proxy().tls_certs_only([]).build()?;
        Ok(Self {
            http,
            base: "http://agent".parse()?,
            heads: Vec::new(),
            active: None.into(),
            place,
            _socket: Some(short),
        })
    }

    /// `path` is the parts after `/api/v1`, which are escaped here.
    pub fn request(&self, method: Method, path: &[impl AsRef<str>]) -> RequestBuilder {
        self.request_under(&["api", "v1"], method, path)
    }

    pub fn request_under(&self, prefix: &[&str], method: Method, path: &[impl AsRef<str>]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it is an HTTP URL").clear().extend(prefix).extend(path);
        self.http.request(method, url)
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub async fn get(&self, path: &[impl AsRef<str>]) -> Result<Value> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &[impl AsRef<str>], body: &impl Serialize) -> Result<Value> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub async fn put(&self, path: &[impl AsRef<str>], body: &impl Serialize) -> Result<Value> {
        self.json(self.request(Method::PUT, path).json(body)).await
    }

    pub async fn patch(&self, path: &[impl AsRef<str>], body: &impl Serialize) -> Result<Value> {
        self.json(self.request(Method::PATCH, path).json(body)).await
    }

    pub async fn delete(&self, path: &[impl AsRef<str>]) -> Result<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    /// As many pages as it takes, as one: all of the list, or its first `most` items.
    pub async fn list(
        &self,
        path: &[impl AsRef<str>],
        filter: &impl Serialize,
        most: Option<u32>,
    ) -> Result<Page<Value>> {
        let (mut whole, most) = (Page { items: Vec::new(), next: None }, most.unwrap_or(u32::MAX));
        loop {
            let limit = (most - whole.items.len() as u32).min(MAX_PAGE_ITEMS);
            let request = self.request(Method::GET, path).query(filter).query(&[("limit", limit)]);
            let answer = self.json(request.query(&[("cursor", &whole.next)])).await?;
            if answer["is_partial"] == true && answer["next"].is_null() {
                eprintln!("More match than the directory lists at once. A narrower search finds them.");
            }
            let page: Page<Value> = serde_json::from_value(answer)?;
            whole.items.extend(page.items);
            whole.next = page.next;
            if whole.next.is_none() || whole.items.len() >= most as usize {
                return Ok(whole);
            }
        }
    }

    /// All items of a list, for a command that works with them and does not just show them.
    pub async fn all<T: DeserializeOwned>(&self, path: &[impl AsRef<str>], filter: &impl Serialize) -> Result<Vec<T>> {
        self.list(path, filter, None).await?.items.into_iter().map(super::screen::read).collect()
    }

    pub async fn text(&self, request: RequestBuilder) -> Result<String> {
        self.send(request).await?.text().await.map_err(|error| self.explain(error))
    }

    pub async fn json(&self, request: RequestBuilder) -> Result<Value> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.explain(error))?;
        serde_json::from_slice(&body).map_err(|_| anyhow!("{} does not answer as Nodehouse does", self.place))
    }

    /// A refusal becomes an error with the portal's own words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.to_active_head(request).await.map_err(|error| self.explain(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if let Some(Ok(target)) = response.headers().get(header::LOCATION).map(|target| target.to_str()) {
            bail!("{} sends its callers on to {target}; check NODEHOUSE_URL", self.place);
        }
        let problem: Value = response.json().await.unwrap_or_default();
        let message = match (problem["detail"].as_str().or(problem["Message"].as_str()), problem["field"].as_str()) {
            (Some(detail), Some(field)) if !detail.contains(field) => format!("{field}: {detail}"),
            (Some(detail), _) => detail.into(),
            (None, _) => format!("{} answered {status}, and not as Nodehouse does", self.place),
        };
        let may_pass = [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT];
        let may_pass = may_pass.contains(&status) || status == StatusCode::TOO_MANY_REQUESTS;
        Err(if may_pass { Away(message).into() } else { anyhow!(message) })
    }

    /// All are asked at once whether they are ready, since one that is frozen takes connections and never answers.
    async fn to_active_head(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        if self.heads.len() < 2 {
            return request.send().await;
        }
        let ready = async |head: &Url| {
            let asked = self.http.get(head.join("/healthz").expect("it is an HTTP URL")).timeout(CONNECT_PATIENCE);
            asked.send().await?.error_for_status().map(|_| head.clone())
        };
        let known = self.active.lock().unwrap().clone();
        let mut url = match known {
            Some(head) => head,
            None => futures_util::future::select_ok(self.heads.iter().map(|head| Box::pin(ready(head)))).await?.0,
        };
        *self.active.lock().unwrap() = Some(url.clone());
        let mut request = request.build()?;
        url.set_path(request.url().path());
        url.set_query(request.url().query());
        *request.url_mut() = url;
        self.http.execute(request).await
    }

    pub fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        *self.active.lock().unwrap() = None;
        let was_sent = !error.is_connect();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let place = &self.place;
        let message = match cause.contains("certificate") {
            true => format!("cannot trust {place}: {cause}. NODEHOUSE_CA can name the file of its authority"),
            false if was_sent => format!("got no whole answer from {place}: {cause}"),
            false => format!("cannot reach {place}: {cause}"),
        };
        Away(message).into()
    }
}

/// Asks until the portal is there to answer. For commands that wait, and have been answered once.
pub async fn persistently<T>(mut ask: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut has_warned = false;
    loop {
        match ask().await {
            Err(error) if error.is::<Away>() => {
                if !std::mem::replace(&mut has_warned, true) {
                    eprintln!("nodehouse: still trying: {}", super::harmless(&error.to_string()));
                }
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn builder() -> ClientBuilder {
    let builder = reqwest::Client::builder().user_agent(concat!("nodehouse/", env!("CARGO_PKG_VERSION")));
    builder.redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_PATIENCE).read_timeout(READ_PATIENCE)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
