//! Running a script as the worker's user, with its output sent as it comes.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc};

use super::{Worker, refuse};
use crate::agent::keeper::environment::{Base, bare, decoded};
use crate::agent::keeper::program::Program;
use crate::agent::os::account::DEFAULT_PATH;
use crate::agent::os::tree::MARK_VARIABLE;
use crate::agent::os::{cause, check_enterable};
use crate::link::frame;
use crate::link::script::{Script, ScriptEnd, ScriptEvent, TAIL_BYTES};
use crate::link::worker::Fault;
use crate::model::spec::TaskSpec;
use crate::model::units;

const CHUNK_BYTES: usize = 32 << 10;
/// The most that a pipe holds, unless root has raised that.
const PIPE_BYTES: usize = 1 << 20;

static EXCLUSIVE: Mutex<()> = Mutex::const_new(());

pub async fn answer(worker: Arc<Worker>, script: Script, mut stream: UnixStream) -> io::Result<()> {
    let _turn = if script.is_exclusive { Some(EXCLUSIVE.lock().await) } else { None };
    // Whoever asked may have given up during that wait.
    if script.is_exclusive && stream.try_read(&mut [0]).is_ok() {
        return Ok(());
    }
    let (time_limit, room) = (script.time_limit, script.max_output_bytes);
    let (mut child, mut pipe, _program) = match tokio::task::spawn_blocking(move || start(&worker, &script)).await? {
        Ok(started) => started,
        Err(message) => return refuse(&mut stream, Fault::other(message)).await,
    };
    let (mut from_head, to_head) = stream.split();
    let (events, waiting) = mpsc::unbounded_channel();
    let watch = async {
        let mut output = Output { events, room, tail: Vec::new(), left_out: 0 };
        let (deadline, mut chunk) = (tokio::time::Instant::now() + time_limit, vec![0; CHUNK_BYTES]);
        let end = loop {
            tokio::select! {
                biased;
                Ok(status) = child.wait() => {
                    break status.code().map_or(ScriptEnd::Signaled(status.signal().unwrap_or(0)), ScriptEnd::Exited);
                }
                () = tokio::time::sleep_until(deadline) => break kill(&child, ScriptEnd::TimedOut),
                Ok(_) = from_head.read_u8() => break kill(&child, ScriptEnd::Stopped),
                Ok(length @ 1..) = pipe.read(&mut chunk) => output.take(&chunk[..length]),
            }
        };
        // A child in the background may hold the pipe for ever, so only what is in it now is read.
        for _ in 0..PIPE_BYTES / CHUNK_BYTES {
            let Ok(length @ 1..) = rustix::io::read(&pipe, &mut chunk[..]) else { break };
            output.take(&chunk[..length]);
        }
        output.finish(end);
    };
    tokio::join!(watch, report(to_head, waiting)).1
}

fn kill(child: &Child, why: ScriptEnd) -> ScriptEnd {
    _ = child.id().and_then(|id| Pid::from_raw(id as i32)).map(|group| kill_process_group(group, Signal::KILL));
    why
}

/// Apart from the watch on the script, so that a head which does not read cannot delay its time limit.
async fn report(mut head: impl AsyncWrite + Unpin, mut events: mpsc::UnboundedReceiver<ScriptEvent>) -> io::Result<()> {
    frame::write(&mut head, &Ok::<_, Fault>(())).await?;
    while let Some(event) = events.recv().await {
        frame::write(&mut head, &event).await?;
    }
    head.shutdown().await
}

/// It may block. An error is a sentence for the user.
fn start(Worker { account, node, .. }: &Worker, script: &Script) -> Result<(Child, Receiver, Program), String> {
    let mut variables = bare(account);
    variables.insert("PATH".into(), format!("{DEFAULT_PATH}:/usr/local/sbin:/usr/sbin:/sbin").into());
    if script.logs_in {
        variables = Base::of(account, None, "", &|| false).variables;
        variables.retain(|name, _| name != MARK_VARIABLE);
    }
    variables.extend(decoded(&script.env).chain([("NODEHOUSE_NODE".into(), node.into())]));
    let folder = account.resolve(&account.home, &script.folder);
    let folder = match check_enterable(&folder) {
        Ok(_) => folder,
        Err(_) if script.folder.is_empty() => "/".into(),
        Err(error) => {
            return Err(format!("The folder {} cannot be entered on {node}: {}.", folder.display(), cause(&error)));
        }
    };
    // A plain script needs no file, so it runs on a full disk too.
    let file = if script.text.starts_with("#!") { script.text.clone() } else { String::new() };
    let program = Program::prepare(&TaskSpec { script: file, ..TaskSpec::default() }, &variables, node)?;
    let spawn = || {
        let (reader, writer) = io::pipe()?;
        let mut command = program.command(&script.text);
        command.env_clear().envs(&variables).env("PWD", &folder).current_dir(&folder).process_group(0);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        io::Result::Ok((Command::from(command).spawn()?, Receiver::from_owned_fd(reader.into())?))
    };
    let (child, pipe) = spawn().map_err(|error| program.explain(&error, node))?;
    Ok((child, pipe, program))
}

/// Passes on the start of the output, and keeps its end. That bounds the channel.
struct Output {
    events: mpsc::UnboundedSender<ScriptEvent>,
    room: usize,
    tail: Vec<u8>,
    left_out: u64,
}

impl Output {
    fn take(&mut self, bytes: &[u8]) {
        let (sent, rest) = bytes.split_at(bytes.len().min(self.room));
        self.room -= sent.len();
        if !sent.is_empty() {
            _ = self.events.send(ScriptEvent::Output(sent.into()));
        }
        self.tail.extend(rest);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES)).len() as u64;
    }

    fn finish(self, end: ScriptEnd) {
        let gap = (self.left_out > 0).then(|| format!("\n[{} left out]\n", units::bytes(self.left_out)));
        _ = self.events.send(ScriptEvent::Output([gap.unwrap_or_default().into_bytes(), self.tail].concat()));
        _ = self.events.send(ScriptEvent::Ended(end));
    }
}
