//! The login environment of an account's last job on this node, which spares the next jobs a login shell.
//! It is used again only if two logins in a row gave the same, and no file that the second named has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Serialize};

use super::environment::{Variables, bare, decoded, encoded};
use crate::agent::os::account::Account;
use crate::link::frame;
use crate::model::os_text;
use crate::model::spec::Environment;

/// What a login learns from programs, such as a module's default version, is not watched, and may be this old.
const LIFE_MS: i64 = 60_000;
/// File systems keep coarse times, so a file that changed this shortly before a login may have changed during it.
const SETTLED_MS: i64 = 20;
/// For another job's login, which may spare this one its own. That job may be suspended.
const TURN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_WATCHED: usize = 2000;
/// Those that bash reads of its own accord, here or on other systems.
const START_FILES: [&str; 6] =
    ["/etc/profile", "/etc/bash.bashrc", ".bash_profile", ".bash_login", ".profile", ".bashrc"];

/// A file's inode, and when it last changed in any way, in nanoseconds. None if it is not there.
type Stamp = Option<(u64, i64)>;

#[derive(Serialize, Deserialize)]
struct Entry {
    at_ms: i64,
    /// What the shell was started with.
    setting: (Environment, Vec<u32>),
    variables: Environment,
    trust: Trust,
}

#[derive(Serialize, Deserialize)]
enum Trust {
    SeenOnce,
    /// Two logins differed, as when each makes a folder or starts an agent of its own.
    Unsteady,
    Steady(BTreeMap<String, Stamp>),
}

/// `log_in` is told whether to trace the shell, and gives its variables with any trace.
pub fn reuse_or(
    file: &File,
    account: &Account,
    log_in: impl Fn(bool) -> Option<(Variables, Option<Vec<u8>>)>,
) -> Option<Variables> {
    let Some(turn) = Turn::take(file) else { return Some(log_in(false)?.0) };
    let at_ms = Timestamp::now().as_millisecond();
    let groups = nix::unistd::getgroups().unwrap_or_default().into_iter().chain([nix::unistd::getgid()]);
    let setting = (encoded(&bare(account)), groups.map(|group| group.as_raw()).collect());
    let last = load(file).filter(|last| last.setting == setting && (0..2 * LIFE_MS).contains(&(at_ms - last.at_ms)));
    let (is_fresh, is_renewal) = last
        .as_ref()
        .map_or((false, false), |last| (at_ms - last.at_ms < LIFE_MS, !matches!(last.trust, Trust::SeenOnce)));
    let first = match last {
        Some(Entry { trust: Trust::Unsteady, .. }) if is_fresh => {
            drop(turn);
            return Some(log_in(false)?.0);
        }
        Some(Entry { trust: Trust::Steady(files), variables, .. })
            if is_fresh && files.iter().all(|(path, former)| stamp(&account.home, path) == *former) =>
        {
            return Some(decoded(&variables).collect());
        }
        last => last.filter(|last| !matches!(last.trust, Trust::Unsteady)).map(|last| last.variables),
    };
    // A trace has little room for a login's errors, which may itself have made the difference.
    let repeated = first.as_ref().and_then(|first| log_in(true).filter(|(variables, _)| encoded(variables) == *first));
    let (variables, trace) = repeated.or_else(|| log_in(false))?;
    let mut entry = Entry { at_ms, setting, variables: encoded(&variables), trust: Trust::SeenOnce };
    if let Some(first) = first {
        let named = trace.map(|trace| named_in(&trace)).filter(|named| named.len() <= MAX_WATCHED);
        let files =
            named.map(|named| BTreeMap::from_iter(named.into_iter().map(|it| (it.clone(), stamp(&account.home, &it)))));
        let is_settled = |stamp: &Stamp| stamp.is_none_or(|(_, changed)| changed / 1_000_000 < at_ms - SETTLED_MS);
        entry.trust = match files.filter(|_| first == entry.variables) {
            Some(files) if files.values().all(is_settled) => Trust::Steady(files),
            Some(_) => Trust::SeenOnce,
            None if is_renewal => Trust::SeenOnce,
            None => Trust::Unsteady,
        };
    }
    save(file, &entry);
    Some(variables)
}

/// One job at a time looks at the file and logs in, so that a burst of jobs needs no more logins than two in a row.
struct Turn<'a>(&'a File);

impl<'a> Turn<'a> {
    fn take(file: &'a File) -> Option<Self> {
        let began = Instant::now();
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            let waited = Some(began.elapsed()).filter(|waited| *waited < TURN_PATIENCE)?;
            std::thread::sleep(Duration::from_micros(200) + waited / 16);
        }
        Some(Self(file))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn load(file: &File) -> Option<Entry> {
    let mut bytes = vec![0; file.metadata().map_or(0, |file| file.len() as usize).min(frame::MAX_BYTES)];
    file.read_exact_at(&mut bytes, 0).and_then(|()| frame::decode(&mut &bytes[..], frame::MAX_BYTES)).ok()?
}

fn save(file: &File, entry: &Entry) {
    let bytes = frame::encoded(entry);
    let length = file.write_all_at(&bytes, 0).map_or(0, |()| bytes.len());
    let _ = file.set_len(length as u64);
}

fn stamp(home: &Path, path: &str) -> Stamp {
    // A file server is asked afresh, since the edit may have been made on another node.
    let (path, flags) = (home.join(os_text::decode(path)), AtFlags::STATX_FORCE_SYNC | AtFlags::NO_AUTOMOUNT);
    let file = rustix::fs::statx(CWD, path, flags, StatxFlags::INO | StatxFlags::CTIME).ok()?;
    Some((
        file.stx_ino,
        file.stx_ctime.tv_sec.saturating_mul(1_000_000_000).saturating_add(file.stx_ctime.tv_nsec.into()),
    ))
}

/// Every absolute path in the commands of bash's trace, and every file that they source, whether it is there or not.
fn named_in(trace: &[u8]) -> BTreeSet<String> {
    let mut named = BTreeSet::from(START_FILES.map(String::from));
    for line in trace.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"+")) {
        let words = shlex::bytes::split(line).unwrap_or_default();
        let is_source = words.get(1).is_some_and(|command| matches!(&command[..], b"." | b"source"));
        let paths =
            words.iter().enumerate().filter(|(index, word)| word.starts_with(b"/") || (is_source && *index == 2));
        let paths = paths.map(|(_, path)| OsStr::from_bytes(path));
        let is_volatile = |path: &Path| ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top));
        named.extend(paths.filter(|path| !is_volatile(Path::new(path))).map(os_text::encode));
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_trace_names_what_was_sourced_tested_and_read() {
        let trace = b"+ '[' -f /h/.aliases ']'\n++ . '/my files/env'\nnoise /x\n+ source local.sh a\n+++ cat /etc/site /proc/x\n";
        let named = Vec::from_iter(named_in(trace).into_iter().filter(|it| !START_FILES.contains(&it.as_str())));
        assert_eq!(named, ["/etc/site", "/h/.aliases", "/my files/env", "local.sh"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_line_of_a_trace_hides_the_next(noise: Vec<u8>) {
            prop_assert!(named_in(&[b"+ ", &noise[..], b"\n+ . /etc/site\n"].concat()).contains("/etc/site"));
        }
    }
}
