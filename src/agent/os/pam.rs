//! A site's PAM account and session rules, for shells. The portal has already authenticated the person.
//! The library is loaded when it is needed, so a node without PAM can run the same program.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr;

const PAM_TTY: c_int = 3;
const PAM_RHOST: c_int = 4;
const ESTABLISH_CREDENTIALS: c_int = 2;
const DELETE_CREDENTIALS: c_int = 4;
const CONVERSATION_ERROR: c_int = 19;
/// The styles of message below this ask a question.
const ERROR_MESSAGE: c_int = 3;

type Handle = *mut c_void;
type Step = unsafe extern "C" fn(Handle, c_int) -> c_int;
type Start = unsafe extern "C" fn(*const c_char, *const c_char, *const Conversation, *mut Handle) -> c_int;
type StartInFolder =
    unsafe extern "C" fn(*const c_char, *const c_char, *const Conversation, *const c_char, *mut Handle) -> c_int;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Conversation {
    converse: unsafe extern "C" fn(c_int, *const *const Message, *mut *mut c_void, *mut c_void) -> c_int,
    /// A `String` that collects what modules say.
    said: *mut c_void,
}

/// What the modules gave the shell, beside the limits and groups that it inherits.
#[derive(Default)]
pub struct Session {
    /// Whole lines, such as the message of the day.
    pub messages: String,
    pub variables: Vec<(OsString, OsString)>,
}

/// Opens a session, and returns in a child process. This one stays behind as root, without the descriptors
/// `unused`, and closes the session when the child has ended. TERM ends the child. The process must have one thread.
///
/// `service` is a name in /etc/pam.d, or the absolute path of such a file. An error completes a sentence.
pub fn open_session(service: &str, account: &str, remote_host: &str, unused: &[RawFd]) -> Result<Session, String> {
    let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
    let (folder, name) = service.rsplit_once('/').map_or((None, service), |(folder, name)| (Some(folder), name));
    let (folder, name, account) = (folder.map(text).transpose()?, text(name)?, text(account)?);
    let remote_host = text(remote_host)?;
    let said = Box::into_raw(Box::new(String::new()));
    let conversation = Conversation { converse, said: said.cast() };
    // SAFETY: each function is given the type that pam_appl.h declares. Every pointer outlives the call that
    // takes it, but for `said`, which is never freed and is touched here only between calls.
    unsafe {
        let step = function::<Step>;
        let explain: unsafe extern "C" fn(Handle, c_int) -> *const c_char = function(c"pam_strerror")?;
        let set: unsafe extern "C" fn(Handle, c_int, *const c_char) -> c_int = function(c"pam_set_item")?;
        let environment: unsafe extern "C" fn(Handle) -> *const *const c_char = function(c"pam_getenvlist")?;
        let (credentials, close, end) = (step(c"pam_setcred")?, step(c"pam_close_session")?, step(c"pam_end")?);
        let check = |code| match (code, (*said).trim()) {
            (0, _) => Ok(()),
            (_, "") => Err(CStr::from_ptr(explain(ptr::null_mut(), code)).to_string_lossy().into_owned()),
            (_, said) => Err(said.to_owned()),
        };

        let mut handle = ptr::null_mut();
        let (name, account) = (name.as_ptr(), account.as_ptr());
        check(match &folder {
            None => function::<Start>(c"pam_start")?(name, account, &conversation, &mut handle),
            Some(folder) => function::<StartInFolder>(c"pam_start_confdir")?(
                name,
                account,
                &conversation,
                folder.as_ptr(),
                &mut handle,
            ),
        })?;
        check(set(handle, PAM_TTY, c"nodehouse".as_ptr()))?;
        check(set(handle, PAM_RHOST, remote_host.as_ptr()))?;
        check(step(c"pam_acct_mgmt")?(handle, 0))?;
        // This fails for a service with no auth rules, which has no credentials to give.
        credentials(handle, ESTABLISH_CREDENTIALS);
        check(step(c"pam_open_session")?(handle, 0))?;

        let forked = fork_and_wait(unused);
        if let Ok(Side::Child) = forked {
            return Ok(Session { messages: (*said).clone(), variables: variables(environment(handle)) });
        }
        close(handle, 0);
        credentials(handle, DELETE_CREDENTIALS);
        end(handle, 0);
        forked.map_err(|error| super::cause(&error))?;
        std::process::exit(0)
    }
}

/// # Safety
/// `F` must be the type of the function.
unsafe fn function<F: Copy>(name: &CStr) -> Result<F, String> {
    // SAFETY: the names end in NUL, the library is never unloaded, and an error is read right after its failure.
    unsafe {
        let library = libc::dlopen(c"libpam.so.0".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        let address = if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) };
        if address.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        Ok(std::mem::transmute_copy(&address))
    }
}

unsafe extern "C" fn converse(
    count: c_int,
    messages: *const *const Message,
    answers: *mut *mut c_void,
    said: *mut c_void,
) -> c_int {
    // SAFETY: PAM passes `count` messages and our own `said`. It frees the answers, which are two words each.
    unsafe {
        for &message in std::slice::from_raw_parts(messages, count as usize) {
            if (*message).style < ERROR_MESSAGE {
                return CONVERSATION_ERROR;
            }
            let line = CStr::from_ptr((*message).text).to_string_lossy();
            (*said.cast::<String>()).extend([line.trim_end(), "\n"]);
        }
        *answers = libc::calloc(count as usize, 2 * size_of::<usize>());
    }
    0
}

/// # Safety
/// `list` is null, or strings that end with a null pointer.
unsafe fn variables(list: *const *const c_char) -> Vec<(OsString, OsString)> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: nothing beyond the null pointer is read.
    let entries =
        (0..).map_while(|index| unsafe { (*list.add(index)).as_ref().map(|_| CStr::from_ptr(*list.add(index))) });
    let pair = |entry: &CStr| {
        let mut parts = entry.to_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        Some((parts.next()?.to_owned(), parts.next()?.to_owned()))
    };
    entries.filter_map(pair).collect()
}

enum Side {
    Child,
    /// The child has ended.
    Parent,
}

fn fork_and_wait(unused: &[RawFd]) -> std::io::Result<Side> {
    // SAFETY: the process has one thread, the set is initialised, and the parent never uses those descriptors again.
    unsafe {
        let mut awaited = std::mem::zeroed();
        libc::sigemptyset(&mut awaited);
        libc::sigaddset(&mut awaited, libc::SIGTERM);
        libc::sigaddset(&mut awaited, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, ptr::null_mut());
        let child = libc::fork();
        if child == 0 {
            libc::sigprocmask(libc::SIG_UNBLOCK, &awaited, ptr::null_mut());
            return Ok(Side::Child);
        } else if child < 0 {
            return Err(std::io::Error::last_os_error());
        }
        unused.iter().for_each(|fd| _ = libc::close(*fd));
        while libc::waitpid(child, ptr::null_mut(), libc::WNOHANG) == 0 {
            if libc::sigwaitinfo(&awaited, ptr::null_mut()) == libc::SIGTERM {
                libc::kill(child, libc::SIGKILL);
            }
        }
    }
    Ok(Side::Parent)
}
