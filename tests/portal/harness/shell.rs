//! A viewer of a shell, which shows its output on a screen as a browser would.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::{Client, Method, PATIENCE, eventually};

pub const SHELLS: &str = "/api/v1/shells";

pub struct Viewer {
    pub id: String,
    pub socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// Bytes of output so far.
    pub received: usize,
    screen: avt::Terminal,
    answers: u32,
}

impl Client {
    /// Opens a shell, attaches, and waits until it takes commands.
    pub async fn shell(&self, new: Value) -> Viewer {
        let mut viewer = self.attach(self.post(SHELLS, new).await.ok()["id"].as_str().unwrap()).await;
        viewer.ask("echo ready").await;
        viewer
    }

    /// Waits for the shell's node, which may be connecting.
    pub async fn attach(&self, id: &str) -> Viewer {
        let attempt = async || match self.try_attach(id, "").await {
            Err(503) => Err("its node is away".into()),
            other => Ok(other.expect("the socket was refused")),
        };
        eventually("the shell can be reached", attempt).await
    }

    /// A refusal is its HTTP status.
    pub async fn try_attach(&self, id: &str, query: &str) -> Result<Viewer, u16> {
        let plain = self.request(Method::GET, &format!("{SHELLS}/{id}/socket?{query}")).build().unwrap();
        let mut request = plain.url().as_str().replacen("http", "ws", 1).into_client_request().unwrap();
        request.headers_mut().extend(plain.headers().clone());
        let socket = match tokio_tungstenite::connect_async_with_config(request, None, true).await {
            Err(Error::Http(refusal)) => return Err(refusal.status().as_u16()),
            other => other.unwrap().0,
        };
        let screen = avt::Terminal::with_scrollback(80, 24, Some(2000)).unwrap();
        Ok(Viewer { id: id.into(), socket, received: 0, screen, answers: 0 })
    }
}

impl Viewer {
    pub fn path(&self) -> String {
        format!("{SHELLS}/{}", self.id)
    }

    pub async fn type_in(&mut self, keys: &str) {
        self.socket.send(Message::binary(keys.to_owned())).await.unwrap();
    }

    pub async fn control(&mut self, message: Value) {
        self.socket.send(Message::text(message.to_string())).await.unwrap();
    }

    /// The scrollback and the screen.
    pub fn text(&self) -> String {
        self.screen.screen().text().join("\n")
    }

    /// Takes one frame, and gives it if it is control.
    pub async fn next(&mut self) -> Option<Value> {
        let frame = tokio::time::timeout(PATIENCE, self.socket.next()).await;
        match frame.unwrap_or_else(|_| panic!("the shell is silent:\n{}", self.text())) {
            Some(Ok(Message::Binary(bytes))) => {
                self.received += bytes.len();
                self.screen.feed(&*String::from_utf8_lossy(&bytes));
                None
            }
            Some(Ok(Message::Text(json))) => Some(serde_json::from_str(&json).unwrap()),
            Some(Ok(Message::Close(Some(frame)))) => Some(json!({"type": "close frame", "message": *frame.reason})),
            other => panic!("the socket ended with {other:?}:\n{}", self.text()),
        }
    }

    pub async fn see(&mut self, text: &str) {
        let began = std::time::Instant::now();
        while !self.text().contains(text) {
            let control = self.next().await.filter(|control| control["type"] != "alive");
            assert!(control.is_none() && began.elapsed() < PATIENCE, "no {text:?} but {control:?}:\n{}", self.text());
        }
    }

    /// Runs a command line, and gives what it prints, on one line.
    pub async fn ask(&mut self, command: &str) -> String {
        self.answers += 1;
        // The marks are put together by printf, so that the echo of the line does not hold them.
        let mark = format!("{}.{}", self.socket_number(), self.answers);
        self.type_in(&format!("printf '<%s<%s>%s>\\n' {mark} \"$(echo $({command}))\" {mark}\n")).await;
        let (begin, end) = (format!("<{mark}<"), format!(">{mark}>"));
        self.see(&end).await;
        self.text().split_once(&begin).unwrap().1.split_once(&end).unwrap().0.to_owned()
    }

    fn socket_number(&self) -> u16 {
        self.socket.get_ref().get_ref().local_addr().unwrap().port()
    }

    /// The process id of the shell.
    pub async fn pid(&mut self) -> u32 {
        self.ask("echo $$").await.parse().unwrap()
    }

    /// Reads on until the head says why the socket closes.
    pub async fn closing(&mut self) -> Value {
        loop {
            if let Some(control) = self.next().await.filter(|control| control["type"] != "alive") {
                return control;
            }
        }
    }
}
