//! Where this process's own cgroups are, from the mount table.

use std::path::{Path, PathBuf};

use super::read;

pub struct Mounts {
    mountinfo: String,
    membership: String,
}

impl Mounts {
    pub fn read() -> Self {
        Self::new(read("/proc/self/mountinfo"), read("/proc/self/cgroup"))
    }

    pub fn new(mountinfo: String, membership: String) -> Self {
        Self { mountinfo, membership }
    }

    /// The folder of this process's group under a v1 controller or, with none, in the v2 tree.
    pub fn own_group(&self, controller: Option<&str>) -> Option<PathBuf> {
        let is_listed = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
        let group = self.membership.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            is_listed(controllers).then_some(group)
        })?;
        // A later mount hides an earlier one.
        self.mountinfo.lines().rev().find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let fits = match source.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup", _, options] => controller.is_some() && is_listed(options),
                ["cgroup2", ..] => controller.is_none(),
                _ => false,
            };
            let mut fields = mount.split(' ').skip(3).map(|field| field.replace("\\040", " "));
            let (root, point) = (fields.next()?, fields.next()?);
            let below = Path::new(group).strip_prefix(root).ok().filter(|_| fits)?;
            Some(Path::new(&point).components().chain(below.components()).collect())
        })
    }

    /// The least memory limit on this process, in bytes.
    pub fn memory_limit(&self) -> Option<u64> {
        let (group, file) = match self.own_group(Some("memory")) {
            Some(group) => (group, "memory.limit_in_bytes"),
            None => (self.own_group(None)?, "memory.max"),
        };
        group.ancestors().filter_map(|group| read(group.join(file)).trim().parse().ok()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn groups_are_found_on_a_hybrid_host_and_in_a_container() {
        let mounts = Mounts::new(
            "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
             40 36 0:36 /docker/1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n\
             46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                .into(),
            "4:memory:/docker/1\n2:cpu,cpuacct:/a:b\n0::/agent.service\n".into(),
        );
        assert_eq!(mounts.own_group(Some("cpu")), Some("/sys/fs/cgroup/cpu,cpuacct/a:b".into()));
        assert_eq!(mounts.own_group(Some("memory")), Some("/sys/fs/cgroup/memory".into()));
        assert_eq!(mounts.own_group(None), Some("/sys/fs/cgroup/unified/agent.service".into()));
        assert_eq!(mounts.own_group(Some("pids")), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_table_without_cgroups_gives_no_group(table in "[0-9/ :\n-]{0,80}") {
            prop_assert_eq!(Mounts::new(table, "0::/\n".into()).own_group(None), None);
        }
    }
}
