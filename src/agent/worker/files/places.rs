//! The user's folders and the room in each: the disk's, the kernel's quotas, or what the site's command says.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use tokio::sync::Mutex;

use super::fault::Doing;
use super::scope::Scope;
use super::spot::Status;
use super::{Result, login, threads};
use crate::agent::os;
use crate::link::worker::FaultKind;
use crate::model::files::{Place, Places, Room};
use crate::model::{os_text, shorten};

const MAX_PLACES: usize = 40;
const REPORT_KEPT: Duration = Duration::from_secs(60);

/// One line of the site's command.
#[derive(Clone, Debug, PartialEq)]
struct Quota {
    path: String,
    bytes: Option<Room>,
    files: Option<Room>,
}

type Report = Result<Vec<Quota>, String>;

pub async fn survey(
    scope: &Arc<Scope>,
    folders: Vec<String>,
    also: Option<String>,
    command: Option<String>,
) -> Result<Places> {
    let home = scope.resolve("~");
    // Looking groups up may block.
    let named = threads::spawn({
        let (scope, home) = (scope.clone(), home.clone());
        move || [Vec::from_iter(scope.top(&home).map(|_| home)), scope.fill_in(&folders), scope.roots().into()].concat()
    });
    let (named, report) = join(named.doing("look at", &home)?, report(scope, command)).await;
    let quotas = report.as_deref().unwrap_or_default().iter().map(|quota| (scope.resolve(&quota.path), quota));
    let quotas: Vec<_> = quotas.collect();
    let mut paths = Vec::<PathBuf>::new();
    for path in named.into_iter().flatten().chain(quotas.iter().map(|(path, _)| path.clone())) {
        if !paths.contains(&path) && paths.len() < MAX_PLACES {
            paths.push(path);
        }
    }
    let also = also.map(|path| scope.resolve(&path)).filter(|path| !paths.contains(path));
    let places = join_all(paths.iter().chain(&also).map(async |path| {
        let measured = scope.sibling().watch(os_text::encode(path), measure).await;
        let is_home = *path == home;
        let mut place = Place {
            path: os_text::encode(path),
            is_home,
            is_visited: also.as_ref() == Some(path),
            bytes: None,
            files: None,
            problem: None,
        };
        match measured {
            Ok(rooms) => [place.bytes, place.files] = rooms,
            // A site's list is for everybody, and not everybody has each folder.
            Err(fault) if !is_home && matches!(fault.kind, FaultKind::NotFound | FaultKind::Denied) => return None,
            Err(fault) => place.problem = Some(fault.message),
        }
        let over = quotas.iter().filter(|(top, _)| path.starts_with(top));
        for (_, quota) in over {
            (place.bytes, place.files) = (tightest([place.bytes, quota.bytes]), tightest([place.files, quota.files]));
        }
        Some(place)
    }));
    let items = places.await.into_iter().flatten().collect();
    Ok(Places { items, quota_problem: report.as_ref().err().cloned() })
}

fn tightest<const N: usize>(rooms: [Option<Room>; N]) -> Option<Room> {
    rooms.into_iter().flatten().min_by_key(|room| (room.left(), !room.is_quota))
}

fn room(used: u64, limit: u64, is_quota: bool) -> Option<Room> {
    (limit > 0).then_some(Room { used, limit, is_quota })
}

/// Bytes, then files.
fn measure(scope: &Scope, path: &Path) -> Result<[Option<Room>; 2]> {
    let folder = scope.folder(path).doing("open", path)?;
    let status = folder.spot(".").status().doing("open", path)?;
    let disk = rustix::fs::fstatvfs(&folder.fd).doing("measure", path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    let used = disk.f_blocks.saturating_sub(disk.f_bfree);
    let whole = [
        room(bytes(used), bytes(used.saturating_add(disk.f_bavail)), false),
        room(disk.f_files.saturating_sub(disk.f_ffree), disk.f_files, false),
    ];
    let [own, group] = kernel_quotas(&status).unwrap_or_default();
    Ok([0, 1].map(|which| tightest([whole[which], own[which], group[which]])))
}

/// The user's, and that of the group which new files get. A project's shows as the size of the disk.
fn kernel_quotas(folder: &Status) -> Option<[[Option<Room>; 2]; 2]> {
    let (mounts, number) = (os::read("/proc/self/mountinfo"), format!("{}:{}", folder.device.0, folder.device.1));
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number))?;
    let device = CString::new(mount.split_once(" - ")?.1.split(' ').nth(1)?).ok()?;
    let group = if folder.mode & 0o2000 == 0 { rustix::process::getegid().as_raw() } else { folder.gid };
    // USRQUOTA and GRPQUOTA.
    Some([(0, rustix::process::geteuid().as_raw()), (1, group)].map(|(kind, id)| {
        // SAFETY: all zeroes is a valid dqblk, which is what Q_GETQUOTA fills. On failure it stays so: no limits.
        let quota = unsafe {
            let mut quota: libc::dqblk = std::mem::zeroed();
            libc::quotactl(libc::QCMD(libc::Q_GETQUOTA, kind), device.as_ptr(), id as _, (&raw mut quota).cast());
            quota
        };
        let limit = |soft: u64, hard: u64| if soft > 0 { soft } else { hard };
        [
            room(quota.dqb_curspace, limit(quota.dqb_bsoftlimit, quota.dqb_bhardlimit).saturating_mul(1024), true),
            room(quota.dqb_curinodes, limit(quota.dqb_isoftlimit, quota.dqb_ihardlimit), true),
        ]
    }))
}

async fn report(scope: &Scope, command: Option<String>) -> Report {
    static LAST: Mutex<Option<(String, Instant, Report)>> = Mutex::const_new(None);
    let Some(command) = command else { return Ok(Vec::new()) };
    let mut last = LAST.lock().await;
    if let Some((_, _, report)) = last.as_ref().filter(|(ran, at, _)| *ran == command && at.elapsed() < REPORT_KEPT) {
        return report.clone();
    }
    let output = login::output_of(&scope.worker.account, &command).await.map_err(|error| error.to_string());
    let report = output.and_then(|text| parse(&text)).map_err(|why| format!("The site's quota command failed: {why}."));
    last.insert((command, Instant::now(), report)).2.clone()
}

/// Lines of `PATH BYTES BYTE_LIMIT FILES FILE_LIMIT`.
fn parse(text: &str) -> Report {
    let line = |line: &str| {
        let (mut path, mut figures) = (line, [0; 4]);
        for (figure, base) in figures.iter_mut().zip([1024.0, 1024.0, 1000.0, 1000.0]).rev() {
            let (rest, word) = path.rsplit_once(char::is_whitespace)?;
            (path, *figure) = (rest.trim_end(), amount(word, base)?);
        }
        let [bytes, files] = [room(figures[0], figures[1], true), room(figures[2], figures[3], true)];
        path.starts_with(['/', '~']).then(|| Quota { path: path.into(), bytes, files })
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let unfit = |text| format!("{:?} is not PATH BYTES LIMIT FILES LIMIT", shorten(text, 80));
    lines.take(MAX_PLACES).map(|text| line(text).ok_or_else(|| unfit(text))).collect()
}

/// `1500`, `1.5G` or, as quota tools mark an excess, `1.5G*`. A dash is none.
fn amount(word: &str, base: f64) -> Option<u64> {
    let word = if word == "-" { "0" } else { word.trim_end_matches('*') };
    let number = word.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = word[number.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|it| *it == unit.trim_end_matches(['I', 'B']))?;
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| (number * base.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_report_is_read_as_quota_tools_write_it() {
        let quotas = parse("\u{feff}/data/my lab  1.5G*\t1GiB 12k -\r\n\n~ 0 0 3 4\n").unwrap();
        assert_eq!(quotas[0], Quota { path: "/data/my lab".into(), bytes: room(3 << 29, 1 << 30, true), files: None });
        assert_eq!(quotas[1], Quota { path: "~".into(), bytes: None, files: room(3, 4, true) });
        assert!(parse("Filesystem used limit files limit").unwrap_err().contains("Filesystem used"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_line_is_read_or_quoted(line in "[/~a]( [-0-9.*kGé]{0,3}){0,5}") {
            prop_assert!(parse(&line).map_or_else(|why| why.contains(line.trim()), |quotas| quotas.len() == 1));
        }
    }
}
