//! Readings of the machine: the kernel's counters as rates, and how full the disks are.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::machine::uptime_ms;
use super::{figure, read};
use crate::link::work::Usage;
use crate::model::reading::{Disk, Family, MAX_DISKS, MAX_FAMILIES, Reading};

/// Those that are on a disk of this machine, and can be written.
const LOCAL_FILE_SYSTEMS: [&str; 8] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs"];
const SECTOR_BYTES: u64 = 512;

/// Bytes in and out, by device, so that one which comes or goes makes no spike.
type Traffic = BTreeMap<String, [u64; 2]>;

struct Counters {
    at_ms: u64,
    /// Busy, and all.
    cpu_ticks: Option<[u64; 2]>,
    disks: Traffic,
    network: Traffic,
}

pub struct Meter {
    /// None for every local file system.
    watched: Option<Vec<PathBuf>>,
    before: Option<Counters>,
}

impl Meter {
    pub fn new(watched: Option<Vec<PathBuf>>) -> Self {
        Self { watched, before: None }
    }

    /// The first has no rates. It hangs if a watched file system does.
    pub fn reading(&mut self) -> Reading {
        let mounts = || local_mounts(&read("/proc/self/mountinfo"));
        let disks = self.watched.clone().unwrap_or_else(mounts);
        let mut reading =
            Reading { disks: disks.iter().filter_map(|it| disk(it)).take(MAX_DISKS).collect(), ..quick() };
        let now = Counters::read();
        if let Some(before) = &self.before {
            let elapsed_ms = now.at_ms.saturating_sub(before.at_ms);
            reading.cpu_percent = now.cpu_ticks.zip(before.cpu_ticks).and_then(|(now, before)| {
                let [busy, all] = [0, 1].map(|index| now[index].saturating_sub(before[index]));
                Some((1000 * busy).checked_div(all)? as f64 / 10.0)
            });
            [reading.disk_read_bytes_per_second, reading.disk_write_bytes_per_second] =
                rates(&before.disks, &now.disks, elapsed_ms);
            [reading.network_in_bytes_per_second, reading.network_out_bytes_per_second] =
                rates(&before.network, &now.network, elapsed_ms);
        }
        self.before = Some(now);
        reading
    }
}

/// Of work that another scheduler starts.
pub struct FamilyMeter {
    title: String,
    /// When, and each family's processor time.
    before: (u64, BTreeMap<String, u64>),
}

impl FamilyMeter {
    pub fn new(title: String) -> Self {
        Self { title, before: Default::default() }
    }

    pub fn readings(&mut self) -> Vec<Family> {
        let found = super::tree::families_titled(&self.title);
        let now = (uptime_ms(), found.iter().map(|(title, usage)| (title.clone(), usage.cpu_ms)).collect());
        let (then_ms, before) = std::mem::replace(&mut self.before, now);
        let elapsed_ms = self.before.0.saturating_sub(then_ms).max(1) as f64;
        let family = |(title, usage): (String, Usage)| {
            let cores_busy = before.get(&title).map(|cpu_ms| usage.cpu_ms.saturating_sub(*cpu_ms) as f64 / elapsed_ms);
            Family { title, cores_busy, memory_mb: usage.memory_mb }
        };
        found.into_iter().take(MAX_FAMILIES).map(family).collect()
    }
}

/// What needs no earlier reading, and cannot hang.
pub fn quick() -> Reading {
    let memory = read("/proc/meminfo");
    let [total, available] = ["MemTotal:", "MemAvailable:"].map(|name| figure(&memory, name).unwrap_or(0));
    let load = read("/proc/loadavg").split(' ').next().and_then(|load| load.parse().ok());
    Reading {
        load: load.unwrap_or(0.0),
        memory_used_mb: total.saturating_sub(available) >> 10,
        memory_installed_mb: total >> 10,
        ..Reading::default()
    }
}

impl Counters {
    fn read() -> Self {
        // Partitions, bonds, bridges and the like would count the same bytes again.
        let is_hardware = |class: &str, name: &str| Path::new(class).join(name).join("device").exists();
        let mut disks = disk_traffic(&read("/proc/diskstats"));
        disks.retain(|name, _| is_hardware("/sys/block", name));
        let mut network = network_traffic(&read("/proc/net/dev"));
        // A container has no hardware of its own.
        let has_hardware = network.keys().any(|name| is_hardware("/sys/class/net", name));
        network.retain(|name, _| name != "lo" && (!has_hardware || is_hardware("/sys/class/net", name)));
        Self { at_ms: uptime_ms(), cpu_ticks: cpu_ticks(&read("/proc/stat")), disks, network }
    }
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

fn cpu_ticks(stat: &str) -> Option<[u64; 2]> {
    let ticks = numbers(stat.lines().next()?.strip_prefix("cpu ")?);
    let [user, nice, system, idle, waiting, irq, soft_irq, stolen] = *ticks.first_chunk()?;
    let busy = [user, nice, system, irq, soft_irq].into_iter().fold(0, u64::saturating_add);
    Some([busy, [idle, waiting, stolen].into_iter().fold(busy, u64::saturating_add)])
}

fn disk_traffic(diskstats: &str) -> Traffic {
    let device = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let bytes = |index: usize| words.get(index)?.parse::<u64>().ok()?.checked_mul(SECTOR_BYTES);
        Some((words.get(2)?.to_string(), [bytes(5)?, bytes(9)?]))
    };
    diskstats.lines().filter_map(device).collect()
}

fn network_traffic(devices: &str) -> Traffic {
    let device = |line: &str| {
        let (name, counts) = line.rsplit_once(':')?;
        let counts = numbers(counts);
        Some((name.trim().to_owned(), [*counts.first()?, *counts.get(8)?]))
    };
    devices.lines().filter_map(device).collect()
}

fn rates(before: &Traffic, now: &Traffic, elapsed_ms: u64) -> [Option<u64>; 2] {
    [0, 1].map(|way| {
        let grown = now.iter().filter_map(|(name, bytes)| Some(bytes[way].saturating_sub(before.get(name)?[way])));
        grown.reduce(u64::saturating_add)?.saturating_mul(1000).checked_div(elapsed_ms)
    })
}

/// One place for each file system that can fill up. The root is one, whatever a container makes it of.
fn local_mounts(mountinfo: &str) -> Vec<PathBuf> {
    let mut devices = HashSet::new();
    let local = |line: &str| {
        let (mount, source) = line.split_once(" - ")?;
        let [_, _, device, _, point, options] = *mount.split(' ').collect::<Vec<_>>().first_chunk()?;
        let kind = source.split(' ').next()?;
        let is_local = LOCAL_FILE_SYSTEMS.contains(&kind) || point == "/" && matches!(kind, "overlay" | "tmpfs");
        let is_wanted = is_local && options.split(',').any(|it| it == "rw") && devices.insert(device.to_owned());
        is_wanted.then(|| point.replace("\\040", " ").into())
    };
    mountinfo.lines().filter_map(local).collect()
}

fn disk(mount: &Path) -> Option<Disk> {
    // Containers are given single files, such as /etc/hosts, of the host's disks.
    let space = rustix::fs::statvfs(mount).ok().filter(|_| fs::metadata(mount).is_ok_and(|it| it.is_dir()))?;
    let megabytes = |blocks: u64| blocks.saturating_mul(space.f_frsize) >> 20;
    let used = space.f_blocks.saturating_sub(space.f_bfree);
    let (size_mb, used_mb) = (megabytes(used.saturating_add(space.f_bavail)), megabytes(used));
    (size_mb > 0).then(|| Disk { mount: mount.to_string_lossy().into(), size_mb, used_mb })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_kernels_tables_are_read_by_their_columns() {
        assert_eq!(cpu_ticks("cpu  100 10 20 800 40 1 2 27 50 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n"), Some([133, 1000]));
        let disks = disk_traffic(" 259 0 nvme0n1 7 0 4 9 8 0 6 9 0 1 1 0 0 0 0\n");
        assert_eq!(disks, [("nvme0n1".into(), [2048, 3072])].into());
        let network =
            network_traffic("Inter-| Receive\n face |bytes\n  eth0:123456789 1 0 0 0 0 0 0 42 1 0 0 0 0 0 0\n");
        assert_eq!(network, [("eth0".into(), [123_456_789, 42])].into());
    }

    #[test]
    fn a_device_that_appears_or_starts_anew_makes_no_spike() {
        let before = [("a".into(), [1000, 0]), ("reset".into(), [9000, 9000])].into();
        let now = [("a".into(), [3000, 500]), ("reset".into(), [1, 1]), ("new".into(), [1 << 40, 1 << 40])].into();
        assert_eq!(rates(&before, &now, 500), [Some(4000), Some(1000)]);
        assert_eq!(rates(&Traffic::new(), &now, 500), [None, None]);
    }

    #[test]
    fn each_local_file_system_is_watched_once_and_no_remote_one() {
        let table = "1 0 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n\
            2 1 8:1 /srv /srv rw - ext4 /dev/sda1 rw\n\
            3 1 0:50 / /home rw - nfs4 files:/home rw\n\
            4 1 8:17 / /local\\040scratch rw shared:1 - xfs /dev/sdb1 rw\n\
            5 1 8:33 / /image ro - ext4 /dev/sdc1 ro\n\
            6 1 0:20 / /run rw - tmpfs tmpfs rw\n";
        assert_eq!(local_mounts(table), ["/", "/local scratch"].map(PathBuf::from));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_table_panics(text in "(cpu )?([0-9]{0,20}[ :\n-]){0,14}") {
            let (disks, network) = (disk_traffic(&text), network_traffic(&text));
            _ = (cpu_ticks(&text), local_mounts(&text), rates(&disks, &network, 0));
        }
    }
}
