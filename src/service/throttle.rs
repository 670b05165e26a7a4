//! Limits on failed sign-ins. A try is counted before it is checked and taken back if it succeeds,
//! so a burst of parallel guesses gets no more than a patient guesser.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::model::PersonKey;
use crate::model::person::bare_login;

const WINDOW: Duration = Duration::from_secs(300);
const FAILURES_PER_ACCOUNT: u32 = 10;
const FAILURES_PER_ADDRESS: u32 = 50;
const MAILS_PER_PERSON: u32 = 3;
const MAX_TRACKED: usize = 100_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Account(String),
    Address(IpAddr),
    /// Mails to one person, whose name must not be blocked by them.
    Mailbox(PersonKey),
    /// Requests for such mails from one address, which must not block its sign-ins.
    Asker(Box<Subject>),
}

impl Subject {
    /// All spellings of a login share one allowance.
    pub fn account(typed: &str) -> Self {
        Self::Account(bare_login(typed).to_lowercase())
    }

    /// An IPv6 host can choose among all of its /64.
    pub fn address(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V6(address) => Self::Address(IpAddr::V6((address.to_bits() >> 64 << 64).into())),
            address => Self::Address(address),
        }
    }

    fn allowance(&self) -> u32 {
        match self {
            Self::Account(_) => FAILURES_PER_ACCOUNT,
            Self::Address(_) => FAILURES_PER_ADDRESS,
            Self::Mailbox(_) => MAILS_PER_PERSON,
            Self::Asker(address) => address.allowance(),
        }
    }
}

#[derive(Default)]
pub struct Throttle(Mutex<HashMap<Subject, Failures>>);

struct Failures {
    count: u32,
    until: Instant,
}

impl Failures {
    fn blocks(&self, subject: &Subject, now: Instant) -> bool {
        self.until > now && self.count >= subject.allowance()
    }
}

impl Throttle {
    /// Counts a try, or says how long to wait.
    pub fn begin(&self, subjects: &[Subject], now: Instant) -> Result<(), Duration> {
        let mut failures = self.0.lock().unwrap();
        if failures.len() >= MAX_TRACKED {
            // Forgetting those with few failures keeps the blocks in force, and everyone else able to sign in.
            failures.retain(|subject, it| it.blocks(subject, now));
        }
        let spent = |subject: &Subject| failures.get(subject).filter(|it| it.blocks(subject, now));
        if let Some(until) = subjects.iter().filter_map(spent).map(|it| it.until).max() {
            return Err(until - now);
        }
        for subject in subjects {
            let it = failures.entry(subject.clone()).or_insert(Failures { count: 0, until: now });
            if it.until <= now {
                *it = Failures { count: 0, until: now + WINDOW };
            }
            it.count += 1;
        }
        Ok(())
    }

    pub fn take_back(&self, subjects: &[Subject]) {
        let mut failures = self.0.lock().unwrap();
        for subject in subjects {
            failures.entry(subject.clone()).and_modify(|it| it.count = it.count.saturating_sub(1));
        }
    }

    /// The accounts that have used up their tries.
    pub fn blocked(&self) -> HashSet<Subject> {
        let (failures, now) = (self.0.lock().unwrap(), Instant::now());
        let spent = failures.iter().filter(|(subject, it)| it.blocks(subject, now));
        spent.map(|(subject, _)| subject).filter(|subject| matches!(subject, Subject::Account(_))).cloned().collect()
    }

    pub fn forgive(&self, subject: &Subject) {
        self.0.lock().unwrap().remove(subject);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_block_until_the_window_ends_and_successes_never_do() {
        let (throttle, start, user1) = (Throttle::default(), Instant::now(), [Subject::Account("user1".into())]);
        for _ in 0..100 {
            throttle.begin(&user1, start).unwrap();
            throttle.take_back(&user1);
        }
        for _ in 0..FAILURES_PER_ACCOUNT {
            throttle.begin(&user1, start).unwrap();
        }
        assert_eq!(throttle.begin(&user1, start + WINDOW / 3), Err(WINDOW * 2 / 3));
        assert_eq!(throttle.begin(&user1, start + WINDOW), Ok(()));
    }
}
