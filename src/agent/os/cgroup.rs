//! One cgroup for each allocation, in v2 or v1. It holds the allocation's
//! processes to their memory, cores and number, and counts what they use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mounts::Mounts;
use super::{cause, figure};
use crate::link::work::{Limits, Usage};
use crate::model::spec::MIN_MEMORY_MB;

/// Added to a job's memory, since its keeper lives in the same group.
const KEEPER_MEMORY_MB: u64 = 8;
/// Processes and threads.
const TASKS_PER_CORE: u64 = 4096;
/// The kernel's default period.
const CPU_PERIOD_US: u64 = 100_000;
/// In v2 a group with controllers for its children may hold no process, so the agent moves here.
const AGENT_LEAF: &str = "nodehouse-agent";
/// In v2, the parent of the jobs of every agent with root.
const TOP_GROUP: &str = "nodehouse";

/// A group, as its folder under each controller. In v2 they are all one folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    unified: bool,
    memory: PathBuf,
    cpu: PathBuf,
    cpuacct: Option<PathBuf>,
    pids: Option<PathBuf>,
    /// Only where there are GPUs to keep apart.
    #[serde(default)]
    devices: Option<PathBuf>,
}

impl Cgroup {
    /// The group below which this agent may make others, which it proves by making `probe`.
    /// The error completes the sentence "Limits are not enforced, because".
    pub fn claim(mounts: &Mounts, is_root: bool, probe: &str) -> Result<Self, String> {
        let own = |controller| mounts.own_group(Some(controller));
        let parent = match (own("memory").zip(own("cpu")), mounts.own_group(None)) {
            (Some((memory, cpu)), _) => {
                Self { unified: false, memory, cpu, cpuacct: own("cpuacct"), pids: own("pids"), devices: None }
            }
            (None, Some(own)) => Self::claim_unified(&own, is_root)?,
            (None, None) => return Err("no cgroups are mounted".into()),
        };
        let probe = parent.child(probe);
        let made = probe.create();
        let _ = probe.remove();
        made.map_err(|error| cannot_write(&parent.memory, &error))?;
        Ok(parent)
    }

    /// Root takes a group at the top of the machine's tree. Below its own it could get no controllers when
    /// started from a shell, and systemd before 254 cannot restart a service whose group hands them down.
    fn claim_unified(own: &Path, is_root: bool) -> Result<Self, String> {
        // The top of a container's tree has cgroup.type, like every group but the true top.
        let is_top = |group: &&Path| group.join("cgroup.controllers").exists() && !group.join("cgroup.type").exists();
        let base = if let Some(top) = own.ancestors().find(is_top).filter(|_| is_root) {
            let base = top.join(TOP_GROUP);
            fs::create_dir_all(&base).map_err(|error| cannot_write(top, &error))?;
            hand_down(top)?;
            hand_down(&base).map(|()| base)?
        } else if let Some(base) = own.parent().filter(|_| own.ends_with(AGENT_LEAF)) {
            hand_down(base).map(|()| base.to_owned())?
        } else {
            let leaf = own.join(AGENT_LEAF);
            let moved = fs::create_dir_all(&leaf).and_then(|()| write(&leaf, "cgroup.procs", 0));
            let handed = moved.map_err(|error| cannot_write(own, &error)).and_then(|()| hand_down(own));
            handed.inspect_err(|_| _ = write(own, "cgroup.procs", 0).and_then(|()| fs::remove_dir(&leaf)))?;
            own.to_owned()
        };
        let pids = offers(&base, "pids").then(|| base.clone());
        Ok(Self { unified: true, memory: base.clone(), cpu: base, cpuacct: None, pids, devices: None })
    }

    /// Makes its children able to [`Self::fence`] these files, which it proves with `probe`.
    pub fn claim_devices(&mut self, mounts: &Mounts, files: &[(String, bool)], probe: &str) -> io::Result<()> {
        let devices = if self.unified { Some(self.memory.clone()) } else { mounts.own_group(Some("devices")) };
        let devices = Some(devices.ok_or_else(|| io::Error::other("the devices controller is not mounted"))?);
        let probe = Self { devices: devices.clone(), ..self.clone() }.child(probe);
        let fenced = probe.create().and_then(|()| probe.fence(files));
        let _ = probe.remove();
        fenced.map(|()| self.devices = devices)
    }

    /// Sets, for each device file, whether its processes may open it.
    pub fn fence(&self, files: &[(String, bool)]) -> io::Result<()> {
        self.devices.as_ref().map_or(Ok(()), |group| super::devices::fence(group, self.unified, files))
    }

    pub fn version(&self) -> u8 {
        if self.unified { 2 } else { 1 }
    }

    pub fn child(&self, name: &str) -> Self {
        let below = |folder: &PathBuf| folder.join(name);
        let [cpuacct, pids, devices] = [&self.cpuacct, &self.pids, &self.devices].map(|it| it.as_ref().map(below));
        Self { unified: self.unified, memory: below(&self.memory), cpu: below(&self.cpu), cpuacct, pids, devices }
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        let all = [&self.memory, &self.cpu].into_iter().chain(&self.cpuacct).chain(&self.pids).chain(&self.devices);
        all.collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    pub fn create(&self) -> io::Result<()> {
        self.folders().try_for_each(fs::create_dir_all)
    }

    /// Fails while a process is in it.
    pub fn remove(&self) -> io::Result<()> {
        let groups = self.folders().filter(|folder| folder.exists()).flat_map(|folder| with_subgroups(folder));
        let removals: Vec<_> = groups.map(fs::remove_dir).collect();
        removals.into_iter().collect()
    }

    /// Moves the calling process in. It must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        // Moving only the calling thread spares the kernel a global lock that takes milliseconds.
        let file = if self.unified { "cgroup.procs" } else { "tasks" };
        self.folders().try_for_each(|folder| write(folder, file, 0))
    }

    /// May block while the kernel frees memory. A memory limit below what is in use kills nothing:
    /// it fails, and leaves the former one.
    pub fn limit(&self, limits: Limits) -> io::Result<()> {
        let cores = u64::from(limits.cores.max(1));
        let bytes = (limits.memory_mb.max(MIN_MEMORY_MB) + KEEPER_MEMORY_MB) << 20;
        let quota = cores * CPU_PERIOD_US;
        if let Some(pids) = &self.pids {
            // The kernel takes no figure above its largest pid.
            write(pids, "pids.max", (cores * TASKS_PER_CORE).min(1 << 22))?;
        }
        if self.unified {
            write(&self.cpu, "cpu.max", format!("{quota} {CPU_PERIOD_US}"))?;
            let stat = read(&self.memory, "memory.stat");
            if ["anon", "shmem"].into_iter().filter_map(|name| figure(&stat, name)).sum::<u64>() > bytes {
                return Err(io::ErrorKind::ResourceBusy.into());
            }
            write(&self.memory, "memory.max", bytes)?;
            return write_if_present(&self.memory, "memory.swap.max", 0);
        }
        // v1 refuses a quota above the parent's, which then is the limit.
        write_if_present(&self.cpu, "cpu.cfs_quota_us", quota).or_else(|_| write(&self.cpu, "cpu.cfs_quota_us", -1))?;
        write_if_present(&self.memory, "memory.swappiness", 0)?;
        // The limit with swap may never be below the one without, so which goes first depends on the direction.
        let with_swap = || write_if_present(&self.memory, "memory.memsw.limit_in_bytes", bytes);
        let without = || write(&self.memory, "memory.limit_in_bytes", bytes);
        without().or_else(|_| with_swap().and_then(|()| without()))?;
        with_swap()
    }

    /// Makes it give way to all else that wants the CPU. A process's own priority counts only within its group.
    pub fn give_way(&self) {
        let top = self.cpu.parent().filter(|parent| self.unified && parent.ends_with(TOP_GROUP));
        let (file, least) = if self.unified { ("cpu.weight", 1) } else { ("cpu.shares", 2) };
        top.into_iter().chain([&*self.cpu]).for_each(|group| _ = write(group, file, least));
    }

    /// Before the final kill, so that no process escapes it by forking.
    pub fn forbid_new_processes(&self) {
        let _ = self.pids.as_ref().map(|pids| write(pids, "pids.max", 0));
    }

    pub fn processes(&self) -> Vec<i32> {
        let lists: String = with_subgroups(&self.memory).iter().map(|group| read(group, "cgroup.procs")).collect();
        // v2 lists a process of another pid namespace as 0.
        lists.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect()
    }

    pub fn usage(&self) -> Usage {
        let number = |folder: &Path, file| read(folder, file).trim().parse::<u64>().ok();
        let (cpu_us, bytes) = if self.unified {
            let peak = number(&self.memory, "memory.peak").or_else(|| number(&self.memory, "memory.current"));
            (figure(&read(&self.cpu, "cpu.stat"), "usage_usec"), peak)
        } else {
            let cpu_ns = self.cpuacct.as_ref().and_then(|folder| number(folder, "cpuacct.usage"));
            (cpu_ns.map(|ns| ns / 1000), number(&self.memory, "memory.max_usage_in_bytes"))
        };
        let (now, droppable) = if self.unified {
            ("memory.current", "inactive_file")
        } else {
            ("memory.usage_in_bytes", "total_inactive_file")
        };
        let droppable = figure(&read(&self.memory, "memory.stat"), droppable).unwrap_or(0);
        Usage {
            cpu_ms: cpu_us.unwrap_or(0) / 1000,
            peak_memory_mb: bytes.unwrap_or(0).div_ceil(1 << 20),
            memory_mb: number(&self.memory, now).unwrap_or(0).saturating_sub(droppable).div_ceil(1 << 20),
        }
    }

    /// How many of its processes the kernel has killed for want of memory. Any account can read this.
    pub fn oom_kills(&self) -> u64 {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        figure(&read(&self.memory, file), "oom_kill").unwrap_or(0)
    }
}

fn offers(group: &Path, controller: &str) -> bool {
    read(group, "cgroup.controllers").split_whitespace().any(|name| name == controller)
}

/// Gives a v2 group's controllers to its children.
fn hand_down(group: &Path) -> Result<(), String> {
    if !offers(group, "memory") || !offers(group, "cpu") {
        return Err(format!("the memory and cpu controllers are not delegated to {}", group.display()));
    }
    let controllers = if offers(group, "pids") { "+cpu +memory +pids" } else { "+cpu +memory" };
    write(group, "cgroup.subtree_control", controllers).map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => format!("other processes share the cgroup {}", group.display()),
        _ => cannot_write(group, &error),
    })
}

/// Innermost first. A job of the agent's own account can make subgroups, as container runtimes do.
fn with_subgroups(group: &Path) -> Vec<PathBuf> {
    // A folder has two links, and one for each folder in it.
    let is_leaf = group.metadata().is_ok_and(|folder| folder.nlink() == 2);
    let entries = (!is_leaf).then(|| fs::read_dir(group)).into_iter().flatten().flatten().flatten();
    let subgroups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    subgroups.flat_map(|entry| with_subgroups(&entry.path())).chain([group.to_owned()]).collect()
}

fn read(folder: &Path, file: &str) -> String {
    super::read(folder.join(file))
}

fn write(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).truncate(true).open(folder.join(file))?.write_all(value.to_string().as_bytes())
}

/// For files that depend on how the kernel was built or started.
fn write_if_present(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    write(folder, file, value)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn cannot_write(folder: &Path, error: &io::Error) -> String {
    format!("the agent cannot write to {} ({})", folder.display(), cause(error))
}

/// These use a folder of plain files in place of the v2 tree, so they show what is read and written.
#[cfg(test)]
mod tests {
    use super::*;

    fn fill(folder: &Path, files: &[(&str, &str)]) {
        fs::create_dir_all(folder).unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    }

    fn claim(tree: &Path, own: &str) -> Result<Cgroup, String> {
        let mountinfo = format!("30 23 0:26 / {} rw - cgroup2 cgroup2 rw\n", tree.display());
        Cgroup::claim(&Mounts::new(mountinfo, format!("0::{own}\n")), true, "probe")
    }

    #[test]
    fn in_a_v2_container_the_agent_moves_to_a_leaf_and_finds_the_same_parent_after_a_restart() {
        let tree = tempfile::tempdir().unwrap();
        let unit = tree.path().join("unit");
        fill(
            &unit,
            &[("cgroup.controllers", "cpu io memory pids\n"), ("cgroup.subtree_control", ""), ("cgroup.type", "")],
        );
        fill(&unit.join(AGENT_LEAF), &[("cgroup.procs", "")]);
        let parent = claim(tree.path(), "/unit").unwrap();
        assert_eq!(read(&unit.join(AGENT_LEAF), "cgroup.procs"), "0");
        assert_eq!(read(&unit, "cgroup.subtree_control"), "+cpu +memory +pids");
        assert!(!unit.join("probe").exists());
        assert_eq!(claim(tree.path(), "/unit/nodehouse-agent"), Ok(parent));
    }

    #[test]
    fn processes_in_a_jobs_own_subgroups_are_the_jobs() {
        let tree = tempfile::tempdir().unwrap();
        fill(tree.path(), &[("cgroup.procs", "7\n0\n")]);
        fill(&tree.path().join("container/inner"), &[("cgroup.procs", "8\n")]);
        let folder = tree.path().to_owned();
        let group =
            Cgroup { unified: true, memory: folder.clone(), cpu: folder, cpuacct: None, pids: None, devices: None };
        assert_eq!(group.processes(), [8, 7]);
    }

    #[test]
    fn a_v2_tree_without_the_controllers_is_refused_by_name() {
        let tree = tempfile::tempdir().unwrap();
        fill(tree.path(), &[("cgroup.controllers", "hugetlb\n")]);
        assert!(claim(tree.path(), "/").unwrap_err().contains("memory and cpu controllers"));
    }

    #[test]
    fn v2_limits_are_written_and_never_shrink_below_what_is_in_use() {
        let tree = tempfile::tempdir().unwrap();
        let files = [("cgroup.controllers", "cpu memory pids\n"), ("cgroup.subtree_control", "")];
        [tree.path(), &tree.path().join(TOP_GROUP)].into_iter().for_each(|group| fill(group, &files));
        let group = claim(tree.path(), "/user.slice/session.scope").unwrap().child("job");
        let folder = tree.path().join("nodehouse/job");
        let limits = ["cpu.max", "memory.max", "memory.swap.max", "pids.max"];
        fill(&folder, &limits.map(|name| (name, "max")));
        fill(&folder, &[("memory.stat", "anon 104857600\ninactive_file 1048576\n"), ("memory.peak", "209715200\n")]);
        fill(&folder, &[("memory.current", "105906176\n")]);
        fill(&folder, &[("cpu.stat", "usage_usec 2500000\n"), ("memory.events", "oom 3\noom_kill 2\n")]);
        group.limit(Limits { cores: 2, memory_mb: 1016 }).unwrap();
        assert_eq!(limits.map(|name| read(&folder, name)), ["200000 100000", "1073741824", "0", "8192"]);
        assert!(group.limit(Limits { cores: 1, memory_mb: 50 }).is_err());
        assert_eq!(limits.map(|name| read(&folder, name)), ["100000 100000", "1073741824", "0", "4096"]);
        assert_eq!(group.usage(), Usage { cpu_ms: 2500, peak_memory_mb: 200, memory_mb: 100 });
        assert_eq!(group.oom_kills(), 2);
    }
}
