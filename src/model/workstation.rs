//! A node that is someone's own machine, and serves the cluster only while they do not need it.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::timetable::{Hours, Timetable, parse_zone};
use super::{Invalid, units};

const MAX_SECONDS: u64 = 24 * 3600;

/// The part of a node template that makes its nodes workstations. Changes apply at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workstation {
    /// When they may take work, such as `Mon-Fri 18:00-08:00; Sat, Sun`. Defaults to always.
    pub hours: String,
    /// Of those hours, such as `Europe/Oslo`. Defaults to each machine's own.
    pub time_zone: String,
    /// They start nothing for this long before their hours end. Defaults to 15 minutes.
    pub drain_seconds: u64,
    /// They take work once their owner has been away this long. Defaults to 15 minutes; with 0, only the hours count.
    pub idle_seconds: u64,
    /// Whether keys, the mouse and terminals show that the owner is there. Defaults to true.
    pub watches_input: bool,
    /// The owner is also there while other programs use more than this share of the CPUs. Defaults to 25; null for never.
    pub max_cpu_percent: Option<u8>,
}

impl Default for Workstation {
    fn default() -> Self {
        let (hours, time_zone) = Default::default();
        Self { hours, time_zone, drain_seconds: 900, idle_seconds: 900, watches_input: true, max_cpu_percent: Some(25) }
    }
}

/// What a workstation's agent looks out for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdleRule {
    pub seconds: u64,
    pub watches_input: bool,
    pub max_cpu_percent: Option<u8>,
}

/// What it has seen within the rule's time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Away,
    Typing,
    Computing,
    /// It has seen nothing, but has not been looking for long enough.
    Unknown,
    /// It may not read the keyboard and the mouse.
    Hidden,
}

/// What a workstation's agent reports, whenever it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Desk {
    pub owner: Owner,
    /// The name of the machine's time zone, if it has one.
    pub time_zone: Option<String>,
    /// For a head that does not know that name.
    pub utc_offset_seconds: i32,
}

/// Whether a workstation serves. Each text is a sentence that says why not.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Open {
        until: Option<Timestamp>,
    },
    /// It starts nothing, and what runs goes on.
    Closed(String),
    /// Its work goes back to the queue.
    Reclaimed(String),
}

/// A [`Workstation`], read.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    timetable: Timetable,
    zone: Option<TimeZone>,
    drain: SignedDuration,
    pub idle: IdleRule,
}

impl Workstation {
    pub fn terms(&self) -> Result<Terms, Invalid> {
        let refuse = |field: &str, why: String| Invalid::new(format!("workstation.{field}"), why);
        for (field, seconds) in [("drain_seconds", self.drain_seconds), ("idle_seconds", self.idle_seconds)] {
            if seconds > MAX_SECONDS {
                return Err(refuse(field, "This is a day at most.".into()));
            }
        }
        if self.max_cpu_percent.is_some_and(|percent| !(1..100).contains(&percent)) {
            return Err(refuse("max_cpu_percent", "This is a percentage from 1 to 99.".into()));
        }
        let zone = parse_zone(&self.time_zone).map_err(|why| refuse("time_zone", why))?;
        let is_watched = self.idle_seconds > 0;
        Ok(Terms {
            timetable: self.hours.parse().map_err(|why| refuse("hours", why))?,
            zone,
            drain: SignedDuration::from_secs(self.drain_seconds as i64),
            idle: IdleRule {
                seconds: self.idle_seconds,
                watches_input: self.watches_input && is_watched,
                max_cpu_percent: self.max_cpu_percent.filter(|_| is_watched),
            },
        })
    }
}

impl Desk {
    pub fn zone(&self) -> TimeZone {
        let named = self.time_zone.as_deref().and_then(|name| TimeZone::get(name).ok());
        named.unwrap_or_else(|| Offset::from_seconds(self.utc_offset_seconds).unwrap_or(Offset::UTC).to_time_zone())
    }
}

impl Terms {
    /// `seen` is what its agent last said of the owner and the machine's time zone.
    pub fn standing(&self, now: Timestamp, seen: Option<&(Owner, TimeZone)>) -> Standing {
        let unheard = || Standing::Closed("Its agent has not said whether its owner is there.".into());
        let Some(zone) = self.zone.as_ref().or(seen.map(|(_, zone)| zone)) else { return unheard() };
        let clock = |at: Timestamp| at.to_zoned_datetime(zone.clone()).strftime("%A at %H:%M %Z").to_string();
        let until = match self.timetable.at(now, zone) {
            Hours::ClosedUntil(start) => {
                return Standing::Reclaimed(format!("It is outside its hours, which begin on {}.", clock(start)));
            }
            Hours::OpenUntil(end) => Some(end),
            Hours::Always => None,
        };
        let (idle, percent) = (|| units::duration(self.idle.seconds), self.idle.max_cpu_percent.unwrap_or_default());
        match (seen.map(|(owner, _)| owner), until) {
            (Some(Owner::Typing), _) => {
                Standing::Reclaimed(format!("Its owner is using it: there was input within the last {}.", idle()))
            }
            (Some(Owner::Computing), _) => Standing::Reclaimed(format!(
                "Its owner is using it: other programs took over {percent} % of its CPUs within the last {}.",
                idle()
            )),
            (_, Some(end)) if now.duration_until(end) <= self.drain => {
                Standing::Closed(format!("It is draining, since its hours end on {}.", clock(end)))
            }
            (Some(Owner::Away), until) => Standing::Open { until },
            (Some(Owner::Unknown), _) => {
                Standing::Closed(format!("It has not yet been seen to be idle for {}.", idle()))
            }
            (Some(Owner::Hidden), _) => Standing::Closed(
                "Its agent may not read its keyboard and mouse. Run the agent as root, or in the group input.".into(),
            ),
            (None, _) => unheard(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workstation_keeps_its_own_hours_and_drains_before_they_end() {
        let terms = Workstation { hours: "18-8".into(), ..Workstation::default() }.terms().unwrap();
        let desk = Desk { owner: Owner::Away, time_zone: Some("No/Such".into()), utc_offset_seconds: 9 * 3600 };
        let at = |time: &str, owner| {
            terms.standing(format!("2026-01-05T{time}+09").parse().unwrap(), Some(&(owner, desk.zone())))
        };
        assert_eq!(at("07:44", Owner::Away), Standing::Open { until: "2026-01-05T08:00+09".parse().ok() });
        assert_eq!(
            at("07:45", Owner::Away),
            Standing::Closed("It is draining, since its hours end on Monday at 08:00 +09.".into())
        );
        assert_eq!(
            at("08:00", Owner::Away),
            Standing::Reclaimed("It is outside its hours, which begin on Monday at 18:00 +09.".into())
        );
        assert!(matches!(
            [at("07:45", Owner::Typing), at("02:00", Owner::Computing)],
            [Standing::Reclaimed(_), Standing::Reclaimed(_)]
        ));
        assert!(matches!(
            [at("02:00", Owner::Unknown), terms.standing(Timestamp::now(), None)],
            [Standing::Closed(_), Standing::Closed(_)]
        ));
    }
}
