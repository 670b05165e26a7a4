//! Simulated agents. Each joins with a key of its own, keeps a connection and sends heartbeats, as `docs/link.md` says.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::client::TlsStream;

const HEARTBEAT: Duration = Duration::from_secs(5);
const JOINING_AT_ONCE: usize = 32;

pub struct Fleet {
    head: SocketAddr,
    secret: String,
    roots: Arc<RootCertStore>,
    joining: Semaphore,
    deeds: mpsc::UnboundedSender<(Deed, Instant)>,
}

/// An agent runs nothing, and closes an allocation as soon as it is told to.
pub enum Deed {
    Opened { job: i64 },
    Closed,
}

fn frame(message: &Value) -> Vec<u8> {
    let body = message.to_string();
    [&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat()
}

fn next_frame(unread: &mut Vec<u8>) -> Option<Value> {
    let end = 4 + u32::from_be_bytes(*unread.first_chunk()?) as usize;
    let message = serde_json::from_slice(unread.get(4..end)?).unwrap();
    unread.drain(..end);
    Some(message)
}

/// A node with 64 cores, two disks and, for every tenth, four GPUs.
fn facts(number: u32) -> Value {
    let gpu = |index| json!({"id": format!("GPU-{number}-{index}"), "model": "Simulated", "memory_mb": 81920});
    let gpus: Vec<_> = (0..gpus(number)).map(gpu).collect();
    json!({"cores": 64, "memory_mb": 262144, "os": "Simulated", "agent_version": "0", "gpu_devices": gpus})
}

fn gpus(number: u32) -> u32 {
    if number.is_multiple_of(10) { 4 } else { 0 }
}

fn heartbeat(number: u32, beat: u32) -> Value {
    let busy = (number * 37 + beat * 3) % 101;
    let disk = |mount| json!({"mount": mount, "size_mb": 900_000, "used_mb": 4000 * busy});
    let gpu =
        |device| json!({"device": device, "busy_percent": busy, "memory_used_mb": 800 * busy, "memory_mb": 81920});
    let reading = json!({
        "load": f64::from(busy) * 0.64, "cpu_percent": busy, "memory_used_mb": 2000 * (busy + 1), "memory_installed_mb": 262144,
        "disk_read_bytes_per_second": busy << 16, "disk_write_bytes_per_second": busy << 15,
        "network_in_bytes_per_second": busy << 20, "network_out_bytes_per_second": busy << 19,
        "disks": [disk("/"), disk("/scratch")], "gpu_readings": (0..gpus(number)).map(gpu).collect::<Vec<_>>(),
    });
    json!({"heartbeat": {"reading": reading, "usage": []}})
}

impl Fleet {
    /// `authority` is the head's, in PEM.
    pub fn new(
        head: SocketAddr,
        token: &str,
        authority: &str,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<(Deed, Instant)>) {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
        let secret = token.rsplit('.').next().unwrap().into();
        let (deeds, heard) = mpsc::unbounded_channel();
        (Arc::new(Self { head, secret, roots: roots.into(), joining: Semaphore::new(JOINING_AT_ONCE), deeds }), heard)
    }

    async fn dial(&self, lane: &str, mut tls: ClientConfig) -> Result<TlsStream<TcpStream>> {
        tls.alpn_protocols = vec![lane.into()];
        let tcp = TcpStream::connect(self.head).await?;
        tcp.set_nodelay(true)?;
        Ok(tokio_rustls::TlsConnector::from(Arc::new(tls)).connect("head.nodehouse.invalid".try_into()?, tcp).await?)
    }

    /// Ends only when the head hangs up.
    pub async fn be_agent(&self, number: u32) -> Result<()> {
        let turn = self.joining.acquire().await?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let (tls, key) = (tls.with_root_certificates(self.roots.clone()), KeyPair::generate()?);

        let mut joining = self.dial("nodehouse-join", tls.clone().with_no_client_auth()).await?;
        let (name, public_key) = (format!("node{number:05}"), BASE64_STANDARD.encode(key.subject_public_key_info()));
        let request = json!({"secret": self.secret, "name": name, "public_key": public_key, "facts": facts(number)});
        joining.write_all(&frame(&request)).await?;
        let mut answer = Vec::new();
        joining.read_to_end(&mut answer).await?;
        drop(joining);
        let answer: Value = serde_json::from_slice(answer.get(4..).unwrap_or_default())?;
        let certificate = answer["joined"]["certificate"].as_str().with_context(|| answer.to_string())?;

        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let tls = tls.with_client_auth_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        let mut connection = h2::server::handshake(self.dial("nodehouse-control", tls).await?).await?;
        let (request, mut respond) = connection.accept().await.context("the head opened no stream")??;
        let (mut commands, mut reports) = (request.into_body(), respond.send_response(http::Response::new(()), false)?);
        let hello =
            json!({"hello": {"version": 1, "boot_id": name, "instance": name, "facts": facts(number), "holds": []}});
        reports.send_data(frame(&hello).into(), false)?;
        drop(turn);

        let (mut beats, mut beat, mut unread) = (tokio::time::interval(HEARTBEAT), 0, Vec::new());
        loop {
            tokio::select! {
                stream = connection.accept() => drop(stream.context("the head hung up")??),
                said = commands.data() => {
                    let said = said.context("the head hung up")??;
                    commands.flow_control().release_capacity(said.len())?;
                    unread.extend(said);
                    while let Some(command) = next_frame(&mut unread) {
                        if let Some(job) = command["open"]["job_id"].as_i64() {
                            _ = self.deeds.send((Deed::Opened { job }, Instant::now()));
                        } else if let Some(allocation) = command["close"]["allocation"].as_i64() {
                            let usage = json!({"cpu_ms": 0, "peak_memory_mb": 0});
                            let closed = json!({"closed": {"allocation": allocation, "ending": "asked", "usage": usage}});
                            reports.send_data(frame(&closed).into(), false)?;
                            _ = self.deeds.send((Deed::Closed, Instant::now()));
                        }
                    }
                }
                _ = beats.tick() => {
                    beat += 1;
                    reports.send_data(frame(&heartbeat(number, beat)).into(), false)?;
                }
            }
        }
    }
}
