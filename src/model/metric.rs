//! What charts show: metrics, samples of all of them at one time, and how samples add up.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::reading::Reading;
use super::words;

words! {
    /// Stored by its place in this list, so a new one goes at the end.
    Metric {
        Cpu = "cpu",
        Memory = "memory",
        MemoryUsed = "memory_used",
        Load = "load",
        DiskSpace = "disk_space",
        DiskRead = "disk_read",
        DiskWrite = "disk_write",
        NetworkIn = "network_in",
        NetworkOut = "network_out",
        Gpu = "gpu",
        GpuMemory = "gpu_memory",
        Cores = "cores",
        CoresInUse = "cores_in_use",
        MemoryHeld = "memory_held",
        Gpus = "gpus",
        GpusInUse = "gpus_in_use",
        Nodes = "nodes",
        NodesUp = "nodes_up",
        QueuedJobs = "queued_jobs",
        RunningJobs = "running_jobs",
        StartedJobs = "started_jobs",
        EndedJobs = "ended_jobs",
        FailedJobs = "failed_jobs",
        Wait = "wait",
        CoresBusy = "cores_busy",
        PoolSize = "pool_size",
        PoolDemand = "pool_demand",
        PoolCost = "pool_cost",
    }
}

words! {
    Unit {
        Count = "count",
        Percent = "percent",
        Bytes = "bytes",
        BytesPerSecond = "bytes_per_second",
        PerHour = "per_hour",
        Seconds = "seconds",
    }
}

const METRICS: usize = Metric::ALL.len();
const _: () = assert!(METRICS <= u32::BITS as usize, "a stored sample says in 32 bits which metrics it has");

impl Metric {
    /// Those that a single node has.
    pub fn of_nodes() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().take_while(|metric| *metric != Self::Nodes)
    }

    pub fn label(self) -> &'static str {
        self.description().0
    }

    pub fn unit(self) -> Unit {
        self.description().1
    }

    fn description(self) -> (&'static str, Unit) {
        match self {
            Self::Cpu => ("CPU", Unit::Percent),
            Self::Memory => ("Memory", Unit::Percent),
            Self::MemoryUsed => ("Memory used", Unit::Bytes),
            Self::Load => ("Load", Unit::Count),
            Self::DiskSpace => ("Fullest disk", Unit::Percent),
            Self::DiskRead => ("Disk reads", Unit::BytesPerSecond),
            Self::DiskWrite => ("Disk writes", Unit::BytesPerSecond),
            Self::NetworkIn => ("Network in", Unit::BytesPerSecond),
            Self::NetworkOut => ("Network out", Unit::BytesPerSecond),
            Self::Gpu => ("GPU busy", Unit::Percent),
            Self::GpuMemory => ("GPU memory", Unit::Percent),
            Self::Cores => ("Cores", Unit::Count),
            Self::CoresInUse => ("Cores in use", Unit::Count),
            Self::MemoryHeld => ("Memory held", Unit::Bytes),
            Self::Gpus => ("GPUs", Unit::Count),
            Self::GpusInUse => ("GPUs in use", Unit::Count),
            Self::Nodes => ("Nodes", Unit::Count),
            Self::NodesUp => ("Nodes up", Unit::Count),
            Self::QueuedJobs => ("Queued", Unit::Count),
            Self::RunningJobs => ("Running", Unit::Count),
            Self::StartedJobs => ("Started", Unit::PerHour),
            Self::EndedJobs => ("Ended", Unit::PerHour),
            Self::FailedJobs => ("Failed", Unit::PerHour),
            Self::Wait => ("Mean wait", Unit::Seconds),
            Self::CoresBusy => ("Cores busy", Unit::Count),
            Self::PoolSize => ("Size", Unit::Count),
            Self::PoolDemand => ("Demand", Unit::Count),
            Self::PoolCost => ("Cost", Unit::PerHour),
        }
    }

    /// Whether several nodes have the mean of it, and not the sum.
    fn is_mean(self) -> bool {
        self.unit() == Unit::Percent || matches!(self, Self::Load | Self::Wait)
    }
}

/// A value of each metric that was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    present: u32,
    values: [f32; METRICS],
}

pub fn megabytes(count: u64) -> f64 {
    count as f64 * f64::from(1 << 20)
}

fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (100.0 * part as f64 / whole as f64).min(100.0))
}

impl Sample {
    /// Of those GPUs that are wanted, by their places among the node's.
    pub fn of_gpus(reading: &Reading, is_wanted: impl Fn(u32) -> bool) -> Self {
        let gpus = || reading.gpu_readings.iter().filter(|gpu| is_wanted(gpu.device));
        let busy = || gpus().filter_map(|gpu| gpu.busy_percent).map(u64::from);
        let memory = percent(gpus().map(|gpu| gpu.memory_used_mb).sum(), gpus().map(|gpu| gpu.memory_mb).sum());
        Self::default()
            .with(Metric::Gpu, percent(busy().sum(), 100 * busy().count() as u64))
            .with(Metric::GpuMemory, memory)
    }

    /// Empty if nothing has been read.
    pub fn of_reading(reading: &Reading) -> Self {
        if reading.memory_used_mb == 0 {
            return Self::default();
        }
        let rate = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        Self::of_gpus(reading, |_| true)
            .with(Metric::Cpu, reading.cpu_percent)
            .with(Metric::Memory, percent(reading.memory_used_mb, reading.memory_installed_mb))
            .with(Metric::MemoryUsed, megabytes(reading.memory_used_mb))
            .with(Metric::Load, reading.load)
            .with(Metric::DiskSpace, reading.fullest_disk().map(|disk| disk.percent()))
            .with(Metric::DiskRead, rate(reading.disk_read_bytes_per_second))
            .with(Metric::DiskWrite, rate(reading.disk_write_bytes_per_second))
            .with(Metric::NetworkIn, rate(reading.network_in_bytes_per_second))
            .with(Metric::NetworkOut, rate(reading.network_out_bytes_per_second))
    }

    /// Unchanged by `None`.
    #[must_use]
    pub fn with(mut self, metric: Metric, value: impl Into<Option<f64>>) -> Self {
        if let Some(value) = value.into().map(|value| value as f32).filter(|value| value.is_finite()) {
            self.present |= 1 << metric as u32;
            self.values[metric as usize] = value;
        }
        self
    }

    #[must_use]
    pub fn keeping(&self, is_kept: impl Fn(Metric) -> bool) -> Self {
        let kept = self.each().filter(|(metric, _)| is_kept(*metric));
        kept.fold(Self::default(), |sample, (metric, value)| sample.with(metric, f64::from(value)))
    }

    pub fn get(&self, metric: Metric) -> Option<f32> {
        (self.present & 1 << metric as u32 != 0).then_some(self.values[metric as usize])
    }

    fn each(&self) -> impl Iterator<Item = (Metric, f32)> {
        Metric::ALL.iter().filter_map(|metric| Some((*metric, self.get(*metric)?)))
    }

    /// Which metrics it has, and then their values.
    pub fn to_bytes(self) -> Vec<u8> {
        self.present.to_le_bytes().into_iter().chain(self.each().flat_map(|(_, value)| value.to_le_bytes())).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let Some((present, values)) = bytes.as_chunks().0.split_first() else { return Self::default() };
        let metrics = Metric::ALL.iter().filter(|metric| u32::from_le_bytes(*present) & 1 << **metric as u32 != 0);
        let values = values.iter().map(|value| f64::from(f32::from_le_bytes(*value)));
        metrics.zip(values).fold(Self::default(), |sample, (metric, value)| sample.with(*metric, value))
    }
}

/// Samples that are being made into one. What a sample lacks does not count as zero.
#[derive(Clone, Copy, Default)]
pub struct Blend([Weighted; METRICS]);

#[derive(Clone, Copy, Default)]
struct Weighted {
    sum: f64,
    weight: f64,
}

impl Blend {
    /// Of the same thing at another time.
    pub fn add_time(&mut self, sample: &Sample, seconds: u64) {
        sample.each().for_each(|(metric, value)| self.add(sample, metric, value, seconds as f64));
    }

    /// Of other nodes at the same time.
    pub fn add_place(&mut self, sample: &Sample) {
        for (metric, value) in sample.each() {
            match metric {
                Metric::Wait => self.add(sample, metric, value, 1.0),
                _ if metric.is_mean() => {
                    self.add(sample, metric, value, sample.get(Metric::Nodes).map_or(1.0, f64::from).max(1.0));
                }
                _ => {
                    let total = &mut self.0[metric as usize];
                    *total = Weighted { sum: total.sum + f64::from(value), weight: 1.0 };
                }
            }
        }
    }

    fn add(&mut self, sample: &Sample, metric: Metric, value: f32, weight: f64) {
        // Each job that started counts once in the mean wait.
        let starts = sample.get(Metric::StartedJobs).filter(|_| metric == Metric::Wait);
        let (total, weight) = (&mut self.0[metric as usize], weight * starts.map_or(1.0, f64::from));
        *total = Weighted { sum: total.sum + f64::from(value) * weight, weight: total.weight + weight };
    }

    pub fn sample(&self) -> Sample {
        let means = Metric::ALL.iter().zip(self.0).filter(|(_, it)| it.weight > 0.0);
        means.fold(Sample::default(), |sample, (metric, it)| sample.with(*metric, it.sum / it.weight))
    }
}

/// Metrics over time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Chart {
    /// In seconds since 1970, as `times` are.
    pub from: i64,
    pub to: i64,
    /// About how long each point stands for.
    pub step_seconds: u64,
    /// When each point's span begins, in seconds since 1970.
    pub times: Vec<i64>,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Series {
    pub metric: Metric,
    pub label: String,
    pub unit: Unit,
    /// The mean over each span of `times`, or null where nothing was measured.
    pub values: Vec<Option<f32>>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn sample(values: &[(Metric, f64)]) -> Sample {
        values.iter().fold(Sample::default(), |sample, (metric, value)| sample.with(*metric, *value))
    }

    #[test]
    fn nodes_add_up_their_counts_and_share_their_percentages() {
        use Metric::*;
        let mut blend = Blend::default();
        blend.add_place(&sample(&[(Nodes, 3.0), (Cpu, 100.0), (Cores, 12.0)]));
        blend.add_place(&sample(&[(Nodes, 1.0), (Cpu, 20.0), (Cores, 4.0), (Gpu, 50.0)]));
        assert_eq!(blend.sample(), sample(&[(Nodes, 4.0), (Cpu, 80.0), (Cores, 16.0), (Gpu, 50.0)]));
    }

    #[test]
    fn over_time_each_second_counts_once_and_each_start_once_in_the_wait() {
        use Metric::*;
        let mut blend = Blend::default();
        blend.add_time(&sample(&[(StartedJobs, 30.0), (Wait, 10.0), (Load, 2.0)]), 60);
        blend.add_time(&sample(&[(StartedJobs, 10.0), (Wait, 50.0)]), 60);
        blend.add_time(&sample(&[(StartedJobs, 0.0)]), 120);
        assert_eq!(blend.sample(), sample(&[(StartedJobs, 10.0), (Wait, 20.0), (Load, 2.0)]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_sample_is_read_as_it_was_stored(values in prop::collection::vec((0..METRICS, any::<f64>()), 0..40), junk: Vec<u8>) {
            let stored = sample(&values.iter().map(|(index, value)| (Metric::ALL[*index], *value)).collect::<Vec<_>>());
            prop_assert_eq!(Sample::from_bytes(&stored.to_bytes()), stored);
            Sample::from_bytes(&junk);
        }
    }
}
