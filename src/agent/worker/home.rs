//! A new home's first files, and the keys that may log in to it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use crate::agent::os::account::DEFAULT_PATH;
use crate::link::accounts::HomeRequest;
use crate::model::ssh_key::SshKey;

const SKELETON: &str = "/etc/skel/.";
const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn answer(home: &Path, request: HomeRequest) -> io::Result<Vec<SshKey>> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (folder, file) = (home.join(".ssh"), home.join(".ssh/authorized_keys"));
    match request {
        HomeRequest::Keys => {}
        HomeRequest::AddKey { line } => add(&folder, &file, &line)?,
        HomeRequest::RemoveKey { id } => {
            let mut kept = lines(&file)?;
            kept.retain(|line| key_in(line).is_none_or(|key| key.id != id));
            save(&folder, &file, &kept)?;
        }
        HomeRequest::Furnish { skeleton, ssh_key } => {
            if skeleton && Path::new(SKELETON).exists() {
                run(Command::new("cp").args(["-RPn", SKELETON]).arg(home))?;
            }
            let pair = folder.join("id_ed25519");
            if ssh_key && !pair.exists() {
                make_folder(&folder)?;
                run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&pair))?;
                add(&folder, &file, fs::read_to_string(pair.with_extension("pub"))?.trim())?;
            }
        }
    }
    Ok(lines(&file)?.iter().filter_map(|line| key_in(line)).collect())
}

fn key_in(line: &[u8]) -> Option<SshKey> {
    SshKey::read(&String::from_utf8_lossy(line))
}

/// As bytes, so that the lines which stay are not changed.
fn lines(file: &Path) -> io::Result<Vec<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        opened => _ = opened?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?,
    }
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("authorized_keys is larger than 1 MiB"));
    }
    Ok(bytes
        .split_inclusive(|byte| *byte == b'\n')
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line).into())
        .collect())
}

fn add(folder: &Path, file: &Path, line: &str) -> io::Result<()> {
    let (mut all, id) = (lines(file)?, SshKey::read(line).map(|key| key.id));
    if all.iter().filter_map(|line| key_in(line)).any(|key| Some(key.id) == id) {
        return Ok(());
    }
    all.push(line.into());
    save(folder, file, &all)
}

/// Whole or not at all, since a full quota must not cost them their keys. sshd wants both closed to others.
fn save(folder: &Path, file: &Path, lines: &[Vec<u8>]) -> io::Result<()> {
    make_folder(folder)?;
    let file = file.canonicalize().unwrap_or_else(|_| file.into());
    let part = file.with_extension("nodehouse-part");
    let mut output = File::options().write(true).create(true).truncate(true).mode(0o600).open(&part)?;
    let written = lines.iter().try_for_each(|line| output.write_all(&[line, &b"\n"[..]].concat()));
    written
        .and_then(|()| output.sync_all())
        .and_then(|()| fs::rename(&part, file))
        .inspect_err(|_| _ = fs::remove_file(&part))
}

fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.env("PATH", DEFAULT_PATH).stdin(Stdio::null()).output();
    match output.map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))? {
        output if output.status.success() => Ok(()),
        output => {
            Err(io::Error::other(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
        }
    }
}
