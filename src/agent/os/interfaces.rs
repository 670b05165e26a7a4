//! This machine's network interfaces.

use std::ffi::CStr;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

/// Each address of each interface that is up, with the interface's name.
pub fn addresses() -> Vec<(String, IpAddr)> {
    let (mut list, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is the C library's, is read only until it is freed, and each address is of its stated family.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return found;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let address: IpAddr = match entry.ifa_addr.as_ref().map(|it| i32::from(it.sa_family)) {
                _ if entry.ifa_flags & libc::IFF_UP as u32 == 0 => continue,
                Some(libc::AF_INET) => {
                    Ipv4Addr::from((*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes()).into()
                }
                Some(libc::AF_INET6) => {
                    Ipv6Addr::from((*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr).into()
                }
                _ => continue,
            };
            found.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(), address));
        }
        libc::freeifaddrs(list);
    }
    found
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
