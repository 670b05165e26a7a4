//! The Standard Workload Format of the Parallel Workloads Archive: a header of comments, then a line of numbers for each job.

use crate::model::spec::unix_text;
use crate::model::trace::{Trace, TracedJob};
use crate::model::{shorten, units};

const MAX_PROCESSORS: u32 = 20_000_000;
/// About 300 years, so that no sum overflows.
const MAX_SECONDS: f64 = 1e10;
/// Places in a line, from 0. A figure that is not known is -1.
const SUBMIT: usize = 1;
const RUN: usize = 3;
const PROCESSORS_USED: usize = 4;
const PROCESSORS_ASKED: usize = 7;
const LIMIT: usize = 8;
const USER: usize = 11;

/// `processors` takes the place of the header's `MaxProcs`.
pub fn read(text: &str, processors: Option<u32>) -> Result<Trace, String> {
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
        let words = line.split(|c: char| c.is_whitespace() || c == ',' || c == ';').filter(|word| !word.is_empty());
        let figure = |word: &str| {
            let figure = word.parse::<f64>().ok().filter(|figure| figure.abs() <= MAX_SECONDS);
            figure
                .map(|it| it as i64)
                .ok_or_else(|| format!("line {number}: {:?} is not a number of a job's record", shorten(word, 30)))
        };
        match &words.map(figure).collect::<Result<Vec<_>, _>>()?[..] {
            [] => {}
            fields if fields.len() <= USER => {
                return Err(format!(
                    "line {number} has {}, and a job's record has 18",
                    units::count(fields.len() as u64, "field")
                ));
            }
            fields => match job(fields, processors) {
                Some(job) => trace.jobs.push(job),
                None => trace.dropped += 1,
            },
        }
    }
    trace.jobs.sort_by_key(|job| job.submit);
    if trace.jobs.is_empty() { Err("it has no job that ran and that fits the machine".into()) } else { Ok(trace) }
}

fn job(fields: &[i64], machine: u32) -> Option<TracedJob> {
    let known = |field: usize| u64::try_from(fields[field]).ok().filter(|figure| *figure > 0);
    let processors = known(PROCESSORS_ASKED).or(known(PROCESSORS_USED)).filter(|size| *size <= machine.into())? as u32;
    let (submit, run) = (fields[SUBMIT].try_into().ok()?, known(RUN)?);
    let limit = known(LIMIT).unwrap_or(run);
    Some(TracedJob { user: fields[USER].to_string().into(), submit, processors, limit, run: run.min(limit) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "; MaxProcs: 8\n1 5 0 90 2 -1 -1 4 60 -1 1 7\n2 0 0 30 2 -1 -1 -1 -1 -1 1 3\n3 9 0 0 2 -1 -1 2 9 -1 1 3\n";

    #[test]
    fn jobs_are_cut_at_their_limit_and_sorted_and_those_that_never_ran_are_dropped() {
        let Trace { processors, jobs, dropped } = read(CLEAN, None).unwrap();
        let jobs: Vec<_> = jobs.iter().map(|it| (&*it.user, it.submit, it.processors, it.limit, it.run)).collect();
        assert_eq!((processors, jobs, dropped), (8, vec![("3", 0, 2, 30, 30), ("7", 5, 4, 60, 60)], 1));
    }

    #[test]
    fn a_trace_saved_otherwise_reads_the_same_or_names_its_fault() {
        for text in [format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")), CLEAN.to_lowercase().replace(' ', "\t")] {
            assert_eq!(read(&text, None), read(CLEAN, None));
        }
        for (text, cause) in [
            (CLEAN.replace("Max", ""), "MaxProcs"),
            (CLEAN.replace("90", "x"), "line 2"),
            (CLEAN.replace(" 1 7", ""), "10 fields"),
        ] {
            assert!(read(&text, None).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_is_read_or_refused(lines in proptest::collection::vec("((-1|[0-9]{1,11}|1e99|nan|;) ){10,14}", 0..5)) {
            if let Ok(trace) = read(&lines.join("\n"), Some(4)) {
                proptest::prop_assert!(trace.jobs.iter().all(|job| (1..=job.limit).contains(&job.run) && job.processors <= 4));
            }
        }
    }
}
