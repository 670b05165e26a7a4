//! Times, licences and dependencies as people type them, in a form or on the command line.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::spec::{JobDependency, Milestone};
use super::{shorten, units};

/// Reads `now`, `+2h`, `2027-01-31 18:00` in this machine's zone, or RFC 3339.
pub fn parse_moment(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), Timestamp::now());
    let local = || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    let moment = match text.strip_prefix('+') {
        Some(wait) => now.checked_add(Duration::from_secs(units::parse_duration(wait)?)).ok(),
        None if text.eq_ignore_ascii_case("now") => Some(now),
        None => text.parse().ok().or_else(local),
    };
    moment.ok_or_else(|| format!("{:?} is not a time: write it like 2027-01-31 18:00, or +2h", shorten(text, 70)))
}

/// Those between commas, semicolons or line ends, without space around them.
pub fn parse_list(text: &str) -> Vec<String> {
    text.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// Reads `ansys:4, matlab`, where no count is 1.
pub fn parse_licenses(text: &str) -> Result<BTreeMap<String, u32>, String> {
    let mut licenses = BTreeMap::new();
    for item in parse_list(text) {
        let (name, count) = item.split_once([':', '=']).unwrap_or((&item, "1"));
        let count = count.trim().parse().map_err(|_| format!("Write {:?} as NAME:COUNT", shorten(&item, 70)))?;
        if licenses.insert(name.trim().to_ascii_lowercase(), count).is_some() {
            return Err(format!("{} is there twice", name.trim()));
        }
    }
    Ok(licenses)
}

pub fn write_licenses(licenses: &BTreeMap<String, u32>) -> String {
    licenses.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(", ")
}

/// Reads `12, 13:ended`, where no milestone is `finished`.
pub fn parse_dependencies(text: &str) -> Result<Vec<JobDependency>, String> {
    let one = |item: &String| {
        let (job, until) = item.split_once(':').unwrap_or((item, "finished"));
        let job = job.trim().parse().map_err(|_| format!("{:?} is not a job's id", shorten(job, 70)))?;
        Ok(JobDependency { job, until: until.parse()? })
    };
    parse_list(text).iter().map(one).collect()
}

pub fn write_dependencies(all: &[JobDependency]) -> String {
    let one = |&JobDependency { job, until }| match until {
        Milestone::Finished => job.to_string(),
        _ => format!("{job}:{until}"),
    };
    all.iter().map(one).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_time_has_several_spellings() {
        assert_eq!(parse_moment("2027-01-31T18:00:00+09:00"), parse_moment("2027-01-31T09:00:00.000Z"));
        assert_eq!(parse_moment(" 2027-01-31 00:00").unwrap(), parse_moment("2027-01-31").unwrap());
        assert!(parse_moment("+2h").unwrap() > parse_moment("NOW").unwrap() + Duration::from_secs(7000));
        assert!(["01/02/2027", "+99999999999d", "soon"].iter().all(|text| parse_moment(text).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_is_read_is_written_so_that_it_reads_back(text in "(([0-9]{1,2}|[aB]) ?([:=](2|ended|x))?[,;\n]\r?){0,3}") {
            if let Ok(licenses) = parse_licenses(&text) {
                prop_assert_eq!(parse_licenses(&write_licenses(&licenses)), Ok(licenses));
            }
            if let Ok(jobs) = parse_dependencies(&text) {
                prop_assert_eq!(parse_dependencies(&write_dependencies(&jobs)), Ok(jobs));
            }
        }
    }
}
