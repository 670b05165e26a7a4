//! The ids by which Slurm's commands name jobs, runs of arrays and steps.

use anyhow::{Context, Result, ensure};

use crate::formats::sbatch::values;
use crate::model::batch::name_for_id;
use crate::model::sweep::{self, Sweep};

/// No job has this id, so a filter for it matches nothing.
pub const NO_JOB: i64 = 0;

pub fn is_blank(list: &str) -> bool {
    list.chars().all(|c| c == ',' || c.is_whitespace())
}

/// `12`, `12_3`, `12_[1-5,9]` or `12.batch`.
pub struct Target {
    pub id: i64,
    pub values: Option<Vec<Sweep>>,
    pub step: Option<String>,
}

impl Target {
    pub fn whole(id: i64) -> Self {
        Self { id, values: None, step: None }
    }

    /// An empty list is refused, since no targets would mean all jobs.
    pub fn list<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Vec<Self>> {
        let mut is_inside = false;
        let mut is_between = |c: char| {
            is_inside = c == '[' || is_inside && c != ']';
            !is_inside && (c == ',' || c.is_whitespace())
        };
        let mut targets = Vec::new();
        for list in lists {
            ensure!(!is_blank(list), "Invalid job id {list}");
            for text in list.split(&mut is_between).filter(|text| !text.is_empty()) {
                targets.push(Self::read(text).with_context(|| format!("Invalid job id {text}"))?);
            }
        }
        Ok(targets)
    }

    /// For a listing, in which empty lists match no job.
    pub fn filter(lists: Vec<&str>) -> Result<Vec<Self>> {
        let mut targets = Self::list(lists.iter().copied().filter(|list| !is_blank(list)))?;
        if targets.is_empty() && !lists.is_empty() {
            targets.push(Self::whole(NO_JOB));
        }
        Ok(targets)
    }

    fn read(text: &str) -> Option<Self> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step.into())));
        let job = name_for_id(job);
        let (id, values) = job.split_once('_').unwrap_or((&job, "*"));
        let values = if values == "*" { None } else { Some(values::array(values).ok()?.ranges) };
        Some(Self { id: id.parse().ok().filter(|id| *id > 0)?, values, step })
    }

    pub fn has(&self, job: i64, value: Option<i64>) -> bool {
        let has_value = |values: &Vec<Sweep>| value.and_then(|value| sweep::subtask_among(values, value)).is_some();
        self.id == job && self.values.as_ref().is_none_or(has_value)
    }

    /// One None for the whole job.
    pub fn each_value(&self) -> Vec<Option<i64>> {
        let Some(ranges) = &self.values else { return vec![None] };
        ranges.iter().flat_map(|range| (1..=range.steps()).map(|subtask| Some(range.value(subtask)))).collect()
    }
}
