//! What only Linux has: accounts, cgroups, /proc, and the finer points of processes and sockets.

pub mod account;
pub mod activity;
pub mod cgroup;
pub mod cpus;
mod devices;
pub mod forker;
pub mod interfaces;
pub mod machine;
pub mod meter;
pub mod mounts;
pub mod nvml;
pub mod pam;
pub mod process;
pub mod pty;
pub mod socket;
pub mod tree;

use std::io;
use std::path::Path;

/// A file of the kernel's, or nothing. Users name processes and mount points, so it need not be UTF-8.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The number after `name` in a file with a name and a number on each line.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// Fails for a folder that this process may not enter, and for a file.
pub fn check_enterable(folder: &std::path::Path) -> io::Result<()> {
    match folder.metadata()?.is_dir() {
        true => Ok(rustix::fs::access(folder, rustix::fs::Access::EXEC_OK)?),
        false => Err(rustix::io::Errno::NOTDIR.into()),
    }
}

/// An error in the system's words, such as `permission denied`, to end a sentence with.
pub fn cause(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_is_not_utf8_hides_no_other_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"/mnt/caf\xe9 1\n/scratch 2\n").unwrap();
        assert_eq!(super::figure(&super::read(&file), "/scratch"), Some(2));
    }
}
