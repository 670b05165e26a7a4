//! The way to one running app. The scheduler says on which node it is; the job itself says only which socket or
//! port it has there, and the far end joins nothing that another account listens on.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::job_script::folder_of;
use crate::link::streams::Stream;
use crate::link::tunnel::{Connect, Errand, RELAY_FILE, Relay};
use crate::link::worker::Request;
use crate::model::app::{ListenOn, Way};
use crate::model::job::Job;
use crate::model::node::Node;
use crate::model::{Invalid, shorten};
use crate::service::{Error, Result, Service};
use crate::store::launches::StoredLaunch;

/// Many servers close an unused connection after 5 s, and a request that crossed that would be lost.
const KEPT_UNUSED: Duration = Duration::from_secs(4);
const MAX_KEPT: usize = 64;
/// For an app's first answer.
const PROBE_PATIENCE: Duration = Duration::from_secs(30);

pub struct Route {
    pub launch: StoredLaunch,
    /// What the job wrote: its `place`, or the `connection.yml` of an Open OnDemand app.
    pub told: BTreeMap<String, String>,
    /// Added to each request.
    headers: HeaderMap,
    pid: i32,
    dialler: Dialler,
    client: Client<Dialler, Body>,
    used_at_ms: AtomicI64,
}

#[derive(Clone)]
struct Dialler(Arc<Destination>);

struct Destination {
    service: Arc<Service>,
    job: Job,
    relay: Option<Relay>,
    listener: Errand,
}

impl Route {
    /// `Conflict` means that the job has not come so far, and `Unavailable` that it cannot be asked.
    pub(super) async fn find(
        service: &Arc<Service>,
        launch: &StoredLaunch,
        job: &Job,
        known_host: &mut Option<String>,
    ) -> Result<Self> {
        let (gateway, beyond) = service.gateway_to(job).await?;
        let peek = async |path: String| {
            let request = Request::Peek { path: path.clone() };
            let (text, _) = service.ask_as::<Option<String>>(&job.account, &gateway, &request).await?;
            let missing = || Error::Conflict(format!("{} finds no {path} yet.", gateway.name));
            text.filter(|text| !text.is_empty()).ok_or_else(missing)
        };
        let folder = folder_of(&launch.id);
        let mut told = pairs_in(&peek(format!("~/{folder}/place")).await?);
        let pid = number(&told, "pid")?;
        let mut relay = None;
        if let Some(node) = beyond {
            let at = serde_json::from_str(&peek(format!("~/{folder}/{RELAY_FILE}")).await?);
            let at = at.map_err(|error| Error::Conflict(format!("Its {RELAY_FILE} cannot be read: {error}.")))?;
            if known_host.is_none() {
                *known_host = Some(service.cluster(&job.cluster)?.backend.address_of(&node).await?);
            }
            relay = known_host.clone().map(|host| Relay { host, at });
        }
        let (mut headers, mut socket) = (HeaderMap::new(), None);
        match &launch.way {
            Way::OnDemand { folder, .. } => told = pairs_in(&peek(format!("{folder}/connection.yml")).await?),
            Way::Native(listen) => {
                let secret = told.get("secret").map_or("", String::as_str);
                for (name, value) in &listen.headers {
                    let header =
                        name.parse::<http::HeaderName>().ok().zip(value.replace("{secret}", secret).parse().ok());
                    let (name, value) =
                        header.ok_or_else(|| Error::Conflict(format!("The header {name} cannot be sent.")))?;
                    headers.insert(name, value);
                }
                socket = told.get("socket").filter(|_| listen.on == ListenOn::Socket).cloned();
            }
        }
        let listener =
            socket.map_or_else(|| number(&told, "port").map(Errand::Port), |path| Ok(Errand::Socket(path)))?;
        let dialler = Dialler(Arc::new(Destination { service: service.clone(), job: job.clone(), relay, listener }));
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(KEPT_UNUSED).pool_max_idle_per_host(MAX_KEPT);
        let (client, used_at_ms) = (client.build(dialler.clone()), Timestamp::now().as_millisecond().into());
        Ok(Self { launch: launch.clone(), told, headers, pid, dialler, client, used_at_ms })
    }

    pub fn account(&self) -> &str {
        &self.dialler.0.job.account
    }

    /// Whether an Open OnDemand app has named this host and port as its own.
    pub fn answers_at(&self, host: &str, port: u16) -> bool {
        matches!(self.launch.way, Way::OnDemand { .. })
            && self.told.get("host").is_some_and(|own| own.eq_ignore_ascii_case(host))
            && self.told.iter().any(|(name, value)| name != "display" && value.parse() == Ok(port))
    }

    pub async fn connect(&self) -> Result<Stream> {
        Ok(self.dialler.0.ask(self.dialler.0.listener.clone()).await?.1)
    }

    /// To the app's listener, or to another port at which it [answers](Self::answers_at).
    pub async fn send(
        &self,
        port: Option<u16>,
        path_and_query: &str,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Incoming>> {
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let uri = Uri::try_from(format!("http://localhost{port}{path_and_query}"));
        *request.uri_mut() = uri.map_err(|error| Invalid::new("", format!("This address cannot be used: {error}.")))?;
        *request.version_mut() = http::Version::HTTP_11;
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        self.client.request(request).await.map_err(|error| match error.source().and_then(|it| it.downcast_ref()) {
            Some(Error::Conflict(why)) => Error::Conflict(why.clone()),
            Some(other) => Error::Unavailable(other.to_string()),
            None => Error::Conflict(format!("The app gave no answer: {}.", anyhow::Error::from(error).root_cause())),
        })
    }

    /// An Open OnDemand app is ready by its own word.
    pub(super) async fn probe(&self, base: &str) -> Result<()> {
        let answered = async {
            match &self.launch.way {
                Way::OnDemand { .. } => Ok(()),
                way if way.is_desktop() => {
                    let greeting = self.connect().await?.read_u8().await;
                    greeting.map(drop).map_err(|error| Error::Conflict(format!("The desktop gave no answer: {error}.")))
                }
                Way::Native(listen) => {
                    let path = if listen.keeps_prefix { base } else { "/" };
                    self.send(None, path, http::Request::default()).await.map(drop)
                }
            }
        };
        let silent = |_| Error::Conflict("The app listens, but gives no answer.".into());
        tokio::time::timeout(PROBE_PATIENCE, answered).await.map_err(silent)?
    }

    pub(super) async fn cpu_ms(&self) -> Result<u64> {
        Ok(self.dialler.0.ask(Errand::CpuTime(self.pid)).await?.0)
    }

    pub fn note_use(&self) {
        self.used_at_ms.store(Timestamp::now().as_millisecond(), Relaxed);
    }

    pub(super) fn used_at(&self) -> Timestamp {
        Timestamp::from_millisecond(self.used_at_ms.load(Relaxed)).expect("it was a time")
    }
}

impl Destination {
    async fn ask(&self, errand: Errand) -> Result<(u64, Stream)> {
        let (gateway, _) = self.service.gateway_to(&self.job).await?;
        let request = Request::Connect(Connect { errand, relay: self.relay.clone() });
        self.service.ask_as(&self.job.account, &gateway, &request).await
    }
}

impl tower::Service<Uri> for Dialler {
    type Response = TokioIo<Stream>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let to = self.0.clone();
        let errand = uri.port_u16().map_or_else(|| to.listener.clone(), Errand::Port);
        Box::pin(async move { Ok(TokioIo::new(to.ask(errand).await?.1)) })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Service {
    /// The node whose agent leads to a job, and the job's node if that is another.
    async fn gateway_to(&self, job: &Job) -> Result<(Node, Option<String>)> {
        if let Some(entrance) = self.cluster(&job.cluster)?.backend.entrance(job, None).await? {
            return Ok((entrance.login_node, Some(entrance.node)));
        }
        let not_running = || Error::Unavailable(format!("Job {} is not running.", job.id));
        let attempt = self.store.latest_attempt(job.key, 1, 1).await?.ok_or_else(not_running)?;
        Ok((self.store.node(&job.cluster, &attempt.node).await?.ok_or_else(not_running)?, None))
    }

    pub(super) async fn ask_as<T: DeserializeOwned>(
        &self,
        account: &str,
        node: &Node,
        request: &Request,
    ) -> Result<(T, Stream)> {
        let (answer, stream) = self.ask_worker(node, account, request).await?;
        Ok((answer.map_err(|fault| Error::Conflict(shorten(&fault.message, 1000)))?, stream))
    }
}

/// Lines of `name: value`. The shell that writes them quotes nothing, so they need not be YAML.
fn pairs_in(text: &str) -> BTreeMap<String, String> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect()
}

fn number<T: std::str::FromStr>(told: &BTreeMap<String, String>, name: &str) -> Result<T> {
    let found = told.get(name).and_then(|value| value.parse().ok());
    found.ok_or_else(|| Error::Conflict(format!("The app has not said which {name} it has.")))
}
