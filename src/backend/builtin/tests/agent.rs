//! Stands in for an agent and its keepers, so that a test decides when and how each run ends.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::sync::mpsc;

use crate::hub::Link;
use crate::link::control::{ToAgent, ToHead};
use crate::link::work::{Devices, Ending, Record};
use crate::model::attempt::Outcome;
use crate::model::{AllocationKey, GrantKey};

pub struct Slot {
    pub task: u32,
    pub subtask: u32,
    pub rest: Range<u32>,
    pub devices: Devices,
}

#[derive(Default)]
pub struct Keeper {
    pub job: i64,
    pub slots: BTreeMap<GrantKey, Slot>,
    pub is_suspended: bool,
    is_closing: bool,
    last_grant: GrantKey,
    spool: Vec<Record>,
    committed: usize,
}

#[derive(Default)]
pub struct Agent {
    pub link: Option<(Link, mpsc::Receiver<ToAgent>)>,
    pub boots: u32,
    pub keepers: BTreeMap<AllocationKey, Keeper>,
    /// Job, task and subtask of each run that began since the test last looked.
    pub begun: Vec<(i64, u32, u32)>,
}

impl Agent {
    /// Obeys what the head has sent, and gives what it has to say.
    pub fn exchange(&mut self) -> Vec<ToHead> {
        while let Some(command) = self.link.as_mut().and_then(|(_, inbox)| inbox.try_recv().ok()) {
            self.obey(command);
        }
        let news = |(&allocation, keeper): (&AllocationKey, &Keeper)| {
            let (from, to, records) =
                (keeper.committed as u64, keeper.spool.len() as u64, &keeper.spool[keeper.committed..]);
            let closed = ToHead::Closed { allocation, ending: Ending::Asked, usage: Default::default() };
            (from < to)
                .then(|| ToHead::Report { allocation, from, to, records: records.to_vec() })
                .or(keeper.is_closing.then_some(closed))
        };
        self.keepers.iter().filter_map(news).collect()
    }

    fn obey(&mut self, command: ToAgent) {
        match command {
            ToAgent::Welcome(welcome) => {
                self.keepers.retain(|key, _| welcome.allocations.iter().any(|it| it.0 == *key))
            }
            ToAgent::Open(it) => {
                _ = self.keepers.entry(it.key).or_insert(Keeper { job: it.job_id, ..Keeper::default() })
            }
            ToAgent::Assign { allocation, assignment } => {
                for grant in assignment.grants {
                    let keeper = self.keepers.get_mut(&allocation).unwrap();
                    if keeper.last_grant < grant.key {
                        keeper.last_grant = grant.key;
                        let slot =
                            Slot { task: assignment.task, subtask: 0, rest: grant.subtasks, devices: grant.devices };
                        self.begin(allocation, grant.key, slot);
                    }
                }
            }
            ToAgent::Withdraw { allocation, grant, stop, .. } => {
                let Some(slot) = self.keepers.get_mut(&allocation).unwrap().slots.get_mut(&grant) else { return };
                slot.rest = 0..0;
                if stop.contains(&slot.subtask) {
                    self.end(allocation, grant, Outcome::Signaled(libc::SIGTERM));
                }
            }
            ToAgent::Close { allocation, .. } => {
                let keeper = self.keepers.entry(allocation).or_default();
                keeper.is_closing = true;
                for grant in Vec::from_iter(keeper.slots.keys().copied()) {
                    self.end(allocation, grant, Outcome::Signaled(libc::SIGTERM));
                }
            }
            ToAgent::Suspend { allocation, is_suspended } => {
                self.keepers.get_mut(&allocation).unwrap().is_suspended = is_suspended
            }
            ToAgent::Committed { allocation, to } => {
                _ = self.keepers.entry(allocation).and_modify(|it| it.committed = to as usize)
            }
            ToAgent::Forget { allocation } => _ = self.keepers.remove(&allocation),
            _ => {}
        }
    }

    fn begin(&mut self, allocation: AllocationKey, grant: GrantKey, mut slot: Slot) {
        let keeper = self.keepers.get_mut(&allocation).unwrap();
        let Some(subtask) = slot.rest.next().filter(|_| !keeper.is_closing) else {
            return keeper.spool.push(Record::HandedBack { grant });
        };
        keeper.spool.push(Record::Started { grant, subtask, at_ms: jiff::Timestamp::now().as_millisecond() });
        self.begun.push((keeper.job, slot.task, subtask));
        keeper.slots.insert(grant, Slot { subtask, ..slot });
    }

    pub fn end(&mut self, allocation: AllocationKey, grant: GrantKey, outcome: Outcome) {
        let keeper = self.keepers.get_mut(&allocation).unwrap();
        let (slot, at_ms) = (keeper.slots.remove(&grant).unwrap(), jiff::Timestamp::now().as_millisecond());
        let (subtask, last_error) = (slot.subtask, String::new());
        keeper.spool.push(Record::Ended {
            grant,
            subtask,
            at_ms,
            outcome,
            cpu_ms: 0,
            peak_memory_kb: 0,
            last_error,
            lost_process: false,
        });
        self.begin(allocation, grant, slot);
    }
}
