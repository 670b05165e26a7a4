//! What a header asks of the built-in scheduler beyond one node's cores and memory: nodes, GPUs, licences, a start
//! and mail. Slurm judges these options itself, so a fault here is no fault of the script.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::Script;
use super::values::count;
use crate::model::batch::{Warning, name_for_id};
use crate::model::command::{Reach, Signal};
use crate::model::hostlist;
use crate::model::spec::{JobDependency, Milestone, Notify};
use crate::model::typed::{parse_licenses, parse_moment};

#[derive(Default)]
pub struct Wishes {
    /// 1 unless a run spans nodes.
    pub nodes: u32,
    pub processes_per_node: Option<u32>,
    /// On each node.
    pub gpus: Option<u32>,
    pub gpu_type: Option<String>,
    /// A run has all of these.
    pub required_nodes: Option<String>,
    /// A run has some of these.
    pub allowed_nodes: Option<String>,
    pub licenses: Option<BTreeMap<String, u32>>,
    pub depends_on: Option<Vec<JobDependency>>,
    pub begin: Option<Timestamp>,
    pub notify: Option<Notify>,
    pub warning: Option<Warning>,
    pub warnings: Vec<String>,
}

impl Script {
    pub(super) fn wishes(&self) -> Result<Wishes, String> {
        let mut wishes = Wishes {
            licenses: self.read_option("licenses", "licences such as ansys:2,matlab", licenses)?,
            depends_on: self.read_option("dependency", DEPENDENCIES, dependencies)?,
            begin: self.read_option("begin", BEGINNINGS, |text| begin(text, Timestamp::now()))?,
            warning: self.read_option("signal", WARNINGS, warning)?,
            ..Wishes::default()
        };
        let is_of_runs = |word: &str| name_for_id(word).contains('_') || word.eq_ignore_ascii_case("aftercorr");
        if self.value("dependency").is_some_and(|it| it.split([':', ',']).any(is_of_runs)) {
            let text = "the built-in scheduler waits for the whole array, and not for single runs of it.";
            wishes.warnings.push(self.about("dependency", text));
        }
        self.spread(&mut wishes)?;
        self.ask_for_gpus(&mut wishes)?;
        self.ask_for_mail(&mut wishes);
        Ok(wishes)
    }

    fn read_option<T>(&self, option: &str, takes: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let refusal = || self.about(option, &format!("the built-in scheduler takes only {takes}."));
        self.value(option).map(|text| read(text).ok_or_else(refusal)).transpose()
    }

    /// Slurm uses no more nodes than there are processes.
    fn spread(&self, wishes: &mut Wishes) -> Result<(), String> {
        let listed =
            self.read_option("nodelist", "a host list such as node[01-04]", |text| hostlist::parse(text).ok())?;
        let listed = listed.map(|names| names.len() as u32).filter(|count| *count > 0);
        let by_processes = self.tasks.zip(self.tasks_per_node).map(|(all, each)| all.div_ceil(each));
        let nodes = self.nodes.or(listed).max(by_processes).unwrap_or(1).clamp(1, self.tasks.unwrap_or(u32::MAX));
        match listed {
            Some(listed) if listed < nodes => {
                let text = format!("the built-in scheduler adds no nodes to the list. Name all {nodes}, or none.");
                return Err(self.about("nodelist", &text));
            }
            Some(listed) if listed > nodes => wishes.allowed_nodes = self.value("nodelist").map(String::from),
            _ => wishes.required_nodes = self.value("nodelist").map(String::from),
        }
        wishes.nodes = nodes;
        wishes.processes_per_node = self.tasks.map(|all| all.div_ceil(nodes)).or(self.tasks_per_node);
        Ok(())
    }

    fn ask_for_gpus(&self, wishes: &mut Wishes) -> Result<(), String> {
        let of_gres = |text: &str| match text.strip_prefix("gpu") {
            Some("") => Some((None, 1)),
            Some(rest) => gpus(rest.strip_prefix(':')?),
            None => (text == "none" || text.ends_with(":0") && !text.contains(',')).then_some((None, 0)),
        };
        let (takes, each) = ("GPUs of one type, such as 2 or a100:2", wishes.processes_per_node.unwrap_or(1));
        let asked = [
            self.read_option("gres", "GPUs of one type, such as gpu:2 or gpu:a100:2", of_gres)?,
            self.read_option("gpus-per-node", takes, gpus)?,
            self.read_option("gpus-per-task", takes, gpus)?.map(|(kind, count)| (kind, count.saturating_mul(each))),
            self.read_option("gpus", takes, gpus)?.map(|(kind, all)| (kind, all.div_ceil(wishes.nodes))),
        ];
        wishes.gpus = asked.iter().flatten().map(|(_, count)| *count).max().filter(|count| *count > 0);
        wishes.gpu_type = asked.into_iter().flatten().find_map(|(kind, _)| kind).filter(|_| wishes.gpus.is_some());
        Ok(())
    }

    fn ask_for_mail(&self, wishes: &mut Wishes) {
        let events = self.value("mail-type").unwrap_or_default().to_ascii_uppercase();
        let has = |names: &[&str]| events.split(',').any(|event| names.contains(&event));
        let (on_start, on_end) = (has(&["BEGIN", "ALL"]), has(&["END", "FAIL", "ALL"]));
        let is_other = |event: &str| !["BEGIN", "END", "FAIL", "ALL", "NONE", ""].contains(&event);
        if events.split(',').any(is_other) || on_end && !has(&["END", "ALL"]) {
            let text = "the built-in scheduler mails only of a job's start and of its end, whatever the outcome.";
            wishes.warnings.push(self.about("mail-type", text));
        }
        let address = self.value("mail-user").filter(|it| it.parse::<lettre::Address>().is_ok());
        if self.value("mail-user").is_some() && address.is_none() {
            wishes
                .warnings
                .push(self.about("mail-user", "this is not one mail address, so any mail goes to the job's owner."));
        }
        let notify = Notify { on_start, on_end, mail: address.unwrap_or_default().into(), ..Notify::default() };
        wishes.notify = (on_start || on_end).then_some(notify);
    }
}

/// `2`, `a100` or `a100:2`.
fn gpus(text: &str) -> Option<(Option<String>, u32)> {
    match text.split_once(':') {
        _ if text.contains(',') => None,
        Some((kind, count)) => Some((Some(kind.into()), count.parse().ok()?)),
        None => Some(text.parse().map_or((Some(text.into()), 1), |count| (None, count))),
    }
}

fn licenses(text: &str) -> Option<BTreeMap<String, u32>> {
    parse_licenses(&text.replace('*', ":")).ok().filter(|_| !text.contains('|'))
}

const DEPENDENCIES: &str = "singleton, and after, afterany, afterok, afternotok and aftercorr with ids and joined by commas, such as afterok:12:13";

fn dependencies(text: &str) -> Option<Vec<JobDependency>> {
    let mut all = Vec::new();
    for entry in text.split(',').filter(|entry| !entry.eq_ignore_ascii_case("singleton")) {
        let (kind, ids) = entry.split_once(':').unwrap_or(("afterany", entry));
        let until = match &*kind.to_ascii_lowercase() {
            "after" => Milestone::Started,
            "afterany" => Milestone::Ended,
            "afterok" | "aftercorr" => Milestone::Finished,
            "afternotok" => Milestone::Failed,
            _ => return None,
        };
        for id in ids.split(':') {
            let name = name_for_id(id);
            let id = name.split_once('_').map_or(&*name, |(job, _)| job);
            all.push(JobDependency { job: count(id).ok()?.into(), until });
        }
    }
    Some(all)
}

const WARNINGS: &str = "USR1, USR2, HUP, INT, QUIT, ALRM, TERM, STOP or CONT, written like USR1@90 or B:10@90";

/// `R:` is about reservations, and has no bearing on the signal.
fn warning(text: &str) -> Option<Warning> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let reach = if flags.contains(['B', 'b']) { Reach::Script } else { Reach::Steps };
    let warning = Warning { signal: Signal::named(name).ok()?, reach, seconds_before: seconds.parse().ok()? };
    flags.chars().all(|flag| "BRbr".contains(flag)).then_some(warning)
}

const BEGINNINGS: &str = "times such as now+2hours, 18:00, tomorrow or 2027-01-31T18:00";

/// Clock times are in the head's zone, and one that has passed means tomorrow's.
pub fn begin(text: &str, now: Timestamp) -> Option<Timestamp> {
    let text = text.to_ascii_lowercase();
    if let Some(wait) = text.strip_prefix("now+") {
        let number = wait.trim_end_matches(char::is_alphabetic);
        let units = [("", 1), ("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400), ("week", 7 * 86400)];
        let (_, scale) = units.iter().find(|(unit, _)| *unit == wait[number.len()..].trim_end_matches('s'))?;
        return now.checked_add(Duration::from_secs(u64::from(number.parse::<u32>().ok()?) * scale)).ok();
    }
    let clock = match &*text {
        "today" => return Some(now),
        "midnight" | "tomorrow" => Time::midnight(),
        "noon" => Time::constant(12, 0, 0, 0),
        _ if text.contains('-') || !text.contains(':') => return parse_moment(&text.replace('t', "T")).ok(),
        _ => format!("{}{text}", if text.find(':') == Some(1) { "0" } else { "" }).parse().ok()?,
    };
    let today = now.to_zoned_datetime(TimeZone::system()).date();
    let days = [today, today.tomorrow().ok()?].into_iter();
    let moments = days.filter_map(|day| day.to_datetime(clock).to_zoned_datetime(TimeZone::system()).ok());
    moments.map(|it| it.timestamp()).find(|at| *at > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beginning_is_read_as_sbatch_spells_it() {
        let now = Timestamp::now();
        let wait = |text| begin(text, now).map(|at| at.duration_since(now).as_secs());
        assert_eq!(
            ["now+90", "now+1hour", "NOW+2days", "now+1fortnight"].map(wait),
            [Some(90), Some(3600), Some(172_800), None]
        );
        assert!(
            ["6:30", "18:00:05", "noon", "tomorrow"].map(wait).iter().all(|it| (0..=90_000).contains(&it.unwrap()))
        );
        assert_eq!(begin("2027-01-31T18:00", now), parse_moment("2027-01-31 18:00").ok());
        assert_eq!(["teatime", "01/02/27", "25:00"].map(wait), [None; 3]);
    }
}
