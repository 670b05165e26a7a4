//! Takes readings on threads of their own, so that a driver or a file system that hangs stops no heartbeat.

use std::cell::RefCell;
use std::io;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::Duration;

use super::gpus;
use super::os::meter::{self, FamilyMeter, Meter};
use crate::config::agent::AgentConfig;
use crate::model::gpu::GpuDevice;
use crate::model::reading::{Family, GpuReading, Reading};

/// A driver that is not kept loaded takes some seconds for each GPU.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(120);
/// For so many heartbeats a figure stands in for one that is late.
const BEATS_UNTIL_STALE: u32 = 6;

pub struct Sensors {
    machine: Probe<Reading>,
    gpus: Option<Probe<Vec<GpuReading>>>,
    families: RefCell<Option<Probe<Vec<Family>>>>,
}

impl Sensors {
    /// With the GPUs to offer.
    pub fn start(config: &AgentConfig) -> io::Result<(Self, Vec<GpuDevice>)> {
        let (library, stated, (tell, told)) = (config.nvml_library.clone(), config.gpu_devices(), channel());
        std::thread::Builder::new().spawn(move || tell.send(gpus::discover(&library, stated)).is_ok())?;
        let (offered, gpus) = match told.recv_timeout(DISCOVERY_PATIENCE) {
            Ok((offered, watched)) if watched.is_empty() => (offered, None),
            Ok((offered, watched)) => (offered, Some(Probe::start("nh-gpus", move || watched.readings())?)),
            Err(_) => {
                tracing::warn!("NVIDIA's library does not answer; once nvidia-smi works, start the agent again");
                (config.gpu_devices().unwrap_or_default(), None)
            }
        };
        let mut meter = Meter::new(config.disks.clone());
        Ok((
            Self { machine: Probe::start("nh-meter", move || meter.reading())?, gpus, families: RefCell::default() },
            offered,
        ))
    }

    pub fn watch(&self, title: String) -> io::Result<()> {
        let mut watch = FamilyMeter::new(title);
        self.families.replace(Some(Probe::start("nh-families", move || watch.readings())?));
        Ok(())
    }

    /// What was measured after the last heartbeat. The figures for the next are taken now.
    pub fn reading(&self) -> Reading {
        let gpu_readings = self.gpus.as_ref().and_then(Probe::latest).unwrap_or_default();
        let families = self.families.borrow().as_ref().and_then(Probe::latest).unwrap_or_default();
        Reading { gpu_readings, families, ..self.machine.latest().unwrap_or_else(meter::quick) }
    }
}

struct Probe<T> {
    wake: SyncSender<()>,
    results: Receiver<T>,
    /// With its age in heartbeats.
    latest: RefCell<Option<(T, u32)>>,
}

impl<T: Clone + Send + 'static> Probe<T> {
    fn start(name: &str, mut measure: impl FnMut() -> T + Send + 'static) -> io::Result<Self> {
        let ((wake, woken), (tell, results)) = (sync_channel(1), channel());
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || while tell.send(measure()).is_ok() && woken.recv().is_ok() {})?;
        Ok(Self { wake, results, latest: RefCell::default() })
    }

    fn latest(&self) -> Option<T> {
        let mut latest = self.latest.borrow_mut();
        let older = latest.take().map(|(value, age)| (value, age + 1)).filter(|(_, age)| *age < BEATS_UNTIL_STALE);
        *latest = self.results.try_iter().last().map(|value| (value, 0)).or(older);
        // It is full while the thread hangs.
        _ = self.wake.try_send(());
        latest.as_ref().map(|(value, _)| value.clone())
    }
}
