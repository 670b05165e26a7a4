//! Running a program to its end, as the worker's user.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Notify;
use tokio_util::io::InspectReader;

use super::{Worker, refuse};
use crate::agent::keeper::environment::{Base, bare, decoded, encoded};
use crate::agent::os::account::DEFAULT_PATH;
use crate::agent::os::process::is_own_link;
use crate::agent::os::tree::MARK_VARIABLE;
use crate::agent::os::{cause, check_enterable};
use crate::link::frame;
use crate::link::worker::{Fault, FaultKind, Ran, Run};
use crate::model::os_text;
use crate::model::spec::Environment;

const MAX_ERROR_BYTES: u64 = 64 << 10;

pub async fn environment(worker: Arc<Worker>, given: Option<Environment>, mut stream: UnixStream) -> io::Result<()> {
    let mut base =
        tokio::task::spawn_blocking(move || Base::of(&worker.account, given.as_ref(), "", &|| false)).await?;
    base.variables.retain(|name, _| name != MARK_VARIABLE);
    frame::write_last(&mut stream, &Ok::<_, Fault>(encoded(&base.variables))).await
}

pub async fn answer(worker: Arc<Worker>, run: Run, mut stream: UnixStream) -> io::Result<()> {
    let run = Arc::new(run);
    // The folder may be on a file system that hangs.
    let starting = tokio::task::spawn_blocking({
        let run = run.clone();
        move || start(&worker, &run)
    });
    let child = match starting.await? {
        Ok(child) => child,
        Err(fault) => return refuse(&mut stream, fault).await,
    };
    let finishing = tokio::time::timeout(Duration::from_millis(run.patience_ms), finish(child, &run));
    let (ran, output) = finishing.await.unwrap_or_else(|_| Ok(Default::default()))?;
    frame::write(&mut stream, &Ok::<_, Fault>(ran)).await?;
    stream.write_all(&output).await?;
    stream.shutdown().await
}

fn start(Worker { account, node, .. }: &Worker, run: &Run) -> Result<Child, Fault> {
    let Run { program, path, args, env, folder, .. } = run;
    let path = os_text::decode(path.as_deref().unwrap_or(DEFAULT_PATH));
    let mut places = std::env::split_paths(&path).filter(|place| place.is_absolute()).map(|place| place.join(program));
    let found = places.find(|file| file.is_file() && !is_own_link(file));
    let found = found.ok_or_else(|| Fault::other(format!("{node} has no program {program} in {}.", path.display())))?;
    let folder = account.resolve(&account.home, folder);
    if let Err(error) = check_enterable(&folder) {
        let message = format!("The folder {} cannot be entered on {node}: {}.", folder.display(), cause(&error));
        return Err(Fault { kind: FaultKind::NotFound, message });
    }
    let mut command = Command::new(&found);
    command.args(args.iter().map(|arg| os_text::decode(arg))).env_clear().envs(bare(account)).envs(decoded(env));
    command.env("PWD", &folder).current_dir(folder).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
        .spawn()
        .map_err(|error| Fault::other(format!("{} cannot be run on {node}: {}.", found.display(), cause(&error))))
}

async fn finish(mut child: Child, Run { input, enough, max_output_bytes, .. }: &Run) -> io::Result<(Ran, Vec<u8>)> {
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.expect("all three are pipes");
    let said_enough = Notify::new();
    let mut heard = Vec::new();
    let stderr = InspectReader::new(stderr, |bytes: &[u8]| {
        if let Some((text, times)) = enough.as_ref().filter(|_| heard.len() < MAX_ERROR_BYTES as usize) {
            heard.extend(bytes);
            if String::from_utf8_lossy(&heard).matches(text).count() >= *times {
                said_enough.notify_one();
            }
        }
    });
    // A program need not read its input.
    let feed = async move { stdin.write_all(os_text::decode(input).as_encoded_bytes()).await.or(io::Result::Ok(())) };
    let all = async { tokio::try_join!(feed, start_of(stdout, *max_output_bytes), start_of(stderr, MAX_ERROR_BYTES)) };
    let ((), (output, is_whole), (errors, _)) = tokio::select! {
        all = all => all?,
        () = said_enough.notified() => return Ok((Ran { code: Some(0), ..Ran::default() }, Vec::new())),
    };
    let code = child.wait().await?.code();
    let errors = String::from_utf8_lossy(&errors).into_owned();
    Ok((Ran { code, errors, length: output.len() as u64, is_cut: !is_whole }, output))
}

/// Reads to the end. Gives the first `most` bytes, and whether they were all.
async fn start_of(mut pipe: impl AsyncRead + Unpin, most: u64) -> io::Result<(Vec<u8>, bool)> {
    let mut kept = Vec::new();
    (&mut pipe).take(most).read_to_end(&mut kept).await?;
    Ok((kept, tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await? == 0))
}
