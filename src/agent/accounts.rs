//! Telling the head whether an account is here, and making its home folder. All else in a home is the worker's.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::PathBuf;

use nix::unistd::User;

use super::Agent;
use super::os::account::{self, Policy};
use super::os::cause;
use crate::link::accounts::{AccountRequest, OsAccount};
use crate::link::streams::Stream;
use crate::link::worker::Fault;

pub async fn serve(agent: &Agent, request: AccountRequest, stream: Stream) -> io::Result<()> {
    let (policy, node, bases) = (agent.policy.clone(), agent.name(), agent.home_bases.clone());
    let answer = tokio::task::spawn_blocking(move || answer(&request, &policy, &node, &bases)).await?;
    stream.answer(&answer.map_err(Fault::other)).await
}

fn answer(request: &AccountRequest, policy: &Policy, node: &str, bases: &[PathBuf]) -> Result<OsAccount, String> {
    let (AccountRequest::LookUp { account } | AccountRequest::MakeHome { account }) = request;
    let user = account::look_up(account, policy, node)?;
    let has_home = !user.dir.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    if let AccountRequest::MakeHome { .. } = request {
        let failed = |why| format!("The home folder {} was not made on {node}: {why}.", user.dir.display());
        make_home(&user, bases).map_err(|error| failed(cause(&error)))?;
    }
    Ok(OsAccount { uid: user.uid.as_raw(), home: user.dir.to_string_lossy().into(), has_home })
}

fn make_home(user: &User, bases: &[PathBuf]) -> io::Result<()> {
    if let Ok(there) = user.dir.metadata() {
        // Such as that of an earlier person of this name, whose files must not pass to the new one.
        let foreign = || io::Error::other(format!("it is there already, and belongs to uid {}", there.uid()));
        return if there.uid() == user.uid.as_raw() { Ok(()) } else { Err(foreign()) };
    }
    let base = bases.iter().find(|base| user.dir.parent() == Some(base) && user.dir.file_name().is_some());
    let base =
        base.ok_or_else(|| io::Error::other("it is not directly under one of the agent's home_bases"))?.metadata()?;
    if account::is_root() && (base.uid() != 0 || base.mode() & 0o022 != 0) {
        return Err(io::Error::other("others than root may change the folder above it"));
    }
    DirBuilder::new().mode(0o700).create(&user.dir)?;
    lchown(&user.dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
        .inspect_err(|_| _ = std::fs::remove_dir(&user.dir))
}
