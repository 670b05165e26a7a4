//! An allocation's folder, and the agent's own record in it: a frame that describes the allocation,
//! then one for each change of state. Nothing is synced, since what a power cut loses was running
//! on this machine and has ended with it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::agent::keeper::{self, Charter};
use crate::agent::os::cgroup::Cgroup;
use crate::agent::os::machine;
use crate::agent::os::tree::ProcessId;
use crate::link::work::{Allocation, Ending, Usage};
use crate::link::{frame, secret};
use crate::model::os_text;

/// Times are [`machine::uptime_ms`].
#[derive(Serialize, Deserialize)]
pub struct State {
    pub boot_id: String,
    pub cgroup: Option<Cgroup>,
    pub deadline: Option<u64>,
    /// The deadline stands still from then on.
    #[serde(default)]
    pub suspended_at: Option<u64>,
    /// The site's prologue or epilogue, while it runs.
    #[serde(default)]
    pub script: Option<ProcessId>,
    /// The prologue has ended.
    #[serde(default)]
    pub is_prepared: bool,
    /// Why the node should take no more work. The head is told along with the ending.
    #[serde(default)]
    pub unfit: Option<String>,
    /// On disk before its launcher is told anything, so no keeper runs that is not named here.
    pub keeper: Option<ProcessId>,
    /// The terminals of shells inside the job. It is not empty if there ever was one.
    #[serde(default)]
    pub terminals: Vec<ProcessId>,
    /// Set once it has begun to close.
    pub ending: Option<Ending>,
    pub kill_at: u64,
    /// No process is left.
    pub is_over: bool,
    pub usage: Usage,
}

pub struct Journal {
    folder: PathBuf,
    pub charter: Charter,
    pub state: State,
    file: Option<File>,
}

impl Journal {
    /// Only in memory, until [`Self::create`].
    pub fn new(folder: PathBuf, agent: &Agent, allocation: Allocation) -> Self {
        let mark = format!("{}-{}", agent.mark, allocation.key);
        let state = State {
            boot_id: agent.boot_id.clone(),
            cgroup: agent.cgroup.as_ref().map(|parent| parent.child(&mark)),
            deadline: allocation.time_left_ms.map(|left| machine::uptime_ms().saturating_add(left)),
            suspended_at: None,
            script: None,
            is_prepared: false,
            unfit: None,
            keeper: None,
            terminals: Vec::new(),
            ending: None,
            kill_at: u64::MAX,
            is_over: false,
            usage: Usage::default(),
        };
        let (socket, network) = (os_text::encode(&agent.socket), agent.network.borrow_mut().current());
        // The head chooses the name, so it is not fit for a path.
        let last_login = os_text::encode(agent.logins.join(secret::fingerprint(&allocation.account)));
        let charter = Charter {
            allocation,
            node: agent.name(),
            socket,
            last_login,
            mark,
            network,
            hardware: agent.hardware.clone(),
        };
        Self { folder, charter, state, file: None }
    }

    /// Deletes a folder without a whole record, since no keeper can belong to it.
    pub fn recover(folder: PathBuf) -> io::Result<Option<Self>> {
        let path = folder.join("journal");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let mut rest = &bytes[..];
        let first = frame::decode::<(u32, Charter)>(&mut rest, usize::MAX).ok().flatten();
        let mut last = None;
        while let Ok(Some(state)) = frame::decode(&mut rest, frame::SMALL_BYTES) {
            last = Some((state, bytes.len() - rest.len()));
        }
        let Some(((version, charter), (state, length))) = first.zip(last) else {
            return fs::remove_dir_all(folder).map(|()| None);
        };
        if version > keeper::VERSION {
            return Err(io::Error::other(format!("{} belongs to a newer agent", folder.display())));
        }
        let file = File::options().append(true).open(path)?;
        file.set_len(length as u64)?;
        Ok(Some(Self { folder, charter, state, file: Some(file) }))
    }

    pub fn create(&mut self) -> io::Result<()> {
        if self.file.is_none() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file =
                File::options().append(true).create_new(true).mode(0o600).open(self.folder.join("journal"))?;
            let mut bytes = frame::encoded(&(keeper::VERSION, &self.charter));
            frame::encode(&mut bytes, &self.state);
            file.write_all(&bytes)?;
            self.file = Some(file);
        }
        Ok(())
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    pub fn save(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.write_all(&frame::encoded(&self.state)))
    }

    pub fn spool(&self) -> PathBuf {
        self.folder.join("spool")
    }

    pub fn script_log(&self) -> PathBuf {
        self.folder.join("script.log")
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    pub fn remove(&self) -> io::Result<()> {
        // The journal goes first, so that it is never found without its spool.
        let _ = fs::remove_file(self.folder.join("journal"));
        if self.folder.exists() { fs::remove_dir_all(&self.folder) } else { Ok(()) }
    }
}
