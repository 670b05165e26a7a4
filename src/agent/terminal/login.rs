//! Starting an account's login shell on a new terminal. Nothing comes from the agent's environment but `LANG`.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use super::Charter;
use crate::agent::os::account::{Account, DEFAULT_PATH};
use crate::agent::os::{cause, check_enterable, pam, pty};
use crate::model::os_text;

/// After this, a folder's file system counts as hung.
const FOLDER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Login {
    pub master: OwnedFd,
    /// While it is open, the master does not fail when a program closes its terminal.
    pub slave: OwnedFd,
    pub child: Child,
    /// Lines to show before the shell's own.
    pub greeting: String,
}

impl Login {
    /// A refusal is a sentence for the user.
    pub fn start(charter: &Charter, account: &Account, node: &str, session: pam::Session) -> Result<Self, String> {
        let Account { name, home, shell } = account;
        let program = shell.file_name().unwrap_or_default().to_string_lossy();
        if matches!(&*program, "nologin" | "false") {
            return Err(format!("The account {name} may not log in on {node}: its shell is {}.", shell.display()));
        }
        let mut greeting = session.messages;
        let mut folder = account.resolve(home, &charter.folder);
        if let Err(error) = probe(&folder) {
            let trouble = format!("The folder {} cannot be entered on {node}: {}.", folder.display(), cause(&error));
            greeting.push_str(&format!("{}\n", trouble.replace(char::is_control, "?")));
            folder = if folder != *home && probe(home).is_ok() { home.clone() } else { PathBuf::from("/") };
        }

        let mut command = Command::new(charter.through.first().map_or(shell.as_path(), Path::new));
        match charter.through.split_first() {
            Some((_, args)) => command.args(args.iter().map(|arg| os_text::decode(arg))).arg(shell).arg("-l"),
            // A leading dash makes any shell a login shell.
            None => command.arg0(format!("-{program}")),
        };
        command.current_dir(&folder).env_clear().env("PATH", DEFAULT_PATH);
        command.env("LANG", std::env::var_os("LANG").unwrap_or("C.UTF-8".into())).envs(session.variables);
        command.envs(charter.variables.iter().map(|(name, value)| (os_text::decode(name), os_text::decode(value))));
        command.envs([("HOME", home), ("SHELL", shell), ("PWD", &folder)]).envs([("USER", name), ("LOGNAME", name)]);
        command.envs([("TERM", "xterm-256color"), ("COLORTERM", "truecolor")]);
        let (master, slave) =
            pty::open(charter.size).map_err(|error| format!("No terminal can be had on {node}: {}.", cause(&error)))?;
        let child = pty::spawn(command, &slave)
            .map_err(|error| format!("The shell {} cannot be run on {node}: {}.", shell.display(), cause(&error)))?;
        Ok(Self { master, slave, child, greeting })
    }
}

fn probe(folder: &Path) -> io::Result<()> {
    let (folder, (tell, told)) = (folder.to_owned(), std::sync::mpsc::channel());
    std::thread::Builder::new().spawn(move || tell.send(check_enterable(&folder)))?;
    told.recv_timeout(FOLDER_PATIENCE).unwrap_or_else(|_| Err(io::Error::other("its file system does not answer")))
}
