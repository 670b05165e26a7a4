use anyhow::Result;

use super::Lab;
use crate::model::JobKey;
use crate::model::metric::{Metric, Sample};
use crate::store::samples::{Point, Subject, Tiers};
use crate::store::sql::sql;

on_each_database!(means_survive_each_roll_up_and_old_samples_go, a_jobs_samples_come_in_order);

const DAY: i64 = 86400;
/// A midnight.
const START: i64 = 20_000 * DAY;
const MAIN: Subject = Subject::Cluster("main");

fn point(at: i64, load: f64) -> Point {
    Point { at: START + at, seconds: 30, sample: Sample::default().with(Metric::Load, load) }
}

/// The step, and the loads by their times, of the first day as seen at `now`.
async fn loads(lab: &Lab, to: i64, now: i64) -> Result<(i64, Vec<(i64, f32)>)> {
    let tiers = Tiers::new(30);
    let (tier, from, to) = tiers.covering(START, START + to, START + now);
    let points = lab.samples(&tiers, tier, MAIN, from, to).await?;
    Ok((tier.step, points.iter().map(|it| (it.at - START, it.sample.get(Metric::Load).unwrap())).collect()))
}

async fn means_survive_each_roll_up_and_old_samples_go(lab: Lab) -> Result<()> {
    let tiers = Tiers::new(30);
    for (at, load) in [(0, 1.0), (30, 2.0), (60, 3.0), (900, 10.0), (7200, 4.0)] {
        let points = vec![(MAIN.to_string(), point(at, load)), ("7".into(), point(at, 99.0))];
        lab.add_samples(tiers.finest(), points).await?;
        lab.roll_up_samples(&tiers, START + at + 30).await?;
    }
    assert_eq!(loads(&lab, 1000, 7230).await?, (30, vec![(0, 1.0), (30, 2.0), (60, 3.0), (900, 10.0)]));
    let coarse = tiers.covering(START - 300 * DAY, START + DAY, START + 7230).0;
    let so_far = lab.samples(&tiers, coarse, MAIN, START - 300 * DAY, START + 7230).await?;
    assert_eq!(so_far, [Point { seconds: 150, ..point(0, 4.0) }], "a day that is not over comes from the finer tiers");

    // The head is away in between.
    let later = [
        (DAY, (300, vec![(0, 2.0), (900, 10.0), (7200, 4.0)]), 6 + 4 + 2),
        (3 * DAY, (3600, vec![(0, 4.0), (7200, 4.0)]), 4 + 2),
        (366 * DAY, (DAY, vec![(0, 4.0)]), 2),
        (800 * DAY, (DAY, vec![]), 0),
    ];
    for (now, seen, rows) in later {
        lab.roll_up_samples(&tiers, START + now).await?;
        assert_eq!(loads(&lab, DAY - 1, now).await?, seen, "at {now}");
        assert_eq!(
            sql!("SELECT COUNT(*) AS it FROM samples").single::<u64>(&lab.bulk.readers).await?,
            rows,
            "at {now}"
        );
    }
    Ok(())
}

async fn a_jobs_samples_come_in_order(lab: Lab) -> Result<()> {
    lab.add_job_samples(&[(JobKey(1), point(60, 2.0)), (JobKey(2), point(0, 9.0)), (JobKey(1), point(0, 1.0))]).await?;
    assert_eq!(lab.job_samples(JobKey(1), START + 10, START + 99).await?, [point(0, 1.0), point(60, 2.0)]);
    assert_eq!(lab.job_samples(JobKey(1), START + 30, START + 59).await?, []);
    Ok(())
}
