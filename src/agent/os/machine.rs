//! Facts of this machine, and its clock.

use std::fs;

use super::mounts::Mounts;
use super::{figure, read};

/// Within this process's affinity and CPU quota.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// Within this process's memory limit.
pub fn memory_mb(mounts: &Mounts) -> u64 {
    let installed = figure(&read("/proc/meminfo"), "MemTotal:").unwrap_or(0) >> 10;
    mounts.memory_limit().map_or(installed, |bytes| installed.min(bytes >> 20))
}

pub fn os_name() -> String {
    let release = read("/etc/os-release");
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.map_or("Linux", |name| name.trim_matches(['"', '\''])).to_owned()
}

/// The firmware's, which unlike /etc/machine-id is not copied with a disk. Empty without root, or if there is none.
pub fn hardware_id() -> String {
    read("/sys/class/dmi/id/product_uuid").trim().to_ascii_lowercase()
}

/// Twelve hex digits each. Those of real devices come first, since a host of containers has hundreds.
pub fn mac_addresses() -> Vec<String> {
    let mut links: Vec<_> =
        fs::read_dir("/sys/class/net").into_iter().flatten().flatten().map(|it| it.path()).collect();
    links.sort_by_cached_key(|link| !link.join("device").exists());
    let addresses = links.iter().map(|link| read(link.join("address")).trim().replace(':', ""));
    addresses.filter(|address| address.len() == 12 && address != "000000000000").take(64).collect()
}

pub fn boot_id() -> String {
    read("/proc/sys/kernel/random/boot_id").trim().to_owned()
}

/// Milliseconds since the machine started. Every process reads the same, and nobody can set it.
pub fn uptime_ms() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
