//! What only a shell can tell: the umask that the user's login files set, and what a site's command prints.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::Mutex;

use crate::agent::os::account::{Account, DEFAULT_PATH};
use crate::agent::os::{self, process};

const PATIENCE: Duration = Duration::from_secs(5);
const UMASK_KEPT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const END: &str = "nodehouse-answer-ends";

/// The worker's own, from which each login starts.
static FIRST_UMASK: LazyLock<u32> = LazyLock::new(umask);

/// The system call could not tell without changing it.
pub fn umask() -> u32 {
    let status = os::read("/proc/self/status");
    status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok()).unwrap_or(0o022)
}

/// Gives this process the umask of the user's login shell. The kernel then applies it, or a default ACL in its place.
pub async fn adopt_umask(account: &Account) {
    static ADOPTED: Mutex<Option<Instant>> = Mutex::const_new(None);
    let mut adopted = ADOPTED.lock().await;
    if adopted.is_some_and(|at| at.elapsed() < UMASK_KEPT) {
        return;
    }
    let mut mask = umask_of(account, &account.shell, &["-i", "-c"]).await;
    // Login files that prompt get a second try, and sh stands in for a shell such as nologin.
    if mask.is_err() {
        mask = umask_of(account, &account.shell, &["-c"]).await;
    }
    if mask.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::TimedOut) {
        mask = umask_of(account, Path::new("/bin/sh"), &["-c"]).await;
    }
    // In doubt, files are private. A part file must stay open to its owner.
    rustix::process::umask(Mode::from(mask.unwrap_or(0o077) & 0o077));
    *adopted = Some(Instant::now());
}

async fn umask_of(account: &Account, shell: &Path, options: &[&str]) -> io::Result<u32> {
    let mut command = Command::new(shell);
    // A leading dash makes any shell a login shell.
    command.arg0(format!("-{}", shell.file_name().unwrap_or_default().display()));
    command.args(options).arg(format!("echo; umask; echo {END} 0"));
    let said = hear(account, command).await?;
    u32::from_str_radix(said.lines().last().unwrap_or_default().trim(), 8).map_err(io::Error::other)
}

/// What an administrator's command line prints.
pub async fn output_of(account: &Account, line: &str) -> io::Result<String> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("/bin/sh -c \"$1\"; status=$?; echo; echo {END} $status"), "sh", line]);
    hear(account, command).await
}

/// All that is printed before the line with [`END`] and a status. The pipe's own end is no sign,
/// since whatever the command leaves running may hold it open.
async fn hear(account: &Account, mut command: Command) -> io::Result<String> {
    command.env_clear().env("PATH", DEFAULT_PATH).env("TERM", "dumb").env("HOME", &account.home);
    command.env("USER", &account.name).env("LOGNAME", &account.name).env("SHELL", &account.shell);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    process::start_with_umask(&mut command, *FIRST_UMASK);
    let mut child = tokio::process::Command::from(command).spawn()?;
    let mut output = BufReader::new(child.stdout.take().expect("it is piped").take(MAX_OUTPUT_BYTES));
    let listen = async {
        let mut said = Vec::new();
        loop {
            let start = said.len();
            if output.read_until(b'\n', &mut said).await? == 0 {
                return Err(io::Error::other("it printed too much, or ended early"));
            }
            match said[start..].strip_prefix(END.as_bytes()).map(<[u8]>::trim_ascii) {
                Some(b"0") => return Ok(String::from_utf8_lossy(&said[..start]).into_owned()),
                Some(status) => {
                    return Err(io::Error::other(format!("it ended with status {}", status.escape_ascii())));
                }
                None => {}
            }
        }
    };
    let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("it took over {} s", PATIENCE.as_secs())));
    let said = tokio::time::timeout(PATIENCE, listen).await.unwrap_or_else(late);
    if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    tokio::spawn(async move { child.wait().await });
    said
}
