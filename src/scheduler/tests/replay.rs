//! The simulator, beside plain backfilling written out for one pool of processors.

use proptest::prelude::*;

use crate::model::policy::{Policy, QueueOrder};
use crate::model::trace::{Trace, TracedJob};
use crate::scheduler::simulator::waits;

fn plain_waits(Trace { processors, jobs, .. }: &Trace, backfills: bool) -> Vec<u64> {
    let mut starts = vec![None::<u64>; jobs.len()];
    let mut now = 0;
    while starts.contains(&None) {
        let mut promise = None;
        for index in (0..jobs.len()).filter(|index| jobs[*index].submit <= now) {
            let running = || {
                jobs.iter().zip(&starts).filter_map(|(job, start)| Some((job, start.filter(|it| now < it + job.run)?)))
            };
            let free_at = |time| {
                processors
                    - running().filter(|(job, start)| time < start + job.limit).map(|it| it.0.processors).sum::<u32>()
            };
            let job = &jobs[index];
            let is_harmless =
                |(time, size)| backfills && (now + job.limit <= time || size + job.processors <= free_at(time));
            if starts[index].is_none() && job.processors <= free_at(now) && promise.is_none_or(is_harmless) {
                starts[index] = Some(now);
            } else if starts[index].is_none() && promise.is_none() {
                let ends = running().map(|(job, start)| start + job.limit);
                promise = ends.filter(|time| job.processors <= free_at(*time)).min().map(|time| (time, job.processors));
            }
        }
        let events = jobs.iter().zip(&starts).map(|(job, start)| start.map_or(job.submit, |start| start + job.run));
        now = events.filter(|time| *time > now).min().unwrap_or(now);
    }
    jobs.iter().zip(starts).map(|(job, start)| start.unwrap() - job.submit).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    /// With 250 processors to a step, the machine is several nodes.
    #[test]
    fn each_wait_is_that_of_plain_backfilling(
        records in prop::collection::vec((0..4_u64, 1..=10_u32, 1..20_u64, 0..20_u64, 0..3_u8), 1..40),
        step in prop::sample::select(vec![1, 250]),
    ) {
        let mut submit = 0;
        let job = |(gap, size, run, slack, user): (u64, u32, u64, u64, u8)| {
            submit += gap;
            TracedJob { user: user.to_string().into(), submit, processors: size * step, limit: run + slack, run }
        };
        let trace = Trace { processors: 10 * step, jobs: records.into_iter().map(job).collect(), dropped: 0 };
        for backfill_depth in [0, 1000] {
            let policy = Policy { order: QueueOrder::Arrival, backfill_depth, ..Policy::default() };
            prop_assert_eq!(waits(&trace, policy), plain_waits(&trace, backfill_depth > 0));
        }
    }
}
