//! How full disks are, for the check and for the alert.

use std::path::Path;

use super::Outcome;
use crate::model::check::Verdict;
use crate::model::reading::Disk;
use crate::model::units;

/// The one that holds the head's data folder. None if it cannot be measured.
pub async fn head_disk(folder: &Path) -> Vec<Disk> {
    let (mount, folder) = (folder.display().to_string(), folder.to_owned());
    let measured = tokio::task::spawn_blocking(move || rustix::fs::statvfs(&folder)).await;
    Vec::from_iter(measured.ok().and_then(Result::ok).map(|it| {
        let [used_mb, free_mb] = [it.f_blocks - it.f_bfree, it.f_bavail].map(|blocks| (blocks * it.f_frsize) >> 20);
        Disk { mount, size_mb: used_mb + free_mb, used_mb }
    }))
}

fn described(disk: &Disk) -> String {
    format!("{} is {:.0}% full, of {}.", disk.mount, disk.percent().floor(), units::memory(disk.size_mb))
}

pub fn full_disks(disks: &[Disk], limit_percent: u32) -> Option<String> {
    let full: Vec<_> = disks.iter().filter(|disk| disk.percent() >= limit_percent.into()).map(described).collect();
    (!full.is_empty()).then(|| full.join(" "))
}

pub(super) fn judge(disks: &[Disk], limit_percent: u32) -> Option<Outcome> {
    let fullest = disks.iter().max_by(|one, other| one.percent().total_cmp(&other.percent()))?;
    Some(full_disks(disks, limit_percent).map_or((Verdict::Passed, described(fullest)), |full| (Verdict::Failed, full)))
}
