//! The charts' samples. Each tier holds the means of the one before over longer steps, and keeps them for longer.
//!
//! Rows are ordered by time and not by subject, so that writing and dropping touch few pages however many nodes
//! there are. A chart looks each of its points up.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use anyhow::Result;

use super::Store;
use super::sql::{self, Row, sql, values};
use crate::model::metric::{Blend, Sample};
use crate::model::{JobKey, NodeKey};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// Of a chart.
pub const MAX_POINTS: i64 = 1500;
/// Of all jobs together. The oldest go first.
const MAX_JOB_SAMPLES: i64 = 5_000_000;
/// In one commit, so that output and logs are not held up.
const ROWS_AT_ONCE: usize = 2048;

/// Times are seconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Tier {
    number: i64,
    pub step: i64,
    kept_for: i64,
}

#[derive(Clone, Copy)]
pub struct Tiers([Tier; 4]);

impl Tiers {
    pub fn new(finest_step: i64) -> Self {
        let tier = |number, step, kept_for| Tier { number, step, kept_for };
        let finest = tier(0, finest_step.clamp(1, 300), 3 * HOUR);
        Self([finest, tier(1, 300, 2 * DAY), tier(2, HOUR, 35 * DAY), tier(3, DAY, 732 * DAY)])
    }

    pub fn finest(&self) -> Tier {
        self.0[0]
    }

    /// The finest that still has all of this span, in few enough points, and the part of the span that it can have.
    pub fn covering(&self, from: i64, to: i64, now: i64) -> (Tier, i64, i64) {
        let fits = |tier: &&Tier| from >= now - tier.kept_for && (to.min(now) - from) / tier.step < MAX_POINTS;
        let tier = *self.0.iter().find(fits).unwrap_or(&self.0[3]);
        (tier, tier.start_of(from.max(now - tier.kept_for)), to.min(now))
    }
}

impl Tier {
    pub fn start_of(&self, time: i64) -> i64 {
        time - time.rem_euclid(self.step)
    }
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Node(NodeKey),
    Group { cluster: &'a str, group: &'a str },
    Cluster(&'a str),
    Pool(&'a str),
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(key) => key.fmt(f),
            Self::Group { cluster, group } => write!(f, "{cluster}/{}", group.to_lowercase()),
            Self::Cluster(cluster) => write!(f, "{cluster}/"),
            Self::Pool(pool) => write!(f, "/{pool}"),
        }
    }
}

/// The mean over the time that was measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub at: i64,
    pub seconds: u64,
    pub sample: Sample,
}

/// Points that are being made into one.
#[derive(Default)]
pub struct Span {
    pub seconds: u64,
    blend: Blend,
}

impl Span {
    pub fn add(&mut self, point: &Point) {
        self.seconds += point.seconds;
        self.blend.add_time(&point.sample, point.seconds);
    }

    pub fn point(&self, at: i64) -> Point {
        Point { at, seconds: self.seconds, sample: self.blend.sample() }
    }
}

fn point(row: &Row) -> Result<Point> {
    let sample = Sample::from_bytes(&row.get::<Vec<u8>>("sample")?);
    Ok(Point { at: row.get("at")?, seconds: row.get("seconds")?, sample })
}

impl Store {
    /// `subjects` are [`Subject`]s in writing.
    pub async fn add_samples(&self, tier: Tier, mut points: Vec<(String, Point)>) -> Result<()> {
        points.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        for points in points.chunks(ROWS_AT_ONCE) {
            let row = |(subject, it): &(String, Point)| {
                values![tier.number, it.at, subject, it.seconds, it.sample.to_bytes()[..]]
            };
            let mut tx = self.bulk.begin().await?;
            sql::insert(&mut tx, "samples", points.iter().map(row).collect(), "ON CONFLICT DO NOTHING").await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Fills each tier with the steps that have passed, also while no head ran, and drops what is too old.
    pub async fn roll_up_samples(&self, tiers: &Tiers, now: i64) -> Result<()> {
        for [finer, tier] in tiers.0.array_windows() {
            let mut done = self.rolled_up_until(*tier).await?;
            if done > now {
                // The clock was put back.
                done = tier.start_of(now) - tier.step;
            }
            while let Some(at) = self.first_sample(*finer, done).await?.map(|at| tier.start_of(at))
                && at + tier.step <= now
            {
                done = at + tier.step;
                self.roll_up(*finer, *tier, at).await?;
            }
        }
        for tier in tiers.0 {
            while let Some(at) = self.first_sample(tier, 0).await?.filter(|at| at + tier.step < now - tier.kept_for) {
                let mut tx = self.bulk.begin().await?;
                sql!("DELETE FROM samples WHERE tier = ? AND at = ?", tier.number, at).run(&mut tx).await?;
                tx.commit().await?;
            }
        }
        Ok(())
    }

    async fn rolled_up_until(&self, tier: Tier) -> Result<i64> {
        let mark = sql!("SELECT COALESCE(MAX(until), 0) AS it FROM rolled_up WHERE tier = ?", tier.number);
        mark.single(&self.bulk.readers).await
    }

    async fn first_sample(&self, tier: Tier, from: i64) -> Result<Option<i64>> {
        let first = sql!("SELECT MIN(at) AS it FROM samples WHERE tier = ? AND at >= ?", tier.number, from);
        first.single(&self.bulk.readers).await
    }

    async fn roll_up(&self, finer: Tier, tier: Tier, at: i64) -> Result<()> {
        let (mut spans, mut from) = (HashMap::<String, Span>::new(), at);
        // One time after another, so that only one of them is in memory.
        while let Some(time) = self.first_sample(finer, from).await?.filter(|time| *time < at + tier.step) {
            let all = sql!("SELECT * FROM samples WHERE tier = ? AND at = ?", finer.number, time);
            for (subject, it) in all.all(&self.bulk.readers, |row| Ok((row.get("subject")?, point(row)?))).await? {
                spans.entry(subject).or_default().add(&it);
            }
            from = time + 1;
        }
        self.add_samples(tier, spans.into_iter().map(|(subject, span)| (subject, span.point(at))).collect()).await?;
        let mut tx = self.bulk.begin().await?;
        let mark = vec![values![tier.number, at + tier.step]];
        sql::insert(&mut tx, "rolled_up", mark, &sql::overwriting("tier", "until")).await?;
        Ok(tx.commit().await?)
    }

    /// In order. The newest steps, which are not rolled up yet, are made from the finer tiers.
    pub async fn samples(
        &self,
        tiers: &Tiers,
        tier: Tier,
        subject: Subject<'_>,
        from: i64,
        to: i64,
    ) -> Result<Vec<Point>> {
        let (mut spans, mut next) = (BTreeMap::<i64, Span>::new(), from);
        for source in tiers.0[..=tier.number as usize].iter().rev() {
            let until = if source.number == 0 { i64::MAX } else { self.rolled_up_until(*source).await? };
            let last = (until - 1).min(tier.start_of(to) + tier.step - 1);
            let Some(first) = self.first_sample(*source, next).await?.filter(|first| *first <= last) else { continue };
            let statement = "WITH RECURSIVE times (at) AS (SELECT CAST(? AS BIGINT) UNION ALL
                    SELECT at + ? FROM times WHERE at + ? <= ?)
                SELECT s.* FROM times CROSS JOIN samples s WHERE s.tier = ? AND s.at = times.at AND s.subject = ?";
            let (first, step) = (source.start_of(first), source.step);
            let last = last.min(first + source.kept_for + 2 * step);
            let found = sql!(statement, first, step, step, last, source.number, subject.to_string());
            for it in found.all(&self.bulk.readers, point).await? {
                spans.entry(tier.start_of(it.at)).or_default().add(&it);
            }
            next = next.max(until);
        }
        Ok(spans.into_iter().map(|(at, span)| span.point(at)).collect())
    }

    pub async fn add_job_samples(&self, points: &[(JobKey, Point)]) -> Result<()> {
        for points in points.chunks(ROWS_AT_ONCE) {
            let row = |(job, it): &(JobKey, Point)| values![job, it.at, it.seconds, it.sample.to_bytes()[..]];
            let mut tx = self.bulk.begin().await?;
            sql::insert(&mut tx, "job_samples (job_key, at, seconds, sample)", points.iter().map(row).collect(), "")
                .await?;
            sql!("DELETE FROM job_samples WHERE key <= (SELECT MAX(key) FROM job_samples) - ?", MAX_JOB_SAMPLES)
                .run(&mut tx)
                .await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// In order.
    pub async fn job_samples(&self, job: JobKey, from: i64, to: i64) -> Result<Vec<Point>> {
        let statement =
            "SELECT * FROM job_samples WHERE job_key = ? AND at + seconds > ? AND at <= ? ORDER BY at LIMIT ?";
        sql!(statement, job, from, to, 2 * MAX_POINTS).all(&self.bulk.readers, point).await
    }
}
