//! A process that makes copies of itself on request, which takes a fraction of the time of loading this program afresh.
//! It has one thread, and is told nothing but titles for `ps`, so a copy knows nothing of the agent or of other jobs.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

/// The forker's arguments must be at least this long, since each copy writes its title over them.
pub const TITLE_BYTES: usize = 48;
const ROOM_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

/// Returns the pid of a copy that has these descriptors. `title` has a NUL between its words.
pub fn ask(mut forker: &UnixStream, title: &str, descriptors: [BorrowedFd; 3]) -> io::Result<i32> {
    let (mut padded, mut room, mut answer) = (title.as_bytes().to_vec(), [MaybeUninit::uninit(); ROOM_BYTES], [0; 4]);
    padded.resize(TITLE_BYTES, 0);
    let mut attached = SendAncillaryBuffer::new(&mut room);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(forker, &[IoSlice::new(&padded)], &mut attached, SendFlags::NOSIGNAL)?;
    forker.read_exact(&mut answer)?;
    match i32::from_ne_bytes(answer) {
        pid @ 1.. => Ok(pid),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// Returns in each copy, with its descriptors and in a session of its own. The forker returns none, when the agent has gone.
pub fn serve(mut agent: UnixStream) -> io::Result<Option<[OwnedFd; 3]>> {
    let arguments = arguments()?;
    // SAFETY: no handler is installed. The kernel now collects the copies that end.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        let (mut title, mut room) = ([0; TITLE_BYTES], [MaybeUninit::uninit(); ROOM_BYTES]);
        let mut attached = RecvAncillaryBuffer::new(&mut room);
        rustix::net::recvmsg(&agent, &mut [IoSliceMut::new(&mut title)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
        let Some(RecvAncillaryMessage::ScmRights(descriptors)) = attached.drain().next() else { return Ok(None) };
        let descriptors = Vec::from_iter(descriptors).try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        // SAFETY: this process has one thread.
        let answer = match unsafe { libc::fork() } {
            0 => {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
                rustix::process::setsid()?;
                arguments.fill(0);
                arguments[..TITLE_BYTES].copy_from_slice(&title);
                return Ok(Some(descriptors));
            }
            -1 => -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EAGAIN),
            pid => pid,
        };
        agent.write_all(&answer.to_ne_bytes())?;
    }
}

/// Where the kernel put this process's arguments, after the program's name.
fn arguments() -> io::Result<&'static mut [u8]> {
    let (status, name) = (std::fs::read_to_string("/proc/self/stat")?, std::env::args_os().next().unwrap_or_default());
    // The fields after the name count from 3.
    let field = |number: usize| status.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<usize>().ok();
    let place = field(48).zip(field(49)).map(|(start, end)| start + name.len() + 1..end);
    let place = place.filter(|place| place.len() > TITLE_BYTES).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: that is on the stack for good, and nothing reads the arguments again.
    Ok(unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(place.start), place.len()) })
}
