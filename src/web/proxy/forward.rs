//! Passing a request to an app and its answer back, as streams, for as long as the visitor may stay.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_util::io::InspectReader;

use super::{Arrival, authority_of, headers};
use crate::service::launches::{Route, Visitor};
use crate::service::{Error, Result};
use crate::web::server::Connection;

const BUFFER_BYTES: usize = 64 << 10;
/// An answer of at most this length is not worth watching the sign-in for.
const SHORT_BYTES: u64 = 64 << 10;
/// The first byte of a WebSocket's pong, which a browser sends by itself.
const PONG: u8 = 0x8a;

type Revoked = BoxFuture<'static, ()>;

pub struct Target {
    /// None for the app's own listener.
    pub port: Option<u16>,
    /// The path under which the browser sees the app. It has no slash at its end.
    pub prefix: String,
    pub is_prefix_kept: bool,
}

impl Target {
    /// Open OnDemand's `/node/HOST/PORT/…` and `/rnode/HOST/PORT/…`, with the host.
    pub fn on_node(path: &str) -> Option<(&str, Self)> {
        let ["", kind @ ("node" | "rnode"), host, port] = path.split('/').take(4).collect::<Vec<_>>()[..] else {
            return None;
        };
        let prefix = format!("/{kind}/{host}/{port}");
        Some((host, Self { port: Some(port.parse().ok()?), prefix, is_prefix_kept: kind == "node" }))
    }
}

impl Arrival {
    pub(super) async fn forward(
        &self,
        visitor: Visitor,
        route: Arc<Route>,
        target: Target,
        request: Request,
    ) -> Result<Response> {
        route.note_use();
        let (mut parts, body) = request.into_parts();
        let asked = parts.uri.path_and_query().map_or("/", |it| it.as_str());
        let rest = asked.strip_prefix(&target.prefix).filter(|_| !target.is_prefix_kept).unwrap_or(asked);
        let path = format!("{}{rest}", if rest.starts_with('/') { "" } else { "/" });
        let host = authority_of(&parts).map(|it| it.to_string()).unwrap_or_default();
        let is_socket =
            parts.headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let near = parts.extensions.remove::<OnUpgrade>().filter(|_| is_socket);
        let connection = parts.extensions.remove::<Connection>();
        headers::for_app(&mut parts.headers, &host, &self.peer, &target);
        if near.is_some() {
            ask_upgrade(&mut parts.headers);
        }

        let has_acted = Arc::new(AtomicBool::new(false));
        let mut revoked: Revoked = Box::pin(visitor.revoked(route.clone(), has_acted.clone()));
        let answer = tokio::select! {
            answer = route.send(target.port, &path, Request::from_parts(parts, body)) => answer,
            () = &mut revoked => return Err(Error::NotSignedIn("Your sign-in has ended.".into())),
        };
        let (mut parts, body) = answer.map_err(|error| Error::Unavailable(error.to_string()))?.into_parts();
        parts.version = http::Version::default();
        headers::for_browser(&mut parts.headers, &self.host, &target);
        if parts.status == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || Error::Unavailable("The app changed its protocol unasked.".into());
            let (near, far) = near.zip(parts.extensions.remove::<OnUpgrade>()).ok_or_else(unasked)?;
            ask_upgrade(&mut parts.headers);
            tokio::spawn(async move {
                let _still_counted = connection;
                tokio::select! {
                    _ = join(near, far, &route, &has_acted) => {}
                    () = revoked => {}
                }
            });
            return Ok(Response::from_parts(parts, Body::empty()));
        }
        let is_short = body.size_hint().upper().is_some_and(|length| length <= SHORT_BYTES);
        let body = Body::new(body);
        Ok(Response::from_parts(parts, if is_short { body } else { watched(body, route, revoked) }))
    }
}

fn ask_upgrade(headers: &mut http::HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// It breaks off with an error, so that a part is not taken for the whole.
fn watched(body: Body, route: Arc<Route>, revoked: Revoked) -> Body {
    let chunks = body.into_data_stream().inspect(move |_| route.note_use()).map(Some).chain(stream::iter([None]));
    let revoked = stream::once(revoked).map(|()| Some(Err(axum::Error::new("the sign-in has ended"))));
    let until_end = stream::select(chunks, revoked).take_while(|next| std::future::ready(next.is_some()));
    Body::from_stream(until_end.filter_map(std::future::ready))
}

async fn join(near: OnUpgrade, far: OnUpgrade, route: &Route, has_acted: &AtomicBool) -> anyhow::Result<()> {
    let (near, far) = tokio::try_join!(near, far)?;
    let (input, output) = tokio::io::split(TokioIo::new(near));
    let input = InspectReader::new(input, |bytes: &[u8]| {
        route.note_use();
        has_acted.fetch_or(bytes.first() != Some(&PONG), Relaxed);
    });
    let (mut near, mut far) = (tokio::io::join(input, output), TokioIo::new(far));
    tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(())
}
