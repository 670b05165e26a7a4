//! The doors: pages, the API and HPC Pack's API. They are thin, and leave every decision to the service.

mod api;
mod caller;
pub mod cookie;
mod csv;
mod guards;
mod hpc;
mod local;
mod pacing;
mod pages;
pub mod problem;
mod prometheus;
mod proxy;
pub mod request;
pub mod server;
pub mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::routing::get;
use hyper::body::Incoming;
use ipnet::IpNet;
use tower::ServiceExt;

use self::server::Listener;
use crate::config::head::WebConfig;
use crate::service::{self, Service};

/// What every handler is given.
#[derive(Clone)]
pub struct Portal {
    pub service: Arc<Service>,
    pacing: Arc<pacing::Pacing>,
    trusted_proxies: Arc<[IpNet]>,
    /// Without a slash at its end.
    public_url: Option<Arc<str>>,
    /// Of the listener.
    address: SocketAddr,
    serves_tls: bool,
}

/// Begins to answer browsers and programs on the listener, and command lines that come through agents.
pub fn start(service: Arc<Service>, config: &WebConfig, listener: Listener) -> anyhow::Result<()> {
    let portal = Portal {
        service: service.clone(),
        pacing: Arc::default(),
        trusted_proxies: config.trusted_proxies.as_slice().into(),
        public_url: config.public_url.as_ref().map(|url| url.trim_end_matches('/').into()),
        address: listener.socket.local_addr()?,
        serves_tls: listener.tls.is_some(),
    };
    let api = api::router().merge(hpc::router());
    let everything = pages::router(&portal).merge(api.clone()).route("/healthz", get(health));
    let everything = everything.route("/metrics", get(prometheus::metrics));
    let guarded = |routes: Router<Portal>| guards::around(routes.with_state(portal.clone()), config);
    let everything = guarded(everything)?;
    tokio::spawn(local::serve(service, guarded(api)?));
    tokio::spawn(listener.serve(tower::service_fn(move |request: Request<Incoming>| {
        let (portal, everything, (mut parts, body)) = (portal.clone(), everything.clone(), request.into_parts());
        async move {
            match proxy::Arrival::of(&mut parts, &portal).await {
                Some(arrival) => Ok(arrival.answer(Request::from_parts(parts, Body::new(body))).await),
                None => everything.oneshot(Request::from_parts(parts, body)).await,
            }
        }
    })));
    Ok(())
}

async fn health(State(portal): State<Portal>) -> service::Result<&'static str> {
    portal.service.check_ready().await.map(|()| "ok\n")
}
