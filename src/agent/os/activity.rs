//! Signs that someone is using this machine. Of input, only the fact that there was some is looked at.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::tree::{self, ProcessId};

/// A key, a button or a touch, and the movement of a mouse. Lids, sockets and accelerometers send other kinds.
const EVENTS_OF_PEOPLE: [u16; 2] = [1, 2];
const EVENT_BYTES: usize = size_of::<libc::input_event>();
const LOWEST_PRIORITY: i32 = 19;

/// Keyboards and mice as the kernel sees them, under any desktop, and terminals, which also show those who log in from afar.
pub struct Inputs {
    /// Device files, or folders of them.
    places: Vec<PathBuf>,
    devices: HashMap<PathBuf, File>,
    /// When each was last read from. The kernel notes that to within 8 s.
    terminals: HashMap<PathBuf, i64>,
    /// Whether a device that is there may not be opened.
    pub is_blind: bool,
}

impl Inputs {
    pub fn new(places: Option<Vec<PathBuf>>) -> Self {
        let consoles = (1..=12).map(|number| format!("/dev/tty{number}").into());
        let places = places.unwrap_or_else(|| consoles.chain(["/dev/input".into(), "/dev/pts".into()]).collect());
        Self { places, devices: HashMap::new(), terminals: HashMap::new(), is_blind: false }
    }

    /// Since it was last asked. Devices come and go, so they are looked for each time.
    pub fn had_input(&mut self) -> bool {
        let inside = |place: &PathBuf| match fs::read_dir(place) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![place.clone()],
        };
        let (mut devices, terminals) = (std::mem::take(&mut self.devices), std::mem::take(&mut self.terminals));
        let (mut had_input, paths) = (false, Vec::from_iter(self.places.iter().flat_map(inside)));
        self.is_blind = false;
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with("event") {
                let device = devices.remove(&path).or_else(|| self.open(&path));
                had_input |= device.is_some_and(|device| self.read_events(path, device));
            } else if (name.starts_with("tty") || name.parse::<u32>().is_ok())
                && let Ok(terminal) = path.metadata()
            {
                let was_read = terminals.get(&path).is_some_and(|before| *before != terminal.atime());
                had_input |= was_read && !tree::is_a_jobs_terminal(terminal.rdev());
                self.terminals.insert(path, terminal.atime());
            }
        }
        had_input
    }

    fn open(&mut self, path: &Path) -> Option<File> {
        let device = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        device.inspect_err(|error| self.is_blind |= error.kind() == ErrorKind::PermissionDenied).ok()
    }

    /// One that has been unplugged is let go.
    fn read_events(&mut self, path: PathBuf, mut device: File) -> bool {
        let mut events = Vec::new();
        // The kernel gives only whole events, and keeps only the latest few hundred.
        let mut chunk = [0; 64 * EVENT_BYTES];
        let end = loop {
            match device.read(&mut chunk) {
                Ok(length @ 1..) => events.extend(chunk[..length].chunks_exact(EVENT_BYTES).map(kind_of)),
                end => break end,
            }
        };
        if end.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock) {
            self.devices.insert(path, device);
        }
        events.iter().any(|kind| EVENTS_OF_PEOPLE.contains(kind))
    }
}

fn kind_of(event: &[u8]) -> u16 {
    let at = std::mem::offset_of!(libc::input_event, type_);
    u16::from_ne_bytes([event[at], event[at + 1]])
}

/// Of all CPUs: the ticks that programs of normal priority have spent outside the kernel, and all ticks.
/// A workstation's jobs have the lowest priority, so they are not among the first, however short they are.
pub fn cpu_ticks(stat: &str) -> Option<[u64; 2]> {
    let ticks = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().map_while(|it| it.parse::<u64>().ok());
    let ticks = Vec::from_iter(ticks.take(8));
    Some([*ticks.first()?, ticks.into_iter().fold(0, u64::saturating_add)])
}

/// For good, and for all that it starts: only root can raise it again.
pub fn give_lowest_priority(process: ProcessId) {
    let _ = rustix::process::setpriority_process(rustix::process::Pid::from_raw(process.pid()), LOWEST_PRIORITY);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_at_low_priority_and_in_the_kernel_is_not_the_owners() {
        assert_eq!(cpu_ticks("cpu  10 700 200 80 4 3 2 1 5 0\ncpu0 1 1\n"), Some([10, 1000]));
    }
}
