//! Where in its run a step's processes go. The `srun`s of a run share its cores and GPUs out by locking bytes of one
//! file, which the kernel gives back however they end.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::allocation::patience;
use super::given::Given;
use crate::formats::sbatch::values;
use crate::model::batch::{Hosts, spread};
use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::os_text;

#[derive(Clone, Debug, Default)]
pub struct Wish {
    processes: u32,
    cores_each: u32,
    per_node: u32,
    /// The fewest and the most.
    nodes: (usize, usize),
    gpus: Option<Gpus>,
    /// For each host, the cores that the step may use there.
    cores: Vec<u32>,
    /// The run's, on each host.
    gpus_on_node: u32,
    /// It runs beside other steps, on the same cores.
    overlaps: bool,
}

#[derive(Clone, Copy, Debug)]
enum Gpus {
    PerNode(u32),
    PerProcess(u32),
}

/// For each host, its processes, each with the places of its GPUs among the run's. None is all of them.
type Processes = Vec<Vec<Option<Vec<u32>>>>;

pub struct Placed {
    pub processes: Processes,
    pub step: u64,
    /// What it has is free again when this is closed.
    _locks: Option<File>,
}

impl Wish {
    /// `inherited` gives the job's own figures, by the names of their variables.
    pub fn read(given: &Given, hosts: &Hosts, inherited: impl Fn(&str) -> Option<u32>) -> Result<Self> {
        let value = |option, read: fn(&str) -> Result<u32, &'static str>| {
            let read = |text| read(text).map_err(|form| anyhow!("--{option}: {text:?} is not {form}"));
            given.get(option).map(read).transpose()
        };
        let (named, excluded) = (given.nodes("nodelist")?, given.nodes("exclude")?.unwrap_or_default());
        let names = Vec::from_iter(hosts.iter().map(|(name, _)| name.to_ascii_lowercase()));
        for name in named.iter().flatten() {
            ensure!(names.contains(name), "Requested node configuration is not available: the job is not on {name}");
        }
        let (first, overcommits) = (given.number("relative")?.unwrap_or(0), given.has("overcommit"));
        let cores_on = |(index, name): (usize, &String)| {
            let is_open =
                first <= index && !excluded.contains(name) && named.as_ref().is_none_or(|it| it.contains(name));
            u32::from(is_open) * if overcommits { MAX_CORES_PER_NODE } else { hosts[index].1 }
        };
        let cores = Vec::from_iter(names.iter().enumerate().map(cores_on));
        let open = cores.iter().filter(|cores| **cores > 0).count() as u32;

        let range = given.get("nodes").and_then(|text| values::node_range(text).ok());
        let nodes = value("nodes", values::nodes)?.or(named.map(|named| named.len() as u32));
        let per_node = value("ntasks-per-node", values::count)?;
        let by_nodes = per_node.map(|each| each.saturating_mul(nodes.unwrap_or(open)));
        let processes = value("ntasks", values::count)?.or(by_nodes).or(inherited("SLURM_NTASKS"));
        let processes = processes.or(nodes).unwrap_or(open).max(1);
        let most = range.map(|(_, most)| most.min(open)).or(nodes).unwrap_or(open);
        let (least, most) = (nodes.unwrap_or(1).clamp(1, processes), most.clamp(1, processes));
        ensure!(least <= open, "Only allocated {open} nodes asked for {least}");

        let gpus = |option| given.get(option).map(count_in);
        let of_gres = given.get("gres").map(gpus_among).transpose()?.flatten();
        let on_each = of_gres.max(gpus("gpus-per-node")).max(gpus("gpus").map(|all: u32| all.div_ceil(most)));
        let wish = Self {
            processes,
            cores_each: 1,
            per_node: per_node.unwrap_or(u32::MAX),
            nodes: (least as usize, most as usize),
            gpus: gpus("gpus-per-task").map(Gpus::PerProcess).or(on_each.map(Gpus::PerNode)),
            cores,
            gpus_on_node: inherited("SLURM_GPUS_ON_NODE").or(inherited("NODEHOUSE_GPUS")).unwrap_or(0),
            overlaps: given.has("overlap|oversubscribe") || overcommits,
        };
        let stated = value("cpus-per-task", values::count)?;
        let sizes = stated.map_or([inherited("SLURM_CPUS_PER_TASK"), Some(1)], |each| [Some(each), None]);
        let mut wishes = sizes.into_iter().flatten().map(|each| Self { cores_each: each.max(1), ..wish.clone() });
        let what = if wish.gpus.is_some() { "processors or GPUs" } else { "processors" };
        wishes.find(|wish| wish.take(None).is_some()).with_context(|| format!("More {what} requested than permitted"))
    }

    /// How many processes each host gets, if they have room. Hosts are taken in their order if that will do.
    fn within(&self, room: &[u32]) -> Option<Vec<u32>> {
        let in_order = Vec::from_iter((0..room.len()).filter(|host| room[*host] > 0));
        let mut roomiest = in_order.clone();
        roomiest.sort_by_key(|host| std::cmp::Reverse(room[*host]));
        [in_order, roomiest].into_iter().find_map(|hosts| {
            let mut chosen = vec![0; room.len()];
            hosts.iter().take(self.nodes.1).for_each(|host| chosen[*host] = room[*host]);
            let fits = hosts.len() >= self.nodes.0 && chosen.iter().sum::<u32>() >= self.processes;
            fits.then(|| spread(self.processes, &chosen))
        })
    }

    /// Waits until other steps have left enough. Without the run's file it cannot know of them.
    pub async fn place(&self, given: &Given, job: &str, path: Option<String>) -> Result<Placed> {
        let (began, patience, mut has_waited) = (Instant::now(), patience(given)?, false);
        let open = || File::options().append(true).open(os_text::decode(path.as_ref()?)).ok();
        while let Some(mut file) = open() {
            // One at a time, so that no two each hold a part of what both need.
            file.lock()?;
            if let Some(processes) = self.take(Some(&file).filter(|_| !self.overlaps)) {
                file.write_all(b".")?;
                file.unlock()?;
                if has_waited {
                    given.inform(&format!("Step created for job {job}"));
                }
                return Ok(Placed { processes, step: file.stream_position()?.saturating_sub(1), _locks: Some(file) });
            }
            drop(file);
            ensure!(patience.is_none_or(|it| began.elapsed() < it), "Requested nodes are busy");
            if !std::mem::replace(&mut has_waited, true) {
                given.inform(&format!(
                    "Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"
                ));
            }
            tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
        }
        Ok(Placed { processes: self.take(None).unwrap_or_default(), step: 0, _locks: None })
    }

    /// Locks all that is free, and gives back what it does not need.
    fn take(&self, file: Option<&File>) -> Option<Processes> {
        // Each host has a row of bytes for its cores, and one for its GPUs.
        let set = |row: usize, index: u32, kind| {
            file.is_none_or(|file| lock(file, (row as i64) << 16 | i64::from(index), kind))
        };
        let free_in = |row, count: u32| {
            Vec::from_iter((0..count.min(MAX_CORES_PER_NODE)).filter(|it| set(row, *it, libc::F_WRLCK)))
        };
        let gpus_on_node = self.gpus.map_or(0, |_| self.gpus_on_node);
        let free = self
            .cores
            .iter()
            .enumerate()
            .map(|(host, cores)| [free_in(2 * host, *cores), free_in(2 * host + 1, gpus_on_node)]);
        let mut free = Vec::from_iter(free);
        let room = free.iter().map(|[cores, gpus]| {
            let by_gpus = match self.gpus {
                Some(Gpus::PerProcess(each)) => (gpus.len() as u32).checked_div(each),
                Some(Gpus::PerNode(all)) if gpus.len() < all as usize => Some(0),
                _ => None,
            };
            (cores.len() as u32 / self.cores_each).min(self.per_node).min(by_gpus.unwrap_or(u32::MAX))
        });
        let counts = self.within(&Vec::from_iter(room));
        let mut processes = Processes::new();
        for (host, [cores, gpus]) in free.iter_mut().enumerate() {
            let count = counts.as_ref().map_or(0, |counts| counts[host]);
            cores.drain(..(count * self.cores_each) as usize);
            processes.push(match self.gpus.filter(|_| count > 0) {
                Some(Gpus::PerProcess(each)) => {
                    (0..count).map(|_| Some(gpus.drain(..each as usize).collect())).collect()
                }
                Some(Gpus::PerNode(all)) => vec![Some(gpus.drain(..all as usize).collect()); count as usize],
                None => vec![None; count as usize],
            });
            for (row, left) in [(2 * host, cores), (2 * host + 1, gpus)] {
                left.iter().for_each(|index| _ = set(row, *index, libc::F_UNLCK));
            }
        }
        counts.map(|_| processes)
    }
}

/// Of `2`, `a100` or `gpu:a100:2`.
fn count_in(text: &str) -> u32 {
    text.rsplit(':').next().and_then(|it| it.parse().ok()).unwrap_or((text != "none").into())
}

/// For `--gres`. None if it does not speak of GPUs.
fn gpus_among(list: &str) -> Result<Option<u32>> {
    let mut gpus = None;
    for entry in list.split(',').map(|entry| entry.trim_start_matches("gres:")).filter(|entry| !entry.is_empty()) {
        if matches!(entry.split(':').next(), Some("gpu" | "none")) {
            gpus = Some(count_in(entry).saturating_add(gpus.unwrap_or(0)));
        } else {
            let why = "Invalid generic resource (gres) specification";
            ensure!(count_in(entry) == 0, "{why}: the built-in scheduler has only GPUs, and no {entry}");
        }
    }
    Ok(gpus)
}

/// Of one byte, without waiting.
fn lock(file: &File, at: i64, kind: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid flock, which the call only reads.
    unsafe {
        let range = libc::flock { l_type: kind as _, l_start: at, l_len: 1, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_step_starts_just_when_others_have_left_enough(
            cores in prop::collection::vec(0..6u32, 1..4),
            sizes in prop::collection::vec((1..5u32, 1..3u32), 1..6),
        ) {
            let (shared, mut held, mut left) = (tempfile::NamedTempFile::new().unwrap(), Vec::new(), cores.clone());
            for (processes, cores_each) in sizes {
                let (nodes, cores) = ((1, cores.len()), cores.clone());
                let wish = Wish { processes, cores_each, per_node: u32::MAX, nodes, cores, ..Wish::default() };
                held.push(shared.reopen().unwrap());
                let has_room = left.iter().map(|it| it / cores_each).sum::<u32>() >= processes;
                let taken = wish.take(held.last()).unwrap_or_default();
                prop_assert_eq!(taken.concat().len() as u32, if has_room { processes } else { 0 });
                left.iter_mut().zip(taken).for_each(|(left, there)| *left -= there.len() as u32 * cores_each);
            }
        }
    }
}
