//! The GPUs that this node offers: those of the agent's settings, or else those that the driver lists.

use std::path::Path;

use super::os::nvml::{Device, Library};
use super::os::{figure, read};
use crate::model::gpu::{GpuDevice, MAX_GPUS_PER_NODE};
use crate::model::reading::GpuReading;

/// The driver's table of the files that grant each MIG instance.
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// Those of the offered GPUs that the driver knows, with their places in the offer.
pub struct Watched(Vec<(u32, Device)>);

struct Found {
    /// Of a whole GPU, which settings may name by it.
    index: Option<u32>,
    offer: GpuDevice,
    device: Device,
}

pub fn discover(library: &Path, stated: Option<Vec<GpuDevice>>) -> (Vec<GpuDevice>, Watched) {
    let found = match Some(library).filter(|it| !it.as_os_str().is_empty()).and_then(Library::open) {
        Some(Ok(library)) => list(library),
        Some(Err(why)) => {
            tracing::warn!("NVIDIA's library does not start ({why}); once nvidia-smi works, start the agent again");
            Vec::new()
        }
        None => Vec::new(),
    };
    let offered = stated.unwrap_or_else(|| found.iter().take(MAX_GPUS_PER_NODE).map(|it| it.offer.clone()).collect());
    let known = |(place, gpu): (u32, &GpuDevice)| {
        let is_it = |it: &&Found| it.offer.id == gpu.id || it.index.is_some_and(|index| index.to_string() == gpu.id);
        Some((place, found.iter().find(is_it)?.device))
    };
    let watched = Watched((0..).zip(&offered).filter_map(known).collect());
    (offered, watched)
}

fn list(library: Library) -> Vec<Found> {
    let describe = |index, device: Device, files| {
        let memory_mb = device.memory().map_or(0, |memory| memory.total >> 20);
        Some(Found { index, offer: GpuDevice { id: device.uuid()?, model: device.name()?, memory_mb, files }, device })
    };
    let mut found = Vec::new();
    for (index, gpu) in library.devices() {
        let minor = gpu.minor_number();
        let Some(instances) = gpu.mig_instances() else {
            found.extend(describe(Some(index), gpu, Vec::from_iter(minor.map(|minor| format!("/dev/nvidia{minor}")))));
            continue;
        };
        for instance in instances {
            let files = minor.zip(instance.mig_ids()).and_then(|(minor, ids)| mig_file(&read(MIG_MINORS), minor, ids));
            found.extend(describe(None, instance, Vec::from_iter(files)));
        }
    }
    found
}

/// That of the compute instance. Its GPU's file, and its GPU instance's, may be shared with other jobs.
fn mig_file(minors: &str, gpu: u32, (gpu_instance, compute_instance): (u32, u32)) -> Option<String> {
    let minor = figure(minors, &format!("gpu{gpu}/gi{gpu_instance}/ci{compute_instance}/access"))?;
    Some(format!("/dev/nvidia-caps/nvidia-cap{minor}"))
}

impl Watched {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A GPU that has failed since is left out.
    pub fn readings(&self) -> Vec<GpuReading> {
        let reading = |&(place, device): &(u32, Device)| {
            let (memory, busy_percent) = (device.memory().unwrap_or_default(), device.busy_percent());
            let (memory_used_mb, memory_mb) = (memory.used >> 20, memory.total >> 20);
            let reading = GpuReading { device: place, busy_percent, memory_used_mb, memory_mb };
            (memory_mb > 0 || busy_percent.is_some()).then_some(reading)
        };
        self.0.iter().filter_map(reading).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mig_instance_has_the_file_that_the_driver_names() {
        let minors = "config 1\nmonitor 2\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\ngpu1/gi2/ci1/access 158\n";
        assert_eq!(super::mig_file(minors, 1, (2, 1)).as_deref(), Some("/dev/nvidia-caps/nvidia-cap158"));
        assert_eq!(super::mig_file(minors, 0, (2, 1)), None);
    }
}
