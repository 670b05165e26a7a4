//! A way between two processes that a test can cut. While it is cut it passes nothing on, and closes nothing.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Default)]
pub struct Cable {
    is_cut: watch::Sender<bool>,
}

impl Cable {
    pub fn lead(&self, from: std::net::TcpListener, to: SocketAddr) {
        from.set_nonblocking(true).unwrap();
        let (from, is_cut) = (TcpListener::from_std(from).unwrap(), self.is_cut.subscribe());
        tokio::spawn(async move {
            while let Ok((near, _)) = from.accept().await {
                tokio::spawn(carry(near, to, is_cut.clone()));
            }
        });
    }

    /// Gives the URL that leads to the same database through this cable.
    pub fn to_database(&self, url: &str, from: SocketAddr) -> String {
        let port = reqwest::Url::parse(url).unwrap().port().unwrap();
        self.lead(std::net::TcpListener::bind(from).unwrap(), ([127, 0, 0, 1], port).into());
        url.replace(&format!(":{port}/"), &format!(":{}/", from.port()))
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

async fn carry(mut near: TcpStream, to: SocketAddr, mut is_cut: watch::Receiver<bool>) {
    let mut carrying = std::pin::pin!(async {
        let mut far = TcpStream::connect(to).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    });
    loop {
        let is_whole = !*is_cut.borrow_and_update();
        tokio::select! {
            biased;
            changed = is_cut.changed() => if changed.is_err() { return },
            _ = &mut carrying, if is_whole => return,
        }
    }
}
