//! What the head's numbers for cores and GPUs stand for on this machine, and how a run is held to its own.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::os::cgroup::Cgroup;
use super::os::mounts::Mounts;
use super::os::{cause, cpus, machine};
use crate::config::agent::AgentConfig;
use crate::link::work::Devices;
use crate::model::gpu::GpuDevice;
use crate::model::node::NodeFacts;

const NVIDIA_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];
const AMD_VARIABLE: &str = "ROCR_VISIBLE_DEVICES";
const HIP_VARIABLE: &str = "HIP_VISIBLE_DEVICES";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hardware {
    /// The CPU of each core. Empty if tasks are not pinned.
    cpus: Vec<u32>,
    gpus: Vec<GpuDevice>,
}

impl Hardware {
    /// Fills in the sockets of `facts`, and adds to its note whether tasks are pinned.
    pub fn survey(config: &AgentConfig, facts: &mut NodeFacts) -> Self {
        let (allowed, cores) = (cpus::allowed(), facts.cores as usize);
        let (sockets, cpus) = cpus::lay_out(&allowed, cores);
        let obstacle = if !config.pin {
            Some("the agent was told not to pin them".into())
        } else if cores > allowed.len() {
            Some(format!("the agent offers {cores} cores and has {}", allowed.len()))
        } else {
            // In a container, whose neighbours would all choose the same CPUs.
            ((machine::cores() as usize) < allowed.len()).then(|| "the agent has only a share of its CPUs' time".into())
        };
        facts.sockets = config.sockets.unwrap_or(sockets).min(facts.cores);
        facts.limits_note += &match &obstacle {
            Some(why) => format!(" Tasks are not pinned to their cores, because {why}."),
            None => " Tasks are pinned to their cores.".into(),
        };
        Self { cpus: if obstacle.is_none() { cpus } else { Vec::new() }, gpus: facts.gpu_devices.clone() }
    }

    /// None if such a run is not pinned.
    pub fn cpus_of(&self, devices: &Devices) -> Option<Vec<u32>> {
        let cpus: Option<Vec<_>> = devices.cores.iter().map(|core| self.cpus.get(*core as usize).copied()).collect();
        cpus.filter(|cpus| !cpus.is_empty())
    }

    /// Of the calling thread, and all that it starts from now on.
    pub fn pin(&self, devices: &Devices) {
        self.cpus_of(devices).inspect(|cpus| cpus::pin(None, cpus));
    }

    fn gpus_of<'a>(&'a self, devices: &'a Devices) -> impl Iterator<Item = &'a GpuDevice> {
        devices.gpus.iter().filter_map(|index| self.gpus.get(*index as usize))
    }

    /// What makes a program see only these GPUs. A variable with no value must be unset.
    pub fn gpu_variables(&self, devices: &Devices) -> Vec<(&'static str, Option<String>)> {
        if self.gpus.is_empty() {
            return Vec::new();
        }
        let is_amd =
            |gpu: &&GpuDevice| ["amd", "radeon", "instinct"].iter().any(|it| gpu.model.to_lowercase().contains(it));
        let (amd, others): (Vec<_>, Vec<_>) = self.gpus_of(devices).partition(is_amd);
        let ids = |gpus: &[&GpuDevice]| Vec::from_iter(gpus.iter().map(|gpu| gpu.id.as_str())).join(",");
        // HIP applies CUDA's variable, or its own, to what ROCR has let through.
        let nvidia = (amd.is_empty() || !others.is_empty()).then(|| ids(&others));
        let mut variables = vec![(AMD_VARIABLE, Some(ids(&amd))), (HIP_VARIABLE, None)];
        variables.extend(NVIDIA_VARIABLES.map(|name| (name, nvidia.clone())));
        // As nvidia-smi counts them. CUDA would otherwise put the fastest first.
        variables.push(("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into())));
        variables
    }

    /// Drivers count only the GPUs that can be opened, so those that are known by number cannot be kept apart.
    fn can_fence_gpus(&self) -> bool {
        self.gpus.iter().any(|gpu| !gpu.files.is_empty()) && self.gpus.iter().all(|gpu| gpu.id.parse::<u32>().is_err())
    }

    /// Lets the jobs' cgroups keep GPUs apart if they can, and adds to the note of `facts` whether they do.
    pub fn fence_gpus(&self, cgroup: Option<&mut Cgroup>, mounts: &Mounts, probe: &str, facts: &mut NodeFacts) {
        let fenced = match cgroup {
            _ if self.gpus.is_empty() => return,
            None => Err("jobs have no cgroups".into()),
            Some(_) if !self.can_fence_gpus() => Err("they are known by number, or their device files are not".into()),
            Some(cgroup) => cgroup
                .claim_devices(mounts, &self.gpu_files(&Devices::default()), probe)
                .map_err(|error| format!("the agent cannot limit devices ({})", cause(&error))),
        };
        facts.limits_note += &match fenced {
            Ok(()) => " A job can open only its own GPUs.".into(),
            Err(why) => format!(" Only variables keep a job from others' GPUs, because {why}."),
        };
    }

    /// Every GPU's device files, and whether one who holds `devices` may open each.
    pub fn gpu_files(&self, devices: &Devices) -> Vec<(String, bool)> {
        let own = BTreeSet::from_iter(self.gpus_of(devices).flat_map(|gpu| &gpu.files));
        let all = BTreeSet::from_iter(self.gpus.iter().flat_map(|gpu| &gpu.files));
        all.into_iter().map(|file| (file.clone(), own.contains(file))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(gpus: &[(&str, &str, &[&str])]) -> Hardware {
        let gpu = |(id, model, files): &(&str, &str, &[&str])| GpuDevice {
            id: id.to_string(),
            model: model.to_string(),
            files: files.iter().map(|file| file.to_string()).collect(),
            ..GpuDevice::default()
        };
        Hardware { cpus: Vec::new(), gpus: gpus.iter().map(gpu).collect() }
    }

    fn holding(gpus: &[u32]) -> Devices {
        Devices { cores: Vec::new(), gpus: gpus.into() }
    }

    #[test]
    fn each_makers_variable_names_only_the_runs_gpus() {
        let seen = |hardware: &Hardware, gpus: &[u32]| {
            let variables = hardware.gpu_variables(&holding(gpus));
            ["CUDA_VISIBLE_DEVICES", AMD_VARIABLE].map(|name| variables.iter().find(|it| it.0 == name)?.1.clone())
        };
        let nvidia = with(&[("GPU-a", "NVIDIA H100", &[]), ("GPU-b", "NVIDIA H100", &[]), ("GPU-c", "T4", &[])]);
        let amd = with(&[("0", "AMD Instinct MI300X", &[]), ("1", "AMD Instinct MI300X", &[])]);
        assert_eq!(seen(&nvidia, &[0, 2]), [Some("GPU-a,GPU-c".into()), Some("".into())]);
        assert_eq!(seen(&amd, &[1]), [None, Some("1".into())]);
        assert_eq!(seen(&amd, &[]), [Some("".into()), Some("".into())]);
        assert_eq!(seen(&with(&[]), &[]), [None, None]);
    }

    #[test]
    fn the_instances_of_one_gpu_share_its_file() {
        let mig =
            with(&[("MIG-a", "A100", &["/dev/nvidia0", "/dev/a"]), ("MIG-b", "A100", &["/dev/nvidia0", "/dev/b"])]);
        let expected = [("/dev/a", false), ("/dev/b", true), ("/dev/nvidia0", true)];
        assert_eq!(mig.gpu_files(&holding(&[1])), expected.map(|(file, is_own)| (file.to_owned(), is_own)));
        assert!(mig.can_fence_gpus() && !with(&[("0", "T4", &["/dev/nvidia0"])]).can_fence_gpus());
    }
}
