//! This machine's network interfaces.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

/// Each address of each interface that is up, with the interface's name.
pub fn addresses() -> Vec<(String, IpAddr)> {
    let named = |entry: InterfaceAddress| {
        let address = entry.address.filter(|_| entry.flags.contains(InterfaceFlags::IFF_UP))?;
        let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
        Some((entry.interface_name, v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))?))
    };
    getifaddrs().into_iter().flatten().filter_map(named).collect()
}

/// The InfiniBand or RoCE port behind an interface, as `mlx5_0:1`. `class` is /sys/class/net.
pub fn rdma_port(class: &Path, interface: &str) -> Option<String> {
    let folder = class.join(interface);
    let adapter = fs::read_dir(folder.join("device/infiniband")).ok()?.next()?.ok()?.file_name();
    let port: u32 = fs::read_to_string(folder.join("dev_port")).ok()?.trim().parse().ok()?;
    Some(format!("{}:{}", adapter.display(), port + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plain files stand in for an adapter.
    #[test]
    fn an_interface_leads_to_its_adapters_port() {
        let class = tempfile::tempdir().unwrap();
        fs::create_dir_all(class.path().join("ib1/device/infiniband/mlx4_0")).unwrap();
        fs::write(class.path().join("ib1/dev_port"), "1\n").unwrap();
        assert_eq!(["ib1", "eth0"].map(|it| rdma_port(class.path(), it)), [Some("mlx4_0:2".into()), None]);
    }
}
