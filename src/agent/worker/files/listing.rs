//! One page of a folder of any size, in one pass and in memory for two pages.
//! Sorted by name, only the entries on the page are looked at closely.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nix::unistd::{Group, User};
use rustix::fs::{AtFlags, FileType};

use super::fault::Doing;
use super::scope::Scope;
use super::spot::{Folder, Status};
use super::{Result, part};
use crate::link::files::Browse;
use crate::model::files::{FileDetails, FileEntry, FileFacts, FileKind, FileOrder, Listing};
use crate::model::os_text;
use crate::model::wildcard::is_like;

pub fn describe(scope: &Scope, path: &Path) -> Result<FileDetails> {
    let spot = scope.target(path).doing("open", path)?;
    let status = if spot.name == "." { Status::of(&spot.folder.fd) } else { spot.status() }.doing("open", path)?;
    Ok(FileDetails {
        path: os_text::encode(path),
        top: os_text::encode(scope.top(path).unwrap_or(&spot.folder.path)),
        kind: kind_of(status.kind),
        facts: Names::default().facts(&status),
        writable: spot.check_writable().is_ok(),
    })
}

pub fn list(scope: &Scope, path: &Path, browse: &Browse) -> Result<Listing> {
    let folder = scope.folder(path).doing("list", path)?;
    let device = Status::of(&folder.fd).doing("list", path)?.device;
    let after = browse.cursor.as_deref().map(Key::from_cursor).transpose().doing("list", path)?;
    let (filter, limit) = (browse.filter.to_lowercase(), browse.limit as usize);
    let (mut total, mut hidden) = (0, 0);
    // One more than the page, to know whether another follows.
    let mut first = First { wanted: limit + 1, descending: browse.descending, keys: Vec::new(), is_cut: false };
    folder.each(|name, mut kind| {
        scope.tally.add(1, 0).doing("list", path)?;
        if part::is_part(name) && part::sweep(&folder.spot(name)) {
            return Ok(());
        }
        if !filter.is_empty() && !matches(&filter, &os_text::encode(name).to_lowercase()) {
            return Ok(());
        }
        if !browse.hidden && name.as_bytes().starts_with(b".") {
            hidden += 1;
            return Ok(());
        }
        total += 1;
        let mut figure = 0;
        if (browse.order != FileOrder::Name || kind == FileType::Unknown)
            && let Ok(status) = look(&folder, device, name, kind)
        {
            kind = status.kind;
            figure = match browse.order {
                FileOrder::Size if !status.is_folder() => status.size as i64,
                FileOrder::Modified => status.modified_at().as_microsecond(),
                _ => 0,
            };
        }
        let key = Key { kind, figure, name: name.as_bytes() };
        if after.as_ref().is_none_or(|after| key.compare(after, browse.descending).is_gt()) {
            first.offer(key);
        }
        Ok(())
    })?;
    first.cut();
    let next = (first.keys.len() > limit).then(|| first.keys[limit - 1].cursor());
    let (mut items, mut names) = (Vec::new(), Names::default());
    for Key { kind, name, .. } in first.keys.iter().take(limit) {
        scope.tally.add(1, 0).doing("list", path)?;
        let name = OsStr::from_bytes(name);
        let facts = look(&folder, device, name, *kind).ok().map(|status| names.facts(&status));
        let target = (*kind == FileType::Symlink).then(|| folder.spot(name).read_link().ok()).flatten();
        items.push(FileEntry {
            name: os_text::encode(name),
            kind: kind_of(*kind),
            facts,
            target: target.map(os_text::encode),
        });
    }
    Ok(Listing { path: os_text::encode(path), items, next, total, hidden })
}

/// What is mounted in the folder is described from the kernel's memory, so a hung mount does not hang its parent.
fn look(folder: &Folder, device: (u32, u32), name: &OsStr, kind: FileType) -> io::Result<Status> {
    if matches!(kind, FileType::Directory | FileType::Unknown) {
        let remembered = Status::at(&folder.fd, name, AtFlags::STATX_DONT_SYNC)?;
        if remembered.device != device {
            return Ok(remembered);
        }
    }
    folder.status_of(name)
}

fn kind_of(kind: FileType) -> FileKind {
    match kind {
        FileType::Directory => FileKind::Folder,
        FileType::RegularFile | FileType::Unknown => FileKind::File,
        FileType::Symlink => FileKind::Link,
        _ => FileKind::Special,
    }
}

/// Owners and groups, each looked up once.
#[derive(Default)]
struct Names {
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
}

impl Names {
    fn facts(&mut self, status: &Status) -> FileFacts {
        let user = |id: &u32| User::from_uid((*id).into()).ok().flatten().map_or(id.to_string(), |it| it.name);
        let group = |id: &u32| Group::from_gid((*id).into()).ok().flatten().map_or(id.to_string(), |it| it.name);
        FileFacts {
            size: status.size,
            modified_at: status.modified_at(),
            mode: format!("{:04o}", status.mode),
            owner: self.users.entry(status.uid).or_insert_with_key(user).clone(),
            group: self.groups.entry(status.gid).or_insert_with_key(group).clone(),
        }
    }
}

/// An entry's place in the order. As a cursor it stays valid while the folder changes.
struct Key<Name> {
    kind: FileType,
    figure: i64,
    name: Name,
}

impl<Name: AsRef<[u8]>> Key<Name> {
    fn compare(&self, other: &Key<Vec<u8>>, descending: bool) -> Ordering {
        let (name, other_name) = (self.name.as_ref(), other.name.as_slice());
        let order = self.figure.cmp(&other.figure).then_with(|| natural(name, other_name));
        let order = order.then_with(|| name.cmp(other_name));
        let folders_first = (self.kind != FileType::Directory).cmp(&(other.kind != FileType::Directory));
        folders_first.then(if descending { order.reverse() } else { order })
    }
}

impl Key<Vec<u8>> {
    fn cursor(&self) -> String {
        let is_folder = u8::from(self.kind == FileType::Directory);
        BASE64_URL_SAFE_NO_PAD.encode([&[is_folder], &self.figure.to_be_bytes()[..], &self.name].concat())
    }

    fn from_cursor(cursor: &str) -> io::Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap_or_default();
        let ([is_folder, figure @ ..], name) =
            bytes.split_first_chunk::<9>().ok_or_else(|| io::Error::other("the cursor is not the `next` of a page"))?;
        let kind = if *is_folder == 1 { FileType::Directory } else { FileType::RegularFile };
        Ok(Self { kind, figure: i64::from_be_bytes(*figure), name: name.into() })
    }
}

/// The first keys of all that are offered.
struct First {
    wanted: usize,
    descending: bool,
    keys: Vec<Key<Vec<u8>>>,
    /// Whether `keys` begins with `wanted` keys in order.
    is_cut: bool,
}

impl First {
    fn offer(&mut self, key: Key<&[u8]>) {
        if !self.is_cut || key.compare(&self.keys[self.wanted - 1], self.descending).is_lt() {
            self.keys.push(Key { kind: key.kind, figure: key.figure, name: key.name.into() });
        }
        if self.keys.len() == 2 * self.wanted {
            self.cut();
            self.is_cut = true;
        }
    }

    fn cut(&mut self) {
        self.keys.sort_by(|a, b| a.compare(b, self.descending));
        self.keys.truncate(self.wanted);
    }
}

/// Whatever the case of ASCII letters, and with `run9` before `run10`.
fn natural(mut a: &[u8], mut b: &[u8]) -> Ordering {
    fn number<'a>(text: &mut &'a [u8]) -> (usize, &'a [u8]) {
        let (digits, rest) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
        let digits = &digits[digits.iter().take_while(|c| **c == b'0').count()..];
        *text = rest;
        (digits.len(), digits)
    }
    loop {
        let order = match (a, b) {
            ([b'0'..=b'9', ..], [b'0'..=b'9', ..]) => number(&mut a).cmp(&number(&mut b)),
            ([x, a_rest @ ..], [y, b_rest @ ..]) => {
                (a, b) = (a_rest, b_rest);
                x.to_ascii_lowercase().cmp(&y.to_ascii_lowercase())
            }
            _ => return a.len().cmp(&b.len()),
        };
        if order.is_ne() {
            return order;
        }
    }
}

/// With a `*` the filter is a pattern for the whole name, and otherwise any part of it.
fn matches(filter: &str, name: &str) -> bool {
    if filter.contains('*') { is_like(filter, name) } else { name.contains(filter) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_sort_as_people_count() {
        let mut names = ["run10", "Run9", "run", "run09b", "a", "run9a"];
        names.sort_by(|a, b| natural(a.as_bytes(), b.as_bytes()));
        assert_eq!(names, ["a", "run", "Run9", "run9a", "run09b", "run10"]);
    }

    #[test]
    fn a_filter_is_a_part_or_a_pattern() {
        let found = ["out", "*.out", "job*1*t", "*.ou", "job-12.out*out"].map(|filter| matches(filter, "job-12.out"));
        assert_eq!(found, [true, true, true, false, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn pages_join_up_to_the_sorted_whole(
            names in prop::collection::hash_set("[aA019._]{1,4}", 1..60),
            wanted in 1..8usize,
            descending: bool,
        ) {
            let kind = |name: &str| if name.len() == 2 { FileType::Directory } else { FileType::RegularFile };
            let owned = |name: &String| Key { kind: kind(name), figure: 0, name: name.clone().into_bytes() };
            let mut whole: Vec<_> = names.iter().map(owned).collect();
            whole.sort_by(|a, b| a.compare(b, descending));
            let mut paged: Vec<Key<Vec<u8>>> = Vec::new();
            while paged.len() < names.len() {
                let after = paged.last().map(|last| Key::from_cursor(&last.cursor()).unwrap());
                let mut first = First { wanted, descending, keys: Vec::new(), is_cut: false };
                let keys = names.iter().map(|name| Key { kind: kind(name), figure: 0, name: name.as_bytes() });
                keys.filter(|key| after.as_ref().is_none_or(|after| key.compare(after, descending).is_gt()))
                    .for_each(|key| first.offer(key));
                first.cut();
                prop_assert!(!first.keys.is_empty());
                paged.extend(first.keys);
            }
            prop_assert!(paged.iter().map(|key| &key.name).eq(whole.iter().map(|key| &key.name)));
        }
    }
}
