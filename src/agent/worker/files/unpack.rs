//! Unpacking into a hidden folder, which gets a free name once it is whole. So an archive overwrites nothing,
//! writes nowhere else, and leaves nothing behind if it fails.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode};

use super::fault::{Doing, display};
use super::pack::MAX_ZIP_ENTRIES;
use super::spot::{Folder, Spot};
use super::tree::{self, Counted, MAX_DEPTH, Tally};
use super::{Result, part, pour};
use crate::link::files::CHUNK_BYTES;
use crate::model::files::{MAX_PATH_BYTES, archive_stem};
use crate::model::{os_text, units};

/// Formats that the node's own programs read, by how they begin.
const PROGRAMS: [(&[u8], &str); 3] = [(b"BZh", "bzip2"), (b"\xfd7zXZ\0", "xz"), (b"\x28\xb5\x2f\xfd", "zstd")];
const TAR_BLOCK_BYTES: u64 = 512;

pub fn unpack(tally: &Tally, archive: &Spot, beside: &Spot) -> Result<()> {
    let path = beside.path();
    let (file, _) = archive.open().doing("read", &path)?;
    let name = os_text::encode(&beside.name);
    let stem = archive_stem(&name).map_or(beside.name.clone(), os_text::decode);
    let hidden = part::numbered(&beside.folder, part::random());
    let top =
        hidden.make_folder(Mode::from(0o777)).and_then(|()| hidden.enter()).doing("write in", &beside.folder.path)?;
    let unpacked = Unpacker { tally, top: top.clone() }.read(file, &stem).doing("unpack", &path).and_then(|()| {
        let (mut only, mut count) = (None, 0);
        top.each(|name, _| {
            (only, count) = (Some(top.spot(name)), count + 1);
            Ok(())
        })?;
        // Most archives bring a folder of their own.
        let (from, name) = only.filter(|_| count == 1).map_or((hidden.clone(), stem), |only| (only.clone(), only.name));
        let place = || from.rename(&beside.folder.spot(name).or_numbered(from.status()?.is_folder())?, false);
        place().doing("unpack", &path)
    });
    _ = tree::delete(&Tally::default(), &hidden, 0);
    unpacked
}

/// By its checksum, since the oldest format has no other mark.
fn is_tar_header(block: &[u8]) -> bool {
    block.len() as u64 == TAR_BLOCK_BYTES && {
        let header = tar::Header::from_byte_slice(block);
        let mut summed = header.clone();
        summed.set_cksum();
        header.cksum().ok() == summed.cksum().ok()
    }
}

struct Unpacker<'a> {
    tally: &'a Tally,
    top: Folder,
}

impl Unpacker<'_> {
    fn read(&self, file: File, stem: &OsStr) -> io::Result<()> {
        let mut start = [0; 8];
        _ = file.read_at(&mut start, 0)?;
        if start.starts_with(b"PK") {
            return self.zip(file);
        }
        let Some((_, program)) = PROGRAMS.iter().find(|(magic, _)| start.starts_with(magic)) else {
            self.tally.bytes_total.fetch_add(file.metadata()?.len(), Relaxed);
            let counted = Counted(self.tally, file);
            return match start.starts_with(b"\x1f\x8b") {
                true => self.stream(flate2::read::MultiGzDecoder::new(counted), Some(stem)),
                false => self.stream(counted, None),
            };
        };
        let mut command = Command::new(program);
        command.arg("-dc").stdin(file).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|_| io::Error::other(format!("{program} is not installed here")))?;
        let read = self.stream(Counted(self.tally, child.stdout.take().expect("it is piped")), Some(stem));
        let is_sound = child.wait()?.success();
        read.and(if is_sound { Ok(()) } else { Err(io::Error::other(format!("{program} finds it damaged"))) })
    }

    /// A tar archive or, if it was compressed, any one file.
    fn stream(&self, mut bytes: impl Read, lone_name: Option<&OsStr>) -> io::Result<()> {
        let mut first = Vec::new();
        bytes.by_ref().take(TAR_BLOCK_BYTES).read_to_end(&mut first)?;
        let is_tar = is_tar_header(&first) || (lone_name.is_none() && first == [0; TAR_BLOCK_BYTES as usize]);
        let mut bytes = BufReader::with_capacity(CHUNK_BYTES, first.as_slice().chain(bytes));
        match lone_name {
            _ if is_tar => self.tar(&mut bytes)?,
            Some(name) => self.file(name.as_bytes(), 0o666, None, &mut bytes).map(drop)?,
            None => return Err(io::Error::other("it is not a zip or tar archive, nor compressed")),
        }
        // The checksum comes last.
        io::copy(&mut bytes, &mut io::sink()).map(drop)
    }

    fn tar(&self, bytes: impl BufRead) -> io::Result<()> {
        for entry in tar::Archive::new(bytes).entries()? {
            let mut entry = entry?;
            let (name, target) =
                (entry.path_bytes().into_owned(), entry.link_name_bytes().unwrap_or_default().into_owned());
            let (mode, seconds, size) = (entry.header().mode()?, entry.header().mtime()?, entry.size());
            use tar::EntryType::*;
            match entry.header().entry_type() {
                Directory => self.folder(&name, mode)?,
                Symlink => self.vacated(&name)?.make_link(OsStr::from_bytes(&target))?,
                Link if target == name => {}
                Link => {
                    let (from, to) = (self.spot(&target)?, self.vacated(&name)?);
                    rustix::fs::linkat(&from.folder.fd, &from.name, &to.folder.fd, &to.name, AtFlags::empty())?;
                }
                Regular | Continuous | GNUSparse => {
                    if self.file(&name, mode, Some(seconds), &mut entry)? < size {
                        return Err(io::Error::other("it ends in the middle of a file"));
                    }
                }
                XGlobalHeader => {}
                _ => {
                    let special = Err::<(), _>(io::Error::other("it is not a file, a folder or a link"));
                    _ = self.tally.tolerate(special.doing("unpack", Path::new(OsStr::from_bytes(&name))));
                }
            }
        }
        Ok(())
    }

    fn zip(&self, file: impl Read + Seek) -> io::Result<()> {
        let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|error| match error {
            zip::result::ZipError::InvalidArchive(_) => io::Error::other("the archive is damaged or cut short"),
            other => other.into(),
        })?;
        if zip.len() as u64 > MAX_ZIP_ENTRIES {
            return Err(io::Error::other(format!("it has over {} entries", units::grouped(MAX_ZIP_ENTRIES))));
        }
        self.tally.bytes_total.fetch_add(zip.decompressed_size().unwrap_or_default() as u64, Relaxed);
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index)?;
            let mut name = entry.name_raw().to_vec();
            let mut mode = entry.unix_mode();
            if entry.system() != zip::System::Unix {
                // Some Windows programs separate folders so.
                name.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
                mode = None;
            }
            let mode = mode.filter(|mode| mode & 0o777 != 0);
            if name.ends_with(b"/") {
                self.folder(&name, mode.unwrap_or(0o777))?;
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                entry.take(MAX_PATH_BYTES as u64).read_to_end(&mut target)?;
                self.vacated(&name)?.make_link(&OsString::from_vec(target))?;
            } else {
                let seconds = entry.last_modified().and_then(seconds_of);
                self.file(&name, mode.unwrap_or(0o666), seconds, &mut Counted(self.tally, &mut entry))?;
            }
        }
        Ok(())
    }

    /// Makes the folders on the way, and goes through no link. As with tar, a leading slash is dropped.
    fn spot(&self, name: &[u8]) -> io::Result<Spot> {
        let path = Path::new(OsStr::from_bytes(name));
        let refuse = |why| io::Error::other(format!("its entry {} {why}", display(path)));
        let mut spot = self.top.spot(".");
        for (depth, part) in path.components().enumerate() {
            match part {
                Component::ParentDir => return Err(refuse("leads out of it")),
                _ if depth + 1 >= MAX_DEPTH => return Err(refuse("lies too deep")),
                Component::Normal(name) => {
                    let folder = match spot.enter() {
                        Err(error) if error.kind() == ErrorKind::NotFound => {
                            spot.make_folder(Mode::from(0o777)).and_then(|()| spot.enter())
                        }
                        Err(error) if error.kind() == ErrorKind::NotADirectory => {
                            Err(refuse("lies behind a link or a file"))
                        }
                        other => other,
                    };
                    spot = folder?.spot(name);
                }
                _ => {}
            }
        }
        Ok(spot)
    }

    /// Of two entries with one name, the later counts.
    fn vacated(&self, name: &[u8]) -> io::Result<Spot> {
        self.tally.add(1, 0)?;
        self.spot(name).inspect(|spot| _ = spot.unlink())
    }

    fn folder(&self, name: &[u8], mode: u32) -> io::Result<()> {
        let made = self.vacated(name)?.make_folder(Mode::from(mode & 0o777 | 0o700));
        made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
    }

    /// Gives its size.
    fn file(&self, name: &[u8], mode: u32, seconds: Option<u64>, content: &mut dyn Read) -> io::Result<u64> {
        let mut file = self.vacated(name)?.create(Mode::from(mode & 0o777))?;
        pour(&mut BufReader::with_capacity(64 << 10, content), &mut file)?;
        let modified = seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
        _ = modified.map(|time| file.set_modified(time));
        let size = file.stream_position()?;
        part::close(file).map(|()| size)
    }
}

/// A zip's times name no zone.
fn seconds_of(at: zip::DateTime) -> Option<u64> {
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|it| it as i8);
    let civil = jiff::civil::DateTime::new(at.year() as i16, month, day, hour, minute, second, 0).ok()?;
    jiff::tz::TimeZone::system().to_timestamp(civil).ok()?.as_second().try_into().ok()
}
