//! Writing zip and tar archives, to a file or as a download. Links are stored as links.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use rustix::fs::{FileType, Mode, OFlags};
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

use super::fault::{Doing, cannot};
use super::scope::Scope;
use super::spot::{Spot, Status};
use super::tree::{Counted, Tally, walk};
use super::{Result, part};
use crate::link::files::CHUNK_BYTES;
use crate::model::files::ArchiveFormat;
use crate::model::{os_text, units};

/// A zip's index is held in memory.
pub const MAX_ZIP_ENTRIES: u64 = 500_000;
/// In a download, this file tells what could not be read.
const LEFT_OUT: &str = "LEFT-OUT.txt";
/// From here, with room for data that deflating makes larger.
const ZIP64_BYTES: u64 = 3 << 30;

trait Archive {
    fn add(&mut self, name: &Path, status: &Status, link: Option<&OsStr>, content: &mut dyn Read) -> io::Result<()>;
}

struct Zip<W: Write> {
    writer: ZipWriter<StreamWriter<W>>,
    level: i64,
    entries: u64,
}

impl<W: Write> Zip<W> {
    fn new(output: W, level: i64) -> Self {
        Self { writer: ZipWriter::new_stream(output), level, entries: 0 }
    }

    fn finish(self) -> io::Result<()> {
        self.writer.finish()?.flush()
    }
}

impl<W: Write> Archive for Zip<W> {
    fn add(&mut self, name: &Path, status: &Status, link: Option<&OsStr>, content: &mut dyn Read) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ZIP_ENTRIES {
            return Err(io::Error::other(format!(
                "a zip holds {} entries; use .tar.gz",
                units::grouped(MAX_ZIP_ENTRIES)
            )));
        }
        let name = [name.as_os_str().as_bytes(), if status.is_folder() { b"/" } else { b"" }].concat();
        let at = jiff::tz::TimeZone::system().to_datetime(status.modified_at());
        let [month, day, hour, minute, second] =
            [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|it| it as u8);
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .compression_level(Some(self.level))
            .last_modified_time(
                zip::DateTime::from_date_and_time(at.year() as u16, month, day, hour, minute, second)
                    .unwrap_or_default(),
            )
            .large_file(status.size >= ZIP64_BYTES);
        let marked = |kind: FileType| options.external_attributes((kind.as_raw_mode() | status.mode) << 16);
        let options = match (status.kind, str::from_utf8(&name)) {
            (FileType::Directory, Ok(name)) => return Ok(self.writer.add_directory(name, marked(status.kind))?),
            // The library takes any bytes only as a file's name. Readers know a folder by its slash.
            (FileType::Directory, Err(_)) => marked(FileType::RegularFile),
            (kind, _) => marked(kind),
        };
        self.writer.start_file_with_options(options.name(&name))?;
        match link {
            Some(target) => self.writer.write_all(target.as_bytes()),
            None => super::pour(
                &mut io::BufReader::with_capacity(CHUNK_BYTES.min(status.size as usize + 1), content),
                &mut self.writer,
            ),
        }
    }
}

impl<W: Write> Archive for tar::Builder<W> {
    fn add(&mut self, name: &Path, status: &Status, link: Option<&OsStr>, content: &mut dyn Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(status.mode);
        header.set_uid(status.uid.into());
        header.set_gid(status.gid.into());
        header.set_mtime(status.modified.tv_sec.max(0) as u64);
        header.set_size(if status.kind == FileType::RegularFile { status.size } else { 0 });
        header.set_entry_type(match status.kind {
            FileType::Directory => tar::EntryType::Directory,
            FileType::Symlink => tar::EntryType::Symlink,
            _ => tar::EntryType::Regular,
        });
        match link {
            Some(target) => self.append_link(&mut header, name, target),
            None => self.append_data(&mut header, name, content),
        }
    }
}

/// Just the size that was announced, though the file grows meanwhile.
struct Exactly(io::Take<File>);

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(io::Error::other("it shrank meanwhile")),
            length => Ok(length),
        }
    }
}

fn fill(tally: &Tally, sources: &[Spot], archive: &mut dyn Archive) -> Result<()> {
    let mut add = |spot: &Spot, name: &Path, status: &Status| {
        let path = spot.path();
        let added = match status.kind {
            // Perhaps this very archive.
            _ if part::is_part(&spot.name) => None,
            FileType::Directory => Some(archive.add(name, status, None, &mut io::empty())),
            FileType::Symlink => (tally.tolerate(spot.read_link().doing("read", &path))?)
                .map(|target| archive.add(name, status, Some(&target), &mut io::empty())),
            _ => (tally.tolerate(spot.open().doing("read", &path))?).map(|(file, status)| {
                archive.add(name, &status, None, &mut Counted(tally, Exactly(file.take(status.size))))
            }),
        };
        added.unwrap_or(Ok(())).doing("pack", &path)
    };
    sources.iter().try_for_each(|spot| {
        walk(tally, spot, Path::new(spot.path().file_name().unwrap_or(OsStr::new("root"))), &mut add)
    })
}

pub fn pack(tally: &Tally, sources: &[Spot], to: &Spot, format: ArchiveFormat) -> Result<()> {
    tally.measure(sources);
    let path = to.path();
    let failed = |error| cannot("write", &path, error);
    part::write(to, Mode::from(0o666), false, failed, |file| {
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, file);
        let finished = match format {
            ArchiveFormat::Zip => {
                let mut zip = Zip::new(&mut output, 6);
                fill(tally, sources, &mut zip)?;
                zip.finish()
            }
            ArchiveFormat::Tar => {
                let mut tar = tar::Builder::new(&mut output);
                fill(tally, sources, &mut tar)?;
                tar.finish()
            }
            ArchiveFormat::TarGz => {
                let mut tar = tar::Builder::new(GzEncoder::new(&mut output, Default::default()));
                fill(tally, sources, &mut tar)?;
                tar.into_inner().and_then(GzEncoder::finish).map(drop)
            }
        };
        finished.and_then(|()| output.flush()).map_err(failed)
    })
}

/// What a download is to hold: these names in the folder, or else the folder.
pub fn choose(scope: &Scope, path: &Path, names: &[String]) -> Result<(PathBuf, Vec<Spot>)> {
    let folder = scope.folder(path).doing("read", path)?;
    if names.is_empty() {
        folder.spot(".").open_with(OFlags::RDONLY, Mode::empty()).doing("read", path)?;
    }
    let find = |name: &String| {
        let spot = folder.spot(os_text::decode(name));
        let is_name = Path::new(&spot.name).file_name() == Some(&spot.name);
        let status = if is_name { spot.status() } else { Err(io::ErrorKind::NotFound.into()) };
        status.doing("read", &spot.path()).and(Ok(spot))
    };
    let spots =
        if names.is_empty() { vec![folder.spot(".")] } else { names.iter().map(find).collect::<Result<_>>()? };
    Ok((path.to_owned(), spots))
}

pub fn stream_zip(scope: &Scope, sources: &[Spot], output: impl Write) -> Result<()> {
    // The quickest level, so that the network sets the pace.
    let mut zip = Zip::new(output, 1);
    fill(&scope.tally, sources, &mut zip)?;
    let finish = || {
        if let (problems, count @ 1..) = scope.tally.problems() {
            let mut name = LEFT_OUT.to_owned();
            while sources.iter().any(|source| source.name == *name) {
                name.insert(0, '_');
            }
            zip.writer.start_file(name, SimpleFileOptions::default())?;
            writeln!(zip.writer, "{}\n\n{} left out in all.", problems.join("\n"), units::count(count, "item"))?;
        }
        zip.finish()
    };
    finish().doing("send", Path::new("the zip"))
}
