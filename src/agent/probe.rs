//! The agent's answers to the diagnostics. None of them changes anything.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::User;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::os::{self, cause};
use crate::link::frame;
use crate::link::probe::{Port, Probe};
use crate::link::streams::Stream;

const PATIENCE: Duration = Duration::from_secs(10);
const ROUND_TRIPS: u8 = 20;

pub async fn serve(probe: Probe, mut stream: Stream) -> io::Result<()> {
    let mut listener = None;
    let answer = async { timeout(PATIENCE, answer(probe, &mut listener)).await? }.await;
    frame::write(&mut stream, &answer.map_err(|error| cause(&error))).await?;
    if let Some(listener) = listener {
        tokio::select! {
            _ = timeout(3 * PATIENCE, echo(listener)) => {}
            _ = stream.read_u8() => {}
        }
    }
    stream.end().await
}

async fn answer(probe: Probe, listener: &mut Option<TcpListener>) -> io::Result<Value> {
    let ids = |name: &String| User::from_name(name).ok().flatten().map(|it| (it.uid.as_raw(), it.gid.as_raw()));
    Ok(match probe {
        Probe::Clock => json!(jiff::Timestamp::now()),
        Probe::HostName => json!(crate::config::host_name()),
        Probe::Resolve { name } => json!(Vec::from_iter(lookup_host((name, 0)).await?.map(|it| it.ip()))),
        Probe::Accounts { names } => spawn_blocking(move || json!(Vec::from_iter(names.iter().map(ids)))).await?,
        Probe::Infiniband => spawn_blocking(|| json!(ports(Path::new("/sys/class/infiniband")))).await?,
        Probe::Listen { address } => {
            json!(listener.insert(TcpListener::bind((address, 0)).await?).local_addr()?.port())
        }
        Probe::Reach { address } => json!(quickest_round_trip(address).await?.as_micros() as u64),
    })
}

async fn echo(listener: TcpListener) -> io::Result<()> {
    let (mut peer, _) = listener.accept().await?;
    peer.set_nodelay(true)?;
    for _ in 0..ROUND_TRIPS {
        let byte = peer.read_u8().await?;
        peer.write_u8(byte).await?;
    }
    Ok(())
}

async fn quickest_round_trip(address: SocketAddr) -> io::Result<Duration> {
    let (mut peer, mut quickest) = (TcpStream::connect(address).await?, Duration::MAX);
    peer.set_nodelay(true)?;
    for byte in 0..ROUND_TRIPS {
        let began = Instant::now();
        peer.write_u8(byte).await?;
        if peer.read_u8().await? != byte {
            return Err(io::Error::other("something else answers there"));
        }
        quickest = quickest.min(began.elapsed());
    }
    Ok(quickest)
}

fn ports(devices: &Path) -> Vec<Port> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let mut ports = Vec::new();
    for device in entries(devices) {
        for port in entries(&device.path().join("ports")) {
            // A state is written `4: ACTIVE`.
            let read = |name| {
                let text = os::read(port.path().join(name));
                text.rsplit(": ").next().unwrap_or_default().trim().to_owned()
            };
            if read("link_layer") == "InfiniBand" {
                let name = format!("{}:{}", device.file_name().display(), port.file_name().display());
                ports.push(Port { name, state: read("state"), physical_state: read("phys_state"), rate: read("rate") });
            }
        }
    }
    ports.sort_by(|one, other| one.name.cmp(&other.name));
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infiniband_ports_are_read_from_sysfs_and_ethernet_ones_are_left_out() {
        let devices = tempfile::tempdir().unwrap();
        assert_eq!(ports(&devices.path().join("none")), []);
        for (device, layer) in [("mlx5_0", "InfiniBand"), ("mlx5_1", "Ethernet")] {
            let port = devices.path().join(device).join("ports/1");
            std::fs::create_dir_all(&port).unwrap();
            let rate = "100 Gb/sec (4X EDR)";
            for (name, text) in
                [("link_layer", layer), ("state", "2: INIT"), ("phys_state", "5: LinkUp"), ("rate", rate)]
            {
                std::fs::write(port.join(name), format!("{text}\n")).unwrap();
            }
        }
        let [name, state, physical_state, rate] =
            ["mlx5_0:1", "INIT", "LinkUp", "100 Gb/sec (4X EDR)"].map(String::from);
        assert_eq!(ports(devices.path()), [Port { name, state, physical_state, rate }]);
    }
}
