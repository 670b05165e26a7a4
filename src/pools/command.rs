//! The provider `command`: the site's own programs. `docs/pools.md` says what they are given and must do.
//!
//! They read and write files and not pipes, so that one runs on to its end if the head is killed. Its input stays
//! locked for as long, by which the next head knows not to ask for the same again.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::sleep;

use super::{Invitation, Listing, MAX_LISTED, Machine, Provider, Reply, make_folder};
use crate::config::pool::CommandConfig;
use crate::model::pool::{PoolFault, PoolFaultKind};
use crate::model::{shorten, units};

const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// The stem of the files of `create` and `delete`.
const CHANGE: &str = "change";

pub struct Programs {
    pool: String,
    config: CommandConfig,
    folder: PathBuf,
}

impl Programs {
    pub fn new(pool: &str, config: &CommandConfig, folder: PathBuf) -> Result<Self> {
        for program in [&config.create, &config.list, &config.delete] {
            let runnable = rustix::fs::access(program, rustix::fs::Access::EXEC_OK);
            runnable.with_context(|| format!("cannot run {}", program.display()))?;
        }
        Ok(Self { pool: pool.into(), config: config.clone(), folder })
    }

    fn is_changing(&self) -> bool {
        let Ok(input) = File::open(self.folder.join(format!("{CHANGE}.in"))) else { return false };
        let age = input.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok()).unwrap_or_default();
        age < self.config.time_limit.unsigned_abs() && matches!(input.try_lock_shared(), Err(TryLockError::WouldBlock))
    }

    /// A new one, since what an earlier program left running may still have the old.
    fn file(&self, stem: &str, extension: &str) -> std::io::Result<File> {
        let path = self.folder.join(format!("{stem}.{extension}"));
        _ = fs::remove_file(&path);
        File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
    }

    async fn run(
        &self,
        stem: &str,
        program: &Path,
        args: &[String],
        it: Option<&Invitation>,
    ) -> Result<String, PoolFault> {
        let name = program.file_name().unwrap_or_default().display();
        let ran = self.wait_for(stem, Command::new(program).args(args), it).await;
        _ = fs::remove_file(self.folder.join(format!("{stem}.in")));
        let (status, output, errors) =
            ran.map_err(|error| PoolFaultKind::Refused.because(format!("{name}: {error:#}")))?;
        let kind = match status.code() {
            Some(0) => return Ok(output),
            Some(10) => PoolFaultKind::NoCapacity,
            Some(11) => PoolFaultKind::Quota,
            Some(75) => PoolFaultKind::Unavailable,
            _ => PoolFaultKind::Refused,
        };
        let said = errors.lines().rfind(|line| !line.trim().is_empty());
        Err(kind.because(said.map_or(format!("{name} ended with {status}"), |said| format!("{name} said: {said}"))))
    }

    async fn wait_for(
        &self,
        stem: &str,
        command: &mut Command,
        invitation: Option<&Invitation>,
    ) -> Result<(std::process::ExitStatus, String, String)> {
        make_folder(&self.folder)?;
        let (mut input, output, errors) = (self.file(stem, "in")?, self.file(stem, "out")?, self.file(stem, "err")?);
        if let Some(invitation) = invitation {
            input.write_all(invitation.cloud_init().as_bytes())?;
            input.rewind()?;
            command.env("NODEHOUSE_JOIN", &invitation.token).env("NODEHOUSE_HEADS", invitation.heads.join(" "));
        }
        input.lock()?;
        command.env("NODEHOUSE_POOL", &self.pool).current_dir(&self.folder).process_group(0);
        let mut child = command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
        let limit = self.config.time_limit.unsigned_abs();
        let is_too_long =
            || [&output, &errors].iter().any(|it| it.metadata().is_ok_and(|it| it.len() > MAX_OUTPUT_BYTES));
        let too_much = || anyhow!("it printed more than {} MiB", MAX_OUTPUT_BYTES >> 20);
        // The files are on the database's disk.
        let overflow = async {
            while !is_too_long() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        let ended = tokio::select! {
            status = child.wait() => Ok(status?),
            () = sleep(limit) => Err(anyhow!("it was killed after {limit:?}")),
            () = overflow => Err(too_much()),
        };
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            _ = kill_process_group(group, Signal::KILL);
        }
        if is_too_long() {
            return Err(too_much());
        }
        Ok((ended?, text_of(output)?, text_of(errors)?))
    }
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A name on each line, and after it any addresses.
fn machines(text: &str) -> Result<Vec<Machine>, PoolFault> {
    let machine = |line: &str| {
        let mut words = line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let machine = Machine::named(&words.next()?.to_ascii_lowercase());
        let unread = format!("list printed {:?}, which is not a name and its addresses", shorten(line, 100));
        Some(match words.map(str::parse).collect::<Result<Vec<_>, _>>() {
            Ok(addresses) => Ok(Machine { addresses: Some(addresses).filter(|it| !it.is_empty()), ..machine }),
            Err(_) => Err(PoolFaultKind::Refused.because(unread)),
        })
    };
    let mut listed = text.trim_start_matches('\u{feff}').lines().filter_map(machine);
    let machines = listed.by_ref().take(MAX_LISTED).collect::<Result<_, _>>()?;
    let too_many = format!("list printed more than {} machines", units::grouped(MAX_LISTED as u32));
    listed.next().map_or(Ok(machines), |_| Err(PoolFaultKind::Refused.because(too_many)))
}

impl Provider for Programs {
    fn list<'a>(&'a self, _: &'a [String], _: &'a Invitation) -> Reply<'a, Listing> {
        Box::pin(async {
            // Before the list, which then has all that a change has made.
            let is_busy = self.is_changing();
            let machines = machines(&self.run("list", &self.config.list, &[], None).await?)?;
            Ok(Listing { machines, is_busy, tally: None })
        })
    }

    fn order<'a>(&'a self, names: &'a [String], _: &'a Listing, invitation: &'a Invitation) -> Reply<'a, ()> {
        Box::pin(async move { self.run(CHANGE, &self.config.create, names, Some(invitation)).await.map(drop) })
    }

    fn delete<'a>(&'a self, ids: &'a [String]) -> Reply<'a, ()> {
        Box::pin(async { self.run(CHANGE, &self.config.delete, ids, None).await.map(drop) })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_is_read_however_it_is_spaced_or_else_its_line_is_named() {
        let read =
            |text| super::machines(text).map(|all| Vec::from_iter(all.into_iter().map(|it| (it.id, it.addresses))));
        let addresses = ["10.0.0.7", "fd00::7"].map(|it| it.parse().unwrap()).to_vec();
        let clean = Ok(vec![("vm1".into(), Some(addresses)), ("vm2".into(), None)]);
        assert_eq!(read("vm1 10.0.0.7 fd00::7\nvm2\n"), clean);
        assert_eq!(read("\u{feff} VM1\t10.0.0.7,fd00::7\r\n\r\nvm2 "), clean);
        let most = "vm1\n".repeat(super::MAX_LISTED);
        assert!(super::machines(&most).is_ok() && super::machines(&(most + "vm2")).is_err());
        assert!(read("vm1 running").unwrap_err().detail.contains("\"vm1 running\""));
    }
}
