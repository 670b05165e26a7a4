//! The flags of `nodehouse node template set` that make its nodes workstations.

use crate::model::units;
use crate::model::workstation::Workstation;

#[derive(clap::Args)]
#[command(next_help_heading = "Workstations")]
pub struct WorkstationChange {
    /// Whether its nodes are people's own machines; each flag below implies it
    #[arg(long, value_name = "BOOL")]
    workstation: Option<bool>,
    /// Such as 'Mon-Fri 18:00-08:00; Sat, Sun'; '' for always
    #[arg(long, value_name = "TIMETABLE")]
    hours: Option<String>,
    /// Of those hours; '' for each machine's own
    #[arg(long, value_name = "NAME")]
    time_zone: Option<String>,
    /// Start nothing for this long before the hours end [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    drain_time: Option<u64>,
    /// How long the owner must have been away; with 0 only the hours count [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    idle_time: Option<u64>,
    /// Whether keys, the mouse and terminals show that the owner is there [default: true]
    #[arg(long, value_name = "BOOL")]
    watch_input: Option<bool>,
    /// CPU use outside jobs above which the owner is there; 100 for never [default: 25]
    #[arg(long, value_name = "PERCENT")]
    max_cpu: Option<u8>,
}

impl WorkstationChange {
    pub fn applied_to(self, old: Option<Workstation>) -> Option<Workstation> {
        let Self { workstation, hours, time_zone, drain_time, idle_time, watch_input, max_cpu } = self;
        let is_implied = old.is_some()
            || hours.is_some()
            || time_zone.is_some()
            || drain_time.or(idle_time).is_some()
            || watch_input.is_some()
            || max_cpu.is_some();
        let old = old.unwrap_or_default();
        workstation.unwrap_or(is_implied).then(|| Workstation {
            hours: hours.unwrap_or(old.hours),
            time_zone: time_zone.unwrap_or(old.time_zone),
            drain_seconds: drain_time.unwrap_or(old.drain_seconds),
            idle_seconds: idle_time.unwrap_or(old.idle_seconds),
            watches_input: watch_input.unwrap_or(old.watches_input),
            max_cpu_percent: max_cpu.or(old.max_cpu_percent).filter(|percent| *percent != 100),
        })
    }
}

pub fn describe(it: Workstation) -> String {
    let or = |text: String, default: &str| if text.is_empty() { default.to_owned() } else { text };
    let [drain, idle] = [it.drain_seconds, it.idle_seconds].map(units::exact_duration);
    let (hours, zone) = (or(it.hours.replace('\n', "; "), "all week"), or(it.time_zone, "each machine's time zone"));
    let input = it.watches_input.then(|| "input".to_owned());
    let signs = Vec::from_iter(input.into_iter().chain(it.max_cpu_percent.map(|it| format!("CPU use over {it} %"))));
    let hours = format!("{hours}, in {zone}, draining for {drain}");
    if signs.is_empty() || it.idle_seconds == 0 {
        hours
    } else {
        format!("{hours}; after {idle} without {}", signs.join(" or "))
    }
}
