//! A program that the job's `nodehouse rsh` or `srun` starts here. It leaves no record in the spool:
//! its output and its end go to the caller, and it is stopped when the caller goes away.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, kill_process_group};

use super::environment::{self, Variables};
use super::stopping::Reins;
use super::{Job, batch, mpi, program, small_thread, stopping};
use crate::agent::os::process::{Child, Exit};
use crate::agent::os::{cause, check_enterable, pty};
use crate::link::frame;
use crate::link::step::{self, CHUNK_BYTES, ToCaller, ToStep};
use crate::link::work::Devices;
use crate::model::attempt::Outcome;
use crate::model::spec::Environment;
use crate::model::step::Step;
use crate::model::{command, os_text};

/// How often the program and the job's memory are looked at.
const LOOK_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// For output that comes after the program's end, from what it has left running.
const LINGER: Duration = Duration::from_secs(1);
/// For the caller to reach the other nodes of a step, some of which may still run their prologue.
const LONGEST_GATHERING: Duration = Duration::from_secs(600);
const TAKE_OVER_TRIES: u32 = 500;
const TAKE_OVER_PAUSE: Duration = Duration::from_millis(10);

type Outputs = Vec<(PipeReader, fn(Vec<u8>) -> ToCaller)>;

/// An error means that the caller has gone, or was never reached. `reins` are those of its run, if that began here.
pub fn run(job: &Arc<Job>, step: &Step, cores: u32, devices: &Devices, reins: Option<&Reins>) -> io::Result<()> {
    let caller = TcpStream::connect_timeout(&step.call_back, step::PATIENCE)?;
    step::tune(&caller)?;
    send(&caller, &ToCaller::Hello { secret: step.secret.clone() })?;
    caller.set_read_timeout(Some(LONGEST_GATHERING))?;
    let ToStep::Start(own) = receive(&caller)? else { return Err(io::ErrorKind::InvalidData.into()) };
    caller.set_read_timeout(None)?;

    let (oom_kills, launch) = (job.oom_kills(), step.launch.as_ref());
    let chosen =
        own.gpus.map(|places| places.iter().filter_map(|it| devices.gpus.get(*it as usize).copied()).collect());
    let devices = &Devices { cores: devices.cores.clone(), gpus: chosen.unwrap_or_else(|| devices.gpus.clone()) };
    job.charter.hardware.pin(devices);
    let (child, input, outputs) = match start(job, step, variables(job, step, &own.variables, cores, devices), &caller)
    {
        Ok(started) => started,
        Err(error) => {
            let (node, cause) = (&job.charter.node, cause(&error));
            let why = match launch.and_then(|launch| launch.program.first()) {
                Some(program) => format!("{program} cannot be run on {node}: {cause}."),
                None => format!("No process could be made on {node}: {cause}."),
            };
            return send(&caller, &ToCaller::Ended(Outcome::CannotStart(why)));
        }
    };
    let pid = child.pid();
    // The agent's TERM may have gone round just before this process existed.
    if job.is_stopping() {
        child.signal_group(Signal::TERM);
    }
    job.launched().extend(launch.filter(|it| !it.takes_over).map(|launch| (launch.run, pid)));
    let run_end = reins.filter(|_| launch.is_some_and(|it| it.takes_over)).and_then(|reins| take_over(reins, pid));
    let (mut exit, fed) = (None, job.clone());
    let feeding = caller.try_clone().and_then(|caller| small_thread().spawn(move || feed(&fed, &caller, input, pid)));
    let followed = feeding.and_then(|_| follow(job, &child, outputs, &caller, oom_kills, &mut exit));
    job.launched().retain(|(_, other)| *other != pid);
    let exit = exit.unwrap_or_else(|| {
        // A shell on a terminal ignores TERM.
        if launch.is_some_and(|launch| launch.terminal.is_some()) {
            child.signal_group(Signal::HUP);
        }
        stopping::stop(pid, Duration::from_millis(job.charter.allocation.grace_ms));
        child.wait()
    });
    let _ = run_end.map(|run_end| run_end.send(exit));
    followed.and_then(|()| send(&caller, &ToCaller::Ended(exit.outcome())))
}

/// The head hears of a run's start a moment before its process exists.
fn take_over(reins: &Reins, pid: Pid) -> Option<Sender<Exit>> {
    for _ in 0..TAKE_OVER_TRIES {
        if let Some(run_end) = reins.take_over(pid) {
            return Some(run_end);
        }
        std::thread::sleep(TAKE_OVER_PAUSE);
    }
    None
}

fn variables(job: &Job, step: &Step, own: &Environment, cores: u32, devices: &Devices) -> Variables {
    let mut variables: Variables = environment::decoded(&step.env).chain(environment::decoded(own)).collect();
    variables.remove(OsStr::new("HOSTNAME"));
    if step.launch.is_some() || variables.contains_key(OsStr::new("SLURMD_NODENAME")) {
        batch::set_place(&mut variables, job, cores);
    }
    // Distributed PyTorch jobs meet at this address.
    variables.extend(
        step.launch.as_ref().map(|_| ("SLURM_LAUNCH_NODE_IPADDR".into(), step.call_back.ip().to_string().into())),
    );
    environment::set_place(&mut variables, job, cores, devices);
    mpi::move_here(&mut variables, &job.charter.network);
    variables
}

fn start(job: &Job, step: &Step, mut variables: Variables, caller: &TcpStream) -> io::Result<(Child, File, Outputs)> {
    let account = &job.account;
    let wanted = account.resolve(&account.home, &step.work_dir);
    let folder =
        [&wanted, &account.home].into_iter().find(|it| check_enterable(it).is_ok()).map_or(Path::new("/"), |it| it);
    if folder != wanted {
        let (node, folder) = (&job.charter.node, folder.display());
        let warning =
            format!("nodehouse: the working folder cannot be entered on {node}, so this starts in {folder}\n");
        send(caller, &ToCaller::Errors(warning.into()))?;
    }
    // Open MPI writes its command for the owner's shell, and only the C shells differ from bash in that.
    let words: Vec<OsString> = match &step.launch {
        Some(launch) => launch.program.iter().map(|word| os_text::decode(word)).collect(),
        None if account.shell.as_os_str().as_encoded_bytes().ends_with(b"csh") => {
            vec![account.shell.clone().into(), "-f".into(), "-c".into(), os_text::decode(&step.command)]
        }
        None => vec![program::bash().into(), "-c".into(), os_text::decode(&step.command)],
    };
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    batch::set_umask(&mut command, batch::take_umask(&mut variables));
    command.args(arguments).current_dir(folder).env_clear().envs(variables).env("PWD", folder);
    if let Some(size) = step.launch.as_ref().and_then(|launch| launch.terminal) {
        let (master, slave) = pty::open(size)?;
        rustix::io::ioctl_fionbio(&master, false)?;
        let outputs: Outputs = vec![(master.try_clone()?.into(), ToCaller::Output)];
        return Ok((Child::adopt(pty::spawn(command, &slave)?), master.into(), outputs));
    }
    let ((stdin, input), (output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    let outputs: Outputs = vec![(output, ToCaller::Output), (errors, ToCaller::Errors)];
    Ok((Child::spawn(command)?, OwnedFd::from(input).into(), outputs))
}

/// Until the caller closes the connection, since to close it with input unread could cost the caller the last output.
fn feed(job: &Job, caller: &TcpStream, input: File, pid: Pid) {
    let mut input = Some(input);
    let signal =
        |signal| job.launched().iter().filter(|it| it.1 == pid).for_each(|_| _ = kill_process_group(pid, signal));
    while let Ok(packet) = receive(caller) {
        match packet {
            ToStep::Input(bytes) => drop(input.take_if(|input| input.write_all(&bytes).is_err())),
            // The agent sees to that, and its TERM has reached the caller too.
            ToStep::Signal(command::Signal::Term) | ToStep::Kill if job.is_stopping() => {}
            ToStep::Signal(which) => signal(which.native()),
            ToStep::Kill => signal(Signal::KILL),
            ToStep::Resize(size) => input.iter().for_each(|terminal| _ = pty::resize(terminal, size)),
            ToStep::InputEnded | ToStep::Start(_) => input = None,
        }
    }
}

/// Passes on what the child writes until it has ended.
fn follow(
    job: &Job,
    child: &Child,
    mut pipes: Outputs,
    caller: &TcpStream,
    mut oom_kills: u64,
    exit: &mut Option<Exit>,
) -> io::Result<()> {
    // What was in the pipes when it ended is passed on, however slow the caller is.
    let mut lingering: Option<(Instant, u64)> = None;
    loop {
        if exit.is_none() {
            *exit = child.try_wait();
            let unread = || pipes.iter().map(|(pipe, _)| rustix::io::ioctl_fionread(pipe).unwrap_or(0)).sum();
            lingering = exit.is_some().then(|| (Instant::now() + LINGER, unread()));
        }
        if std::mem::replace(&mut oom_kills, job.oom_kills()) < oom_kills {
            send(caller, &ToCaller::OutOfMemory)?;
        }
        if lingering.is_some_and(|(until, owed)| pipes.is_empty() || (owed == 0 && until <= Instant::now())) {
            return Ok(());
        }
        let mut watched = vec![PollFd::new(caller, PollFlags::RDHUP)];
        let sources = pipes.iter().map(|(pipe, _)| pipe.as_fd()).chain(child.end().filter(|_| exit.is_none()));
        watched.extend(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let _ = rustix::event::poll(&mut watched, Some(&LOOK_PAUSE));
        let ready = Vec::from_iter(watched.iter().map(|it| !it.revents().is_empty()));
        if ready[0] {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        for index in (0..pipes.len()).rev().filter(|index| ready[index + 1]) {
            let ((pipe, packet), mut chunk) = (&mut pipes[index], vec![0; CHUNK_BYTES]);
            let length = pipe.read(&mut chunk).unwrap_or(0);
            chunk.truncate(length);
            lingering.iter_mut().for_each(|(_, owed)| *owed = owed.saturating_sub(length as u64));
            if length == 0 { drop(pipes.remove(index)) } else { send(caller, &packet(chunk))? }
        }
    }
}

fn send(mut caller: &TcpStream, packet: &ToCaller) -> io::Result<()> {
    caller.write_all(&frame::encoded(packet))
}

fn receive(mut caller: &TcpStream) -> io::Result<ToStep> {
    frame::read_blocking(&mut caller, frame::SMALL_BYTES)
}
