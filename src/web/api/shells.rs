//! Shells, and the WebSocket that joins a viewer to one. `docs/shell.md` specifies its messages.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::timeout;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::link::shell::{self, FromTerminal, PACKET_BYTES, Packet, ToTerminal};
use crate::link::streams::Stream;
use crate::model::shell::{Shell, Size};
use crate::model::{Page, shorten};
use crate::service::shells::{Attachment, NewShell, Parting};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::pacing::Pacing;
use crate::web::problem::Problem;
use crate::web::request::{Json, Path, Query};

/// Well within the 60 s after which proxies cut an idle connection.
const ALIVE_PERIOD: Duration = Duration::from_secs(20);
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// For a viewer that has stopped reading. Its terminal has given up on it by then.
const SEND_PATIENCE: Duration = Duration::from_secs(60);
/// For a viewer to take the last message and hang up.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_shells, open_shell))
        .routes(routes!(get_shell, close_shell))
        .routes(routes!(attach_shell))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ShellPath {
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Viewer {
    /// With `rows`, the viewer's size. Without them the terminal keeps the size that it has.
    columns: Option<u16>,
    rows: Option<u16>,
    /// The viewer will say how much output it has shown, and output waits for that.
    #[serde(default)]
    acknowledge: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum FromViewer {
    Resize { columns: u16, rows: u16 },
    Acknowledge { bytes: u64 },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ToViewer {
    /// Script in a browser cannot see a ping.
    Alive,
    Closing(Parting),
}

/// List your shells, oldest first
#[utoipa::path(get, path = "/shells", tag = "shells", responses((status = OK, body = Page<Shell>)))]
async fn list_shells(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Shell>> {
    portal.service.shells(&caller).await.map(whole)
}

/// Start your login shell on a node
#[utoipa::path(post, path = "/shells", tag = "shells", request_body = Option<NewShell>,
    responses((status = CREATED, body = Shell)))]
async fn open_shell(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewShell>,
) -> Result<(StatusCode, Json<Shell>)> {
    Ok((StatusCode::CREATED, Json(portal.service.open_shell(&caller, new).await?)))
}

/// Get one of your shells
#[utoipa::path(get, path = "/shells/{id}", tag = "shells", params(ShellPath), responses((status = OK, body = Shell)))]
async fn get_shell(State(portal): State<Portal>, caller: Caller, Path(at): Path<ShellPath>) -> Reply<Shell> {
    portal.service.shell(&caller, &at.id).await.map(Json)
}

/// Hang a shell up
#[utoipa::path(delete, path = "/shells/{id}", tag = "shells", params(ShellPath), responses((status = NO_CONTENT)))]
async fn close_shell(State(portal): State<Portal>, caller: Caller, Path(at): Path<ShellPath>) -> Result<StatusCode> {
    portal.service.close_shell(&caller, &at.id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Attach to a shell by WebSocket
///
/// Binary frames are the terminal's bytes, beginning with its scrollback and screen. Text frames are control, in JSON.
#[utoipa::path(get, path = "/shells/{id}/socket", tag = "shells", params(ShellPath, Viewer),
    responses((status = SWITCHING_PROTOCOLS)))]
async fn attach_shell(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ShellPath>,
    Query(viewer): Query<Viewer>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let Ok(upgrade) = upgrade else {
        portal.service.shell(&caller, &at.id).await?;
        let detail = "This is a WebSocket. A proxy in front of the portal must pass the Upgrade header on.";
        return Ok(Problem::new(StatusCode::BAD_REQUEST, detail).into_response());
    };
    let size = viewer.columns.or(viewer.rows).map(|_| Size::new(viewer.columns, viewer.rows));
    let (attachment, terminal) = portal.service.attach_shell(caller, &at.id, size).await?;
    // The default buffer, of 128 KiB, would be cleared for every keystroke.
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES).read_buffer_size(4096);
    Ok(upgrade.on_upgrade(move |socket| async move {
        join(socket, terminal, attachment, viewer.acknowledge, &portal.pacing).await
    }))
}

/// Input and output never wait for each other, so Ctrl-C gets through a flood.
async fn join(socket: WebSocket, terminal: Stream, mut attachment: Attachment, acknowledges: bool, pacing: &Pacing) {
    let (mut to_viewer, mut from_viewer) = socket.split();
    let (mut from_terminal, mut to_terminal) = tokio::io::split(terminal);
    let (has_typed, (sent, shown)) = (AtomicBool::new(false), mpsc::unbounded_channel());
    let output = pass_output(&mut from_terminal, &mut to_viewer, (!acknowledges).then_some(sent), pacing);
    let ended = tokio::select! {
        parting = attachment.revoked(&has_typed) => Ok(parting),
        last_words = output => match last_words {
            Ok(last_words) => Ok(attachment.explain(last_words).await),
            Err(_) => Err(None),
        },
        complaint = pass_input(&mut from_viewer, &mut to_terminal, shown, &has_typed) => Err(complaint),
    };
    // Merely dropping the stream could lose what was typed last.
    let part_from_terminal = async {
        to_terminal.shutdown().await?;
        tokio::io::copy(&mut from_terminal, &mut tokio::io::sink()).await
    };
    let part_from_viewer = async {
        let (code, reason) = match ended {
            Ok(parting) => {
                to_viewer.send(text(&ToViewer::Closing(parting))).await?;
                (close_code::NORMAL, String::new())
            }
            Err(Some(complaint)) => (close_code::POLICY, complaint),
            Err(None) => return to_viewer.close().await,
        };
        let reason = reason[..reason.floor_char_boundary(120)].into();
        to_viewer.send(Message::Close(Some(CloseFrame { code, reason }))).await?;
        while from_viewer.next().await.transpose()?.is_some() {}
        Ok(())
    };
    _ = timeout(PARTING_PATIENCE, futures_util::future::join(part_from_terminal, part_from_viewer)).await;
}

fn text(message: &ToViewer) -> Message {
    Message::text(serde_json::to_string(message).expect("messages are plain data"))
}

/// Until the terminal's stream ends. What a viewer that does not acknowledge was sent is told to `sent`.
async fn pass_output(
    terminal: &mut ReadHalf<Stream>,
    viewer: &mut SplitSink<WebSocket, Message>,
    sent: Option<mpsc::UnboundedSender<u64>>,
    pacing: &Pacing,
) -> Result<Option<FromTerminal>, axum::Error> {
    let (mut buffer, mut untold) = (BytesMut::new(), 0);
    let mut alive = tokio::time::interval_at(tokio::time::Instant::now() + ALIVE_PERIOD, ALIVE_PERIOD);
    loop {
        match shell::take(&mut buffer) {
            Ok(Some(Packet::Bytes(bytes))) => {
                untold += bytes.len();
                timeout(SEND_PATIENCE, viewer.send(Message::Binary(bytes))).await.map_err(axum::Error::new)??;
                if untold >= PACKET_BYTES {
                    pacing.give_way().await;
                    if let Some(sent) = &sent {
                        _ = sent.send(untold as u64);
                    }
                    untold = 0;
                }
            }
            Ok(Some(Packet::Control(last_words))) => return Ok(Some(last_words)),
            Err(_) => return Ok(None),
            Ok(None) => {
                buffer.reserve(PACKET_BYTES / 2);
                tokio::select! {
                    read = terminal.read_buf(&mut buffer) => if read.unwrap_or(0) == 0 {
                        return Ok(None);
                    },
                    _ = alive.tick() => viewer.send(text(&ToViewer::Alive)).await?,
                }
            }
        }
    }
}

/// Until the viewer hangs up, or sends something that earns a complaint.
async fn pass_input(
    viewer: &mut SplitStream<WebSocket>,
    terminal: &mut WriteHalf<Stream>,
    mut shown: mpsc::UnboundedReceiver<u64>,
    has_typed: &AtomicBool,
) -> Option<String> {
    let mut buffer = BytesMut::new();
    loop {
        tokio::select! {
            Some(bytes) = shown.recv() => shell::put_control(&mut buffer, &ToTerminal::Shown(bytes)),
            message = viewer.next() => match message {
                Some(Ok(Message::Binary(bytes))) => {
                    has_typed.store(true, Relaxed);
                    shell::put_bytes(&mut buffer, &bytes);
                }
                Some(Ok(Message::Text(json))) => match control(&json) {
                    Ok(control) => shell::put_control(&mut buffer, &control),
                    Err(error) => break Some(format!("Text frames are control, and input is binary: {error}")),
                },
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                Some(Err(error)) => break Some(shorten(&error.to_string(), 100)),
                Some(Ok(Message::Close(_))) | None => break None,
            }
        }
        // If the terminal has gone, the output's side finds out why.
        _ = terminal.write_all(&buffer.split()).await;
    }
}

fn control(json: &str) -> serde_json::Result<ToTerminal> {
    Ok(match serde_json::from_str(json)? {
        FromViewer::Resize { columns, rows } => ToTerminal::Resize(Size::new(Some(columns), Some(rows))),
        FromViewer::Acknowledge { bytes } => ToTerminal::Shown(bytes),
    })
}
