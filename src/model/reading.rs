//! What an agent measures with each heartbeat.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::label;

pub const MAX_DISKS: usize = 32;
pub const MAX_FAMILIES: usize = 1024;
const MAX_GPU_READINGS: usize = 128;

/// Percentages and rates cover the time since the heartbeat before. They are null where nothing measures them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reading {
    /// The load average over one minute.
    pub load: f64,
    /// In use by everything on the machine.
    pub memory_used_mb: u64,
    /// Of the whole machine, whatever is offered to jobs.
    pub memory_installed_mb: u64,
    /// Of all of the machine's cores.
    pub cpu_percent: Option<f64>,
    pub disk_read_bytes_per_second: Option<u64>,
    pub disk_write_bytes_per_second: Option<u64>,
    pub network_in_bytes_per_second: Option<u64>,
    pub network_out_bytes_per_second: Option<u64>,
    pub disks: Vec<Disk>,
    pub gpu_readings: Vec<GpuReading>,
    /// Only on the link: the hub takes them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore)]
    pub families: Vec<Family>,
}

/// All that descends from a process which the head asked to have watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Family {
    /// Of that process, as `ps` shows it.
    pub title: String,
    /// None at its first sighting.
    pub cores_busy: Option<f64>,
    pub memory_mb: u64,
}

/// A file system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub mount: String,
    /// Without what is kept back for root, as `df` reckons its percentage.
    pub size_mb: u64,
    pub used_mb: u64,
}

/// A GPU, or one MIG instance of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GpuReading {
    /// Its place among the node's `gpu_devices`, from 0.
    pub device: u32,
    /// Of the time. The driver does not tell this of a MIG instance.
    pub busy_percent: Option<u32>,
    pub memory_used_mb: u64,
    pub memory_mb: u64,
}

impl Disk {
    pub fn percent(&self) -> f64 {
        100.0 * self.used_mb as f64 / self.size_mb.max(1) as f64
    }
}

impl Reading {
    pub fn fullest_disk(&self) -> Option<&Disk> {
        self.disks.iter().max_by(|one, other| one.percent().total_cmp(&other.percent()))
    }

    pub fn of_gpu(&self, device: usize) -> Option<&GpuReading> {
        self.gpu_readings.iter().find(|it| it.device as usize == device)
    }

    /// An agent may say anything, so its figures and lists are cut to what no honest one exceeds.
    pub fn bounded(self) -> Self {
        let cut = |figure: u64| figure.min(1 << 48);
        let disk = |it: Disk| {
            let size_mb = cut(it.size_mb);
            Disk { mount: label(&it.mount), size_mb, used_mb: it.used_mb.min(size_mb) }
        };
        let gpu = |it: GpuReading| GpuReading {
            busy_percent: it.busy_percent.map(|percent| percent.min(100)),
            memory_used_mb: cut(it.memory_used_mb.min(it.memory_mb)),
            memory_mb: cut(it.memory_mb),
            ..it
        };
        let family = |it: Family| Family {
            title: label(&it.title),
            cores_busy: it.cores_busy.map(|cores| cores.clamp(0.0, 1e6)),
            memory_mb: cut(it.memory_mb),
        };
        Self {
            families: self.families.into_iter().take(MAX_FAMILIES).map(family).collect(),
            load: self.load.clamp(0.0, 1e6),
            memory_used_mb: cut(self.memory_used_mb),
            memory_installed_mb: cut(self.memory_installed_mb),
            cpu_percent: self.cpu_percent.map(|percent| percent.clamp(0.0, 100.0)),
            disk_read_bytes_per_second: self.disk_read_bytes_per_second.map(cut),
            disk_write_bytes_per_second: self.disk_write_bytes_per_second.map(cut),
            network_in_bytes_per_second: self.network_in_bytes_per_second.map(cut),
            network_out_bytes_per_second: self.network_out_bytes_per_second.map(cut),
            disks: self.disks.into_iter().take(MAX_DISKS).map(disk).collect(),
            gpu_readings: self.gpu_readings.into_iter().take(MAX_GPU_READINGS).map(gpu).collect(),
        }
    }
}
