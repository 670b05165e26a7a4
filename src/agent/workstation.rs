//! On a workstation, looking out for its owner. The head says what to look for, and decides what follows.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::Notify;

use super::Agent;
use super::os::activity::{self, Inputs};
use super::os::machine::uptime_ms;
use super::os::read;
use crate::link::control::ToHead;
use crate::model::workstation::{Desk, IdleRule, Owner};

const LOOK_PAUSE: Duration = Duration::from_millis(500);
/// CPU use is the mean of this many looks, so that a moment's work in the background costs no job.
const CPU_LOOKS: usize = 20;
/// A longer gap between two looks means that the machine slept, and it is most likely its owner who woke it.
const LONGEST_GAP_MS: u64 = 60_000;

#[derive(Default)]
pub struct Lookout {
    /// None if this is no workstation.
    rule: Cell<Option<IdleRule>>,
    /// What the head has heard.
    told: RefCell<Option<Desk>>,
    changed: Notify,
}

impl Lookout {
    pub fn is_on(&self) -> bool {
        self.rule.get().is_some()
    }

    /// It comes again with each connection, and is answered each time.
    pub fn set(&self, rule: Option<IdleRule>) {
        self.rule.set(rule);
        self.told.take();
        self.changed.notify_one();
    }
}

/// Times are [`uptime_ms`].
struct Signs {
    since: u64,
    looked_at: u64,
    /// Opened only while the rule asks for it.
    inputs: Option<Inputs>,
    cpu_ticks: VecDeque<[u64; 2]>,
    input_at: Option<u64>,
    busy_at: Option<u64>,
}

pub async fn watch(agent: Rc<Agent>, input_devices: Option<Vec<PathBuf>>) {
    let (lookout, mut signs) = (&agent.lookout, None);
    loop {
        let Some(rule) = lookout.rule.get() else {
            signs = None;
            lookout.changed.notified().await;
            continue;
        };
        let (mut seen, places) = (signs.take().unwrap_or_else(Signs::new), input_devices.clone());
        let look = move || {
            let (owner, zone) = (seen.look(rule, places), TimeZone::system());
            let (time_zone, offset) = (zone.iana_name().map(String::from), zone.to_offset(Timestamp::now()));
            (Desk { owner, time_zone, utc_offset_seconds: offset.seconds() }, seen)
        };
        let Ok((desk, seen)) = tokio::task::spawn_blocking(look).await else { return };
        signs = Some(seen);
        let is_news = lookout.rule.get() == Some(rule) && lookout.told.borrow().as_ref() != Some(&desk);
        if is_news && agent.tell_head(ToHead::Desk(desk.clone())) {
            lookout.told.replace(Some(desk));
        }
        let _ = tokio::time::timeout(LOOK_PAUSE, lookout.changed.notified()).await;
    }
}

impl Signs {
    fn new() -> Self {
        let now = uptime_ms();
        Self { since: now, looked_at: now, inputs: None, cpu_ticks: VecDeque::new(), input_at: None, busy_at: None }
    }

    fn look(&mut self, rule: IdleRule, places: Option<Vec<PathBuf>>) -> Owner {
        let now = uptime_ms();
        if now - std::mem::replace(&mut self.looked_at, now) > LONGEST_GAP_MS {
            self.since = now;
        }
        if rule.watches_input != self.inputs.is_some() {
            (self.inputs, self.input_at, self.since) = (rule.watches_input.then(|| Inputs::new(places)), None, now);
        }
        if self.inputs.as_mut().is_some_and(Inputs::had_input) {
            self.input_at = Some(now);
        }
        self.cpu_ticks.extend(activity::cpu_ticks(&read("/proc/stat")));
        if self.cpu_ticks.len() > CPU_LOOKS
            && let Some((first, last)) = self.cpu_ticks.pop_front().zip(self.cpu_ticks.back())
            && let [used, all] = [0, 1].map(|index| last[index].saturating_sub(first[index]))
            && rule.max_cpu_percent.is_some_and(|most| used * 100 > all * u64::from(most))
        {
            self.busy_at = Some(now);
        }
        let is_recent = |at: u64| now - at < rule.seconds * 1000;
        match () {
            () if self.input_at.is_some_and(is_recent) => Owner::Typing,
            () if rule.max_cpu_percent.is_some() && self.busy_at.is_some_and(is_recent) => Owner::Computing,
            () if self.inputs.as_ref().is_some_and(|inputs| inputs.is_blind) => Owner::Hidden,
            () if (rule.watches_input || rule.max_cpu_percent.is_some()) && is_recent(self.since) => Owner::Unknown,
            () => Owner::Away,
        }
    }
}
