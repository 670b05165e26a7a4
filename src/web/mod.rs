//! The doors: pages, the API and HPC Pack's API. They are thin, and leave every decision to the service.

mod api;
mod caller;
pub mod cookie;
mod csv;
mod guards;
mod hpc;
mod local;
mod pages;
pub mod problem;
mod prometheus;
pub mod request;
pub mod server;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use ipnet::IpNet;

use self::server::Listener;
use crate::config::head::WebConfig;
use crate::service::{self, Service};

/// What every handler is given.
#[derive(Clone)]
pub struct Portal {
    pub service: Arc<Service>,
    trusted_proxies: Arc<[IpNet]>,
}

/// Begins to answer browsers and programs on the listener, and command lines that come through agents.
pub fn start(service: Arc<Service>, config: &WebConfig, listener: Listener) -> anyhow::Result<()> {
    let portal = Portal { service: service.clone(), trusted_proxies: config.trusted_proxies.as_slice().into() };
    let api = api::router().merge(hpc::router());
    let everything = pages::router(&portal).merge(api.clone()).route("/healthz", get(health));
    let everything = everything.route("/metrics", get(prometheus::metrics));
    let guarded = |routes: Router<Portal>| guards::around(routes.with_state(portal.clone()), config);
    tokio::spawn(listener.serve(guarded(everything)?));
    tokio::spawn(local::serve(service, guarded(api)?));
    Ok(())
}

async fn health(State(portal): State<Portal>) -> service::Result<&'static str> {
    portal.service.check_ready().await.map(|()| "ok\n")
}
