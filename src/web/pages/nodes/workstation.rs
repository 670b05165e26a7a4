//! The part of a node template's form that makes its nodes workstations.

use crate::model::workstation::Workstation;
use crate::model::{Invalid, units};
use crate::web::pages::form::{Fields, filled, percent};

pub fn read(fields: &Fields) -> Result<Option<Workstation>, Invalid> {
    if !fields.has("workstation") {
        return Ok(None);
    }
    let seconds = |name| fields.optional(name, units::parse_duration).map(Option::unwrap_or_default);
    Ok(Some(Workstation {
        hours: fields.text("workstation.hours").replace("\r\n", "\n"),
        time_zone: fields.text("workstation.time_zone"),
        drain_seconds: seconds("workstation.drain_seconds")?,
        idle_seconds: seconds("workstation.idle_seconds")?,
        watches_input: fields.has("workstation.watches_input"),
        max_cpu_percent: fields.optional("workstation.max_cpu_percent", percent)?,
    }))
}

pub fn cpu_limit(workstation: &Workstation) -> String {
    filled(workstation.max_cpu_percent, |percent| percent)
}
