//! A program that the job's `nodehouse rsh` starts here from another node. It leaves no record in the spool:
//! its output and its end go to the caller, and it is stopped when the caller goes away.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::environment::{self, Variables};
use super::{Job, mpi, program, small_thread, stopping};
use crate::agent::os::cause;
use crate::agent::os::process::{Child, Exit};
use crate::link::frame;
use crate::link::step::{self, CHUNK_BYTES, ToCaller, ToStep};
use crate::link::work::Devices;
use crate::model::attempt::Outcome;
use crate::model::os_text;
use crate::model::step::Step;

/// How often the program and the job's memory are looked at.
const LOOK_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// For output that comes after the program's end, from what it has left running.
const LINGER: Duration = Duration::from_secs(1);

/// An error means that the caller has gone, or was never reached.
pub fn run(job: &Job, step: &Step, cores: u32, devices: &Devices) -> io::Result<()> {
    let caller = TcpStream::connect_timeout(&step.call_back, step::PATIENCE)?;
    step::tune(&caller)?;
    send(&caller, &ToCaller::Hello { secret: step.secret.clone() })?;
    caller.set_read_timeout(Some(step::PATIENCE))?;
    let ToStep::Start = receive(&caller)? else { return Err(io::ErrorKind::InvalidData.into()) };
    caller.set_read_timeout(None)?;

    let oom_kills = job.oom_kills();
    job.charter.hardware.pin(devices);
    let (child, outputs) = match start(job, step, variables(job, step, cores, devices), &caller) {
        Ok(started) => started,
        Err(error) => {
            let why = format!("No process could be made on {}: {}.", job.charter.node, cause(&error));
            return send(&caller, &ToCaller::Ended(Outcome::CannotStart(why)));
        }
    };
    // The agent's TERM may have gone round just before this process existed.
    if job.is_stopping() {
        child.signal_group(Signal::TERM);
    }
    let mut exit = None;
    let followed = follow(job, &child, outputs, &caller, oom_kills, &mut exit);
    match exit {
        Some(exit) => followed.and_then(|()| send(&caller, &ToCaller::Ended(exit.outcome()))),
        None => {
            stopping::stop(child.pid(), Duration::from_millis(job.charter.allocation.grace_ms));
            child.wait();
            followed
        }
    }
}

fn variables(job: &Job, step: &Step, cores: u32, devices: &Devices) -> Variables {
    let mut variables: Variables = environment::decoded(&step.env).collect();
    variables.remove(OsStr::new("HOSTNAME"));
    variables.entry("SLURMD_NODENAME".into()).and_modify(|name| *name = job.charter.node.clone().into());
    environment::set_place(&mut variables, job, cores, devices);
    mpi::move_here(&mut variables, &job.charter.network);
    variables
}

fn start(job: &Job, step: &Step, variables: Variables, caller: &TcpStream) -> io::Result<(Child, [PipeReader; 2])> {
    let account = &job.account;
    let ((stdin, input), (output, stdout), (errors, mut stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let feeding = caller.try_clone()?;
    small_thread().spawn(move || feed(&feeding, input))?;

    let wanted = account.resolve(&account.home, &step.work_dir);
    let folder = [&wanted, &account.home].into_iter().find(|it| it.join(".").is_dir()).map_or(Path::new("/"), |it| it);
    if folder != wanted {
        let (node, folder) = (&job.charter.node, folder.display());
        writeln!(stderr, "nodehouse: the working folder cannot be entered on {node}, so this starts in {folder}")?;
    }
    // Open MPI writes its command for the owner's shell, and only the C shells differ from bash in that.
    let is_csh = account.shell.as_os_str().as_encoded_bytes().ends_with(b"csh");
    let mut command = Command::new(if is_csh { &account.shell } else { program::bash() });
    command.args(is_csh.then_some("-f")).arg("-c").arg(os_text::decode(&step.command));
    command.current_dir(folder).env_clear().envs(variables).env("PWD", folder);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok((Child::spawn(command)?, [output, errors]))
}

/// Until the caller closes the connection, since to close it with input unread could cost the caller the last output.
fn feed(caller: &TcpStream, input: PipeWriter) {
    let mut input = Some(input);
    while let Ok(packet) = receive(caller) {
        input.take_if(|input| !matches!(&packet, ToStep::Input(bytes) if input.write_all(bytes).is_ok()));
    }
}

/// Passes on what the child writes until it has ended.
fn follow(
    job: &Job,
    child: &Child,
    [output, errors]: [PipeReader; 2],
    caller: &TcpStream,
    mut oom_kills: u64,
    exit: &mut Option<Exit>,
) -> io::Result<()> {
    let mut pipes: Vec<(_, fn(_) -> _)> = vec![(output, ToCaller::Output), (errors, ToCaller::Errors)];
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
    let mut bytes = Vec::new();
    frame::encode(&mut bytes, packet);
    caller.write_all(&bytes)
}

fn receive(mut caller: &TcpStream) -> io::Result<ToStep> {
    frame::read_blocking(&mut caller, frame::SMALL_BYTES)
}
