//! The Standard Workload Format of the Parallel Workloads Archive: a header of comments, then a line of numbers for each job.

use crate::model::spec::unix_text;
use crate::model::trace::{Trace, TracedJob};
use crate::model::{shorten, units};

const MAX_PROCESSORS: u32 = 20_000_000;
/// About 300 years, so that no sum overflows.
const MAX_SECONDS: f64 = 1e10;
const FIELDS: usize = 18;
/// From 1: submit time, run time, processors used and asked for, time limit and user. One that is not known is -1.
const WANTED: [usize; 6] = [2, 4, 5, 8, 9, 12];

/// `processors` takes the place of the header's `MaxProcs`.
pub fn read(text: &str, processors: Option<u32>) -> Result<Trace, String> {
    if text.contains('\0') {
        return Err("it is not UTF-8 text. If it is packed, its name must end in .gz".into());
    }
    let text = unix_text(text);
    let lines = || (1..).zip(text.lines().map(str::trim));
    let header = |wanted: &str| {
        let pairs = lines().filter_map(|(_, line)| line.strip_prefix(';')?.split_once(':'));
        let mut values = pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
        values.find_map(|(_, value)| value.split_whitespace().next()?.parse::<u32>().ok())
    };
    let processors = processors.or_else(|| header("MaxProcs")).or_else(|| header("MaxNodes"));
    let processors = processors.ok_or("it has no line \"; MaxProcs: N\". Give the machine's size with --processors")?;
    if !(1..=MAX_PROCESSORS).contains(&processors) {
        return Err(format!("a machine has from 1 to {} processors", units::grouped(MAX_PROCESSORS)));
    }
    let mut trace = Trace { processors, jobs: Vec::new(), dropped: 0 };
    for (number, line) in lines().filter(|(_, line)| !line.starts_with(';')) {
        if line.contains(|c: char| !c.is_whitespace() && c != ',') {
            match job(record(line).map_err(|why| format!("line {number}: {why}"))?, processors) {
                Some(job) => trace.jobs.push(job),
                None => trace.dropped += 1,
            }
        }
    }
    trace.jobs.sort_by_key(|job| job.submit);
    if trace.jobs.is_empty() { Err("it has no job that ran and that fits the machine".into()) } else { Ok(trace) }
}

/// The [`WANTED`] figures, by whichever separator gives a whole record.
fn record(line: &str) -> Result<[i64; 6], String> {
    let blanks = Vec::from_iter(line.split_whitespace());
    let mut refusal = None;
    let ways = ['\t', ';', ','].into_iter().map(|separator| Vec::from_iter(line.split(separator).map(str::trim)));
    for cells in std::iter::once(blanks).chain(ways).filter(|cells| cells.len() == FIELDS) {
        let figures = WANTED.map(|field| match cells[field - 1] {
            "" => Some(-1),
            cell => cell.parse::<f64>().ok().filter(|figure| figure.abs() <= MAX_SECONDS).map(|it| it as i64),
        });
        let Some(place) = figures.iter().position(Option::is_none) else {
            return Ok(figures.map(Option::unwrap_or_default));
        };
        let field = WANTED[place];
        refusal.get_or_insert(format!("field {field}, {:?}, is not a plain number", shorten(cells[field - 1], 30)));
    }
    Err(refusal.unwrap_or_else(|| format!("it is not a job's record, which has {FIELDS} fields")))
}

fn job([submit, run, used, asked, limit, user]: [i64; 6], machine: u32) -> Option<TracedJob> {
    let known = |figure: i64| u64::try_from(figure).ok().filter(|figure| *figure > 0);
    let processors = known(asked).or(known(used)).filter(|size| *size <= machine.into())? as u32;
    let (submit, run) = (submit.try_into().ok()?, known(run)?);
    let limit = known(limit).unwrap_or(run);
    Some(TracedJob { user: user.to_string().into(), submit, processors, limit, run: run.min(limit) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "; MaxProcs: 8\n1 5 0 90 2 -1 -1 4 60 -1 1 7 1 1 1 1 -1 -1\n\
        2 0 0 30 2 -1 -1 -1 -1 -1 1 3 1 1 1 1 -1 -1\n3 9 0 0 2 -1 -1 2 9 -1 1 3 1 1 1 1 -1 -1\n";

    #[test]
    fn jobs_are_cut_at_their_limit_and_sorted_and_those_that_never_ran_are_dropped() {
        let Trace { processors, jobs, dropped } = read(CLEAN, None).unwrap();
        let jobs: Vec<_> = jobs.iter().map(|it| (&*it.user, it.submit, it.processors, it.limit, it.run)).collect();
        assert_eq!((processors, jobs, dropped), (8, vec![("3", 0, 2, 30, 30), ("7", 5, 4, 60, 60)], 1));
    }

    #[test]
    fn a_trace_saved_otherwise_reads_the_same_or_names_its_fault() {
        for text in [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
            CLEAN.to_lowercase().replace(' ', "\t"),
            CLEAN.replace("90 2 -1", "90 2 12,5"),
            format!("; MaxProcs: 8{}", CLEAN[13..].replace(' ', ",").replace("-1", "")),
        ] {
            assert_eq!(read(&text, None), read(CLEAN, None));
        }
        for (text, cause) in [
            (CLEAN.replace("Max", ""), "MaxProcs"),
            (CLEAN.replace("90", "x"), "line 2"),
            (CLEAN.replace(" 1 7", ""), "18 fields"),
            (CLEAN.replace("60", "14,400"), "field 9"),
        ] {
            assert!(read(&text, None).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_is_read_or_refused(lines in proptest::collection::vec("((-1|[0-9]{1,11}|1e99|nan|;) ){17,18}", 0..5)) {
            if let Ok(trace) = read(&lines.join("\n"), Some(4)) {
                proptest::prop_assert!(trace.jobs.iter().all(|job| (1..=job.limit).contains(&job.run) && job.processors <= 4));
            }
        }
    }
}
