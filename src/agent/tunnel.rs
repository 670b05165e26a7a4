//! The far end of a way into a job, and the relay that carries it where the job's node has no agent.
//! Both run as the job's owner, and join a stream only to a listener of that same account.

use std::fs::File;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::os::{cause, socket, tree};
use super::worker::refuse;
use crate::link::tunnel::{Connect, Errand, RELAY_FILE, Relay, RelayPort};
use crate::link::worker::{Fault, FaultKind};
use crate::link::{frame, secret, step};
use crate::model::os_text;

/// For a connection, and for both proofs.
const PATIENCE: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 256 << 10;
/// Further ones wait in the kernel's queue.
const MAX_RELAYED: usize = 480;

#[derive(Serialize, Deserialize)]
struct RelayProof {
    proof: String,
    challenge: String,
}

#[derive(Serialize, Deserialize)]
struct WorkerProof {
    proof: String,
    errand: Errand,
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Answers a request, and then passes bytes until both sides have ended, or the near one did a while ago.
pub async fn serve(
    Connect { errand, relay }: Connect,
    mut near: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let reached = match (&relay, errand) {
        (Some(relay), errand) => patiently(call_relay(relay, errand)).await.map_err(|error| {
            format!("The relay on {}, port {}, does not answer: {}.", relay.host, relay.at.port, cause(&error))
        }),
        (None, Errand::CpuTime(pid)) => {
            let used = tokio::task::spawn_blocking(move || tree::cpu_ms_of_family(pid)).await?;
            return frame::write(&mut near, &Ok::<_, Fault>(used)).await;
        }
        (None, Errand::Socket(path)) => patiently(own_socket(&path))
            .await
            .map_err(|error| format!("Nothing of yours listens on its socket: {}.", cause(&error))),
        (None, Errand::Port(port)) => patiently(own_port(port))
            .await
            .map_err(|error| format!("Nothing of yours listens on port {port}: {}.", cause(&error))),
    };
    let far = match reached {
        Ok(far) => far,
        Err(message) => return refuse(&mut near, Fault { kind: FaultKind::Unavailable, message }).await,
    };
    // A relay gives the answer itself.
    if relay.is_none() {
        frame::write(&mut near, &Ok::<u64, Fault>(0)).await?;
    }
    let ((from_near, to_near), (from_far, to_far)) = (tokio::io::split(near), tokio::io::split(far));
    let (mut inward, mut outward) = (pin!(pour(from_near, to_far)), pin!(pour(from_far, to_near)));
    tokio::select! {
        // The visitor has gone, and an app that never closes must not keep their place.
        poured = &mut inward => {
            poured?;
            patiently(outward).await
        }
        poured = &mut outward => {
            poured?;
            inward.await
        }
    }
}

async fn pour(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await?;
    to.shutdown().await
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, step).await?
}

fn of_another_account() -> io::Error {
    io::Error::other("another account listens there")
}

async fn own_socket(path: &str) -> io::Result<Box<dyn Duplex>> {
    let stream = socket::connect(Path::new(&os_text::decode(path))).await?;
    let is_own = stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw();
    if is_own { Ok(Box::new(stream)) } else { Err(of_another_account()) }
}

async fn own_port(port: u16) -> io::Result<Box<dyn Duplex>> {
    let listeners = socket::listeners_on(port);
    if listeners.iter().any(|(_, uid)| *uid != rustix::process::geteuid().as_raw()) {
        return Err(of_another_account());
    }
    let (address, _) = *listeners.first().ok_or(io::ErrorKind::ConnectionRefused)?;
    let stream = TcpStream::connect((address, port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// The relay proves itself first: once its job has ended, anyone may listen on its port.
async fn call_relay(Relay { host, at }: &Relay, errand: Errand) -> io::Result<Box<dyn Duplex>> {
    let (mut relay, ours) = (TcpStream::connect((host.as_str(), at.port)).await?, secret::generate());
    step::tune(&relay)?;
    frame::write(&mut relay, &ours).await?;
    let RelayProof { proof, challenge } = frame::read(&mut relay, frame::SMALL_BYTES).await?;
    if !secret::is_signed(&at.key, &format!("relay {ours}"), &proof) {
        return Err(io::Error::other("something else listens there"));
    }
    let proof = secret::sign(&at.key, &format!("worker {challenge}"));
    frame::write(&mut relay, &WorkerProof { proof, errand }).await?;
    Ok(Box::new(relay))
}

async fn admit(worker: &mut TcpStream, key: &str) -> io::Result<Errand> {
    step::tune(worker)?;
    let (theirs, challenge): (String, _) = (frame::read(worker, frame::SMALL_BYTES).await?, secret::generate());
    let proof = secret::sign(key, &format!("relay {theirs}"));
    frame::write(worker, &RelayProof { proof, challenge: challenge.clone() }).await?;
    let WorkerProof { proof, errand } = frame::read(worker, frame::SMALL_BYTES).await?;
    let is_known = secret::is_signed(key, &format!("worker {challenge}"), &proof);
    if is_known { Ok(errand) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Listens on a free port until it is killed, and writes the port and a new key to a file in `folder`.
pub fn run_relay(folder: &Path) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await.context("the relay cannot listen")?;
        let at = RelayPort { port: listener.local_addr()?.port(), key: secret::generate() };
        publish(folder, &at).with_context(|| format!("the relay cannot write in {}", folder.display()))?;
        relay_all(listener, at.key).await;
        Ok(())
    })
}

fn publish(folder: &Path, at: &RelayPort) -> io::Result<()> {
    let draft = folder.join("relay.new");
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?
        .write_all(&serde_json::to_vec(at)?)?;
    std::fs::rename(draft, folder.join(RELAY_FILE))
}

async fn relay_all(listener: TcpListener, key: String) {
    let places = Arc::new(Semaphore::new(MAX_RELAYED));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((mut worker, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(250)).await;
            continue;
        };
        let key = key.clone();
        tokio::spawn(async move {
            let (errand, _place) = (patiently(admit(&mut worker, &key)).await?, place);
            serve(Connect { errand, relay: None }, worker).await
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn ask(port: u16, key: &str, errand: Errand) -> (Result<u64, Fault>, tokio::io::DuplexStream) {
        let relay = Some(Relay { host: "127.0.0.1".into(), at: RelayPort { port, key: key.into() } });
        let (mut head, worker) = tokio::io::duplex(1024);
        tokio::spawn(serve(Connect { errand, relay }, worker));
        (frame::read(&mut head, frame::SMALL_BYTES).await.unwrap(), head)
    }

    #[tokio::test]
    async fn a_relay_and_a_worker_deal_with_each_other_only_if_both_have_the_key() {
        let (relay, app) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (port, errand) = (relay.local_addr().unwrap().port(), Errand::Port(app.local_addr().unwrap().port()));
        tokio::spawn(relay_all(relay, "right".into()));

        assert!(ask(port, "wrong", errand.clone()).await.0.unwrap_err().message.contains("something else listens"));
        let mut keyless = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        frame::write(&mut keyless, &"challenge").await.unwrap();
        let RelayProof { proof, .. } = frame::read(&mut keyless, frame::SMALL_BYTES).await.unwrap();
        frame::write(&mut keyless, &WorkerProof { proof, errand: errand.clone() }).await.unwrap();
        assert_eq!(keyless.read(&mut [0]).await.unwrap(), 0);

        let (answer, mut head) = ask(port, "right", errand).await;
        answer.unwrap();
        head.write_u8(7).await.unwrap();
        assert_eq!(app.accept().await.unwrap().0.read_u8().await.unwrap(), 7);
    }
}
