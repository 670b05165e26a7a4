//! A desktop: the page that shows it, and the WebSocket that carries VNC.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use askama::Template;
use askama_web::WebTemplate;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{Arrival, own_page};
use crate::link::streams::Stream;
use crate::service::Result;
use crate::service::launches::{Route, Visitor};
use crate::web::problem::Problem;
use crate::web::request::Json;
use crate::web::server::Connection;

/// Well within the 60 s after which proxies cut an idle connection.
const ALIVE_PERIOD: Duration = Duration::from_secs(20);
const CHUNK_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The first bytes of VNC's messages for a key and for the pointer. The viewer sends the others by itself.
const BY_HAND: [u8; 3] = [4, 5, 255];

#[derive(Template, WebTemplate)]
#[template(path = "launches/desktop.html")]
struct Desktop<'a> {
    title: &'a str,
    password: &'a str,
    portal: String,
}

pub fn page(arrival: &Arrival, route: &Route) -> Response {
    let password = ["password", "secret"].iter().find_map(|name| route.told.get(*name)).map_or("", String::as_str);
    (own_page(), Desktop { title: &route.launch.title, password, portal: arrival.portal_url(None) }).into_response()
}

/// For the page's count of the time that is left.
pub async fn launch(arrival: &Arrival, visitor: &Visitor, route: &Route) -> Result<Response> {
    let launch = arrival.portal.service.find_launch(visitor.caller(), &route.launch.id, &arrival.apps).await?;
    Ok((own_page(), Json(launch)).into_response())
}

pub async fn socket(visitor: Visitor, route: Arc<Route>, request: Request) -> Result<Response> {
    let (mut parts, _) = request.into_parts();
    let upgrade = match WebSocketUpgrade::from_request_parts(&mut parts, &()).await {
        Ok(upgrade) => upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES),
        Err(refusal) => return Ok(Problem::new(refusal.status(), format!("{}.", refusal.body_text())).into_response()),
    };
    let (screen, connection) = (route.connect().await?, parts.extensions.remove::<Connection>());
    Ok(upgrade.on_upgrade(async move |viewer| {
        let (has_acted, _still_counted) = (Arc::new(AtomicBool::new(false)), connection);
        tokio::select! {
            _ = carry(viewer, screen, &route, &has_acted) => {}
            () = visitor.revoked(route.clone(), has_acted.clone()) => {}
        }
    }))
}

async fn carry(viewer: WebSocket, screen: Stream, route: &Route, has_acted: &AtomicBool) -> Option<()> {
    let ((mut to_viewer, mut from_viewer), (from_screen, mut to_screen)) = (viewer.split(), tokio::io::split(screen));
    let inward = async {
        loop {
            if let Message::Binary(bytes) = from_viewer.next().await?.ok()? {
                if bytes.first().is_some_and(|kind| BY_HAND.contains(kind)) {
                    has_acted.store(true, Relaxed);
                    route.note_use();
                }
                to_screen.write_all(&bytes).await.ok()?;
            }
        }
    };
    let outward = async {
        let mut chunks = ReaderStream::with_capacity(from_screen, CHUNK_BYTES);
        loop {
            let message = match tokio::time::timeout(ALIVE_PERIOD, chunks.next()).await {
                Ok(chunk) => Message::Binary(chunk?.ok()?),
                Err(_) => Message::Ping(Default::default()),
            };
            to_viewer.send(message).await.ok()?;
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}
