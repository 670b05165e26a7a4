use anyhow::Result;
use jiff::Timestamp;

use super::{Lab, at, changing, submitting};
use crate::model::job::{Job, JobState, JobUsage};
use crate::model::report::{Capacity, Grouping, HOUR_MS, Period, Totals, hour_of};
use crate::model::{AllocationKey, Paging};
use crate::store::changes::{Changes, Holding};
use crate::store::charges::Charge;
use crate::store::reports::Scope;
use crate::store::sql::sql;

on_each_database!(
    a_known_workload_adds_up_by_user_project_cluster_and_hour,
    work_is_shared_among_the_groups_of_its_nodes,
    a_scheduler_may_say_when_the_work_was,
    capacity_adds_up,
);

const HOUR: u64 = HOUR_MS as u64;

/// From the start of an hour.
fn minute(count: i64) -> Timestamp {
    at(2800 + 60 * count)
}

fn hours(from: i64, to: i64) -> Scope<'static> {
    let period = Period { from: minute(60 * from), to: minute(60 * to) };
    Scope { period, cluster: None, person: None, owner: None, project: None }
}

/// Submitted, started and ended at these minutes. It costs 1 for each core-hour.
fn ran(job: Job, [submitted, started, ended]: [i64; 3], cores: u32, gpus: u64, cpu_percent: u64) -> Job {
    let held_ms = (ended - started).unsigned_abs() * 60_000;
    let core_ms = held_ms * u64::from(cores);
    let (cpu_ms, gpu_ms, cost) = (core_ms * cpu_percent / 100, held_ms * gpus, core_ms * 1_000_000 / HOUR);
    Job {
        state: JobState::Finished,
        cores,
        submitted_at: minute(submitted),
        started_at: Some(minute(started)),
        ended_at: Some(minute(ended)),
        usage: JobUsage { cpu_ms, core_ms, gpu_ms, cost, ..JobUsage::default() },
        ..job
    }
}

async fn core_hours(lab: &Lab, scope: &Scope<'_>, by: Grouping) -> Result<Vec<String>> {
    let rows = lab.usage(scope, by).await?.into_iter();
    let mut rows: Vec<_> = rows.map(|(name, used)| format!("{name} {}", used.core_ms as f64 / HOUR as f64)).collect();
    rows.sort();
    Ok(rows)
}

async fn a_known_workload_adds_up_by_user_project_cluster_and_hour(lab: Lab) -> Result<()> {
    let (one, two) = (lab.user("user1").await?, lab.user("user2").await?);
    let of = |owner, project: &str| Job { project: project.into(), ..lab.new_job(owner, "") };
    let jobs = [
        ran(of(&one, "wings"), [0, 30, 150], 4, 1, 90),
        Job { state: JobState::Failed, ..ran(of(&one, ""), [50, 60, 90], 8, 0, 10) },
        Job { cluster: "other".into(), ..ran(of(&two, "wings"), [0, 20, 50], 2, 2, 25) },
        Job { state: JobState::Canceled, ended_at: Some(minute(70)), ..of(&two, "") },
    ];
    lab.apply(&submitting(&jobs)).await?;
    // Told again, it counts no more.
    lab.apply(&changing(&jobs)).await?;
    let mut write = lab.write().await?;
    for table in ["job_specs", "jobs"] {
        sql!(format!("DELETE FROM {table}")).run(&mut write.tx).await?;
    }
    write.commit().await?;

    let all = hours(0, 3);
    assert_eq!(core_hours(&lab, &all, Grouping::User).await?, ["user1 12", "user2 1"]);
    assert_eq!(core_hours(&lab, &all, Grouping::Project).await?, [" 4", "wings 9"]);
    assert_eq!(core_hours(&lab, &all, Grouping::Cluster).await?, ["main 12", "other 1"]);
    let by_hour = [(0, 3), (1, 8), (2, 2)].map(|(hour, used)| format!("{} {used}", hour_of(minute(60 * hour))));
    assert_eq!(core_hours(&lab, &all, Grouping::Hour).await?, by_hour);
    assert_eq!(core_hours(&lab, &hours(1, 2), Grouping::Project).await?, [" 4", "wings 4"]);
    let wings_on_main = Scope { cluster: Some("main"), project: Some("wings"), ..hours(0, 3) };
    assert_eq!(core_hours(&lab, &wings_on_main, Grouping::User).await?, ["user1 8"]);

    let of_one = Scope { person: Some(one.clone()), ..hours(0, 3) };
    let expected = Totals {
        core_ms: 12 * HOUR,
        cpu_ms: 76 * HOUR / 10,
        gpu_ms: 2 * HOUR,
        cost: 12_000_000,
        started: 2,
        wait_ms: 40 * 60_000,
        longest_wait_ms: 30 * 60_000,
        finished: 1,
        failed: 1,
        canceled: 0,
    };
    assert_eq!(lab.usage(&of_one, Grouping::User).await?, [("user1".into(), expected)]);
    let of_two = lab.usage(&Scope { person: Some(two), ..hours(0, 3) }, Grouping::User).await?[0].1;
    assert_eq!((of_two.started, of_two.finished, of_two.canceled, of_two.gpu_ms), (1, 1, 1, HOUR));

    let wasteful = lab.wasteful_jobs(&all, &Paging::default()).await?.items;
    let wasteful: Vec<_> = wasteful.iter().map(|job| (job.id, job.idle_core_hours, job.cpu_percent)).collect();
    assert_eq!(wasteful, [(jobs[1].id, 3.6, 10.0), (jobs[2].id, 0.75, 25.0)]);
    assert_eq!(lab.wasteful_jobs(&of_one, &Paging::default()).await?.items.len(), 1);
    assert_eq!(lab.flow("main"), Totals::default(), "history is no present throughput");
    Ok(())
}

async fn work_is_shared_among_the_groups_of_its_nodes(lab: Lab) -> Result<()> {
    let mut write = lab.write().await?;
    let mut nodes = Vec::new();
    for (name, groups) in [("cn1", vec!["fast".into(), "gpu".into()]), ("cn2", Vec::new())] {
        let node = crate::model::node::Node { groups, ..super::nodes::node(name) };
        nodes.push(write.add_node(&node, None).await?.expect("the name is free"));
    }
    write.commit().await?;
    let mut done = ran(lab.new_job(&lab.user("user1").await?, ""), [0, 0, 60], 4, 0, 100);
    (done.usage.gpu_ms, done.usage.cost) = (7_200_000, 1000);
    let begun =
        Job { state: JobState::Running, ended_at: None, cores_in_use: 4, usage: JobUsage::default(), ..done.clone() };
    let holding = |(node, (cores, gpus, hourly_cost))| Holding {
        key: AllocationKey(lab.next_key()),
        job: done.key,
        node,
        cores,
        gpus,
        hourly_cost,
        ..Holding::default()
    };
    let holdings: Vec<_> = nodes.into_iter().zip([(3, 0b11, 9), (1, 0, 1)]).map(holding).collect();
    let released = holdings.iter().map(|it| it.key).collect();
    lab.apply(&Changes { holdings, ..submitting(&[begun]) }).await?;
    assert_eq!(lab.holders("main", true).await?[0].shares.len(), 2);
    lab.apply(&Changes { released, ..changing(&[done]) }).await?;
    assert_eq!(core_hours(&lab, &hours(0, 2), Grouping::Group).await?, [" 1", "fast,gpu 3"]);
    let rows = lab.usage(&hours(0, 2), Grouping::Group).await?;
    for (name, used) in rows {
        let expected = if name == "fast,gpu" { [1, 1, 7_200_000, 900] } else { [0, 0, 0, 100] };
        assert_eq!([used.started, used.finished, used.gpu_ms, used.cost], expected, "{name}");
    }
    Ok(())
}

async fn a_scheduler_may_say_when_the_work_was(lab: Lab) -> Result<()> {
    let mut array = ran(lab.new_job(&lab.user("user1").await?, ""), [0, 0, 180], 1, 0, 10);
    (array.usage.core_ms, array.facts.partition) = (2 * HOUR, "batch".into());
    let used = Totals { core_ms: HOUR, ..Totals::default() };
    let charges = [0, 120].map(|start| Charge { job: array.key, from: minute(start), to: minute(start + 60), used });
    lab.apply(&Changes { charges: charges.into(), ..submitting(std::slice::from_ref(&array)) }).await?;
    assert_eq!(core_hours(&lab, &hours(1, 2), Grouping::Group).await?, ["batch 0"]);
    assert_eq!(core_hours(&lab, &hours(2, 3), Grouping::Group).await?, ["batch 1"]);

    assert_eq!(lab.wasteful_jobs(&hours(0, 4), &Paging::default()).await?.items.len(), 1);
    array.usage.cpu_ms = 2 * HOUR;
    lab.apply(&changing(&[array])).await?;
    assert_eq!(lab.wasteful_jobs(&hours(0, 4), &Paging::default()).await?.items, []);
    Ok(())
}

async fn capacity_adds_up(lab: Lab) -> Result<()> {
    let had = |times: u64| Capacity {
        core_seconds: 5 * times,
        up_core_seconds: 4 * times,
        held_core_seconds: 3 * times,
        up_gpu_seconds: 2 * times,
        held_gpu_seconds: times,
    };
    let mut write = lab.write().await?;
    for hour in [0, 0, 1, 5] {
        let rows = [("main", String::new(), had(10)), ("main", "gpu".into(), had(1))];
        write.add_capacity(hour_of(minute(60 * hour)), &rows).await?;
    }
    write.commit().await?;
    assert_eq!(lab.capacity(&hours(0, 2), Grouping::Cluster).await?, [("main".into(), had(30))]);
    assert_eq!(lab.capacity(&hours(0, 2), Grouping::Group).await?, [("gpu".into(), had(3))]);
    assert_eq!(lab.capacity(&hours(1, 2), Grouping::Day).await?, [(hour_of(minute(60)).to_string(), had(10))]);
    Ok(())
}
