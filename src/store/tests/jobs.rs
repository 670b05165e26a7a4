use std::os::unix::ffi::OsStrExt;

use super::*;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{Counts, JobEvent, JobEventKind, JobUsage};
use crate::model::priority::Priority;
use crate::model::{GrantKey, Invalid, os_text};
use crate::store::changes::TaskProgress;
use crate::store::jobs::{Direction, JobFilter, JobSort};

on_each_database! {
    a_job_comes_back_as_it_was_stored,
    a_backend_gets_its_active_jobs_back,
    an_id_means_the_latest_job_that_had_it,
    every_order_pages_through_all_jobs_once,
    a_bad_cursor_or_limit_is_the_callers_mistake,
    a_search_takes_every_character_as_itself,
    filters_combine_and_never_show_hidden_jobs,
    attempts_are_paged_and_give_ranges,
}

pub fn event(message: &str) -> JobEvent {
    JobEvent { at: at(2), kind: JobEventKind::Started, message: message.into() }
}

fn progress(job: &Job, number: u32) -> TaskProgress {
    let (queued, canceled) = ("1-5,9".parse().unwrap(), Default::default());
    let counts = Counts { queued: 6, ..Default::default() };
    TaskProgress { job: job.key, number, counts, queued, canceled, ..Default::default() }
}

async fn names(lab: &Lab, filter: JobFilter) -> Result<Vec<String>> {
    let jobs = walk(async |page| lab.jobs(None, None, &filter, page).await).await?;
    Ok(jobs.into_iter().rev().map(|job| job.name).collect())
}

async fn a_job_comes_back_as_it_was_stored(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?;
    let job = lab.new_job(&user1, "시험 ' ? $1");
    let spec = JobSpec {
        work_dir: os_text::encode(std::ffi::OsStr::from_bytes(b"/data/caf\xe9")),
        script: "binary\0data".into(),
        ..Default::default()
    };
    let mut changes = changing(std::slice::from_ref(&job));
    changes.submitted.insert(job.key, Submitted { spec: spec.clone().into(), idempotency_key: Some("once".into()) });
    changes.events = (0..7).map(|number| (job.key, event(&number.to_string()))).collect();
    lab.apply(&changes).await?;
    assert_same(lab.job("main", job.id).await?, Some(&job));
    assert_eq!(lab.job_spec(job.key).await?, spec);
    let history = walk(async |page| lab.job_events(job.key, page).await).await?;
    assert_same(history, Vec::from_iter(changes.events.iter().rev().map(|(_, event)| event)));

    let mut ended = Job {
        state: JobState::Failed,
        reason: "Exited with 1.".into(),
        last_error: "a\0b".into(),
        subtasks: Counts { failed: 1, ..Default::default() },
        cores_in_use: 3,
        nodes: "cn[1-2]".into(),
        usage: JobUsage {
            cpu_ms: u64::MAX,
            core_ms: 1 << 40,
            gpu_ms: 5,
            cost: 6,
            peak_memory_mb: 3,
            held_memory_mb: 4,
        },
        started_at: Some(at(2)),
        ended_at: Some(at(3)),
        ..job
    };
    lab.apply(&changing(std::slice::from_ref(&ended))).await?;
    (ended.last_error, ended.usage.cpu_ms) = ("a\u{fffd}b".into(), u64::MAX / 2);
    assert_same(lab.job_with_idempotency_key(user1.key, "once").await?, Some(&ended));
    assert!(lab.job_with_idempotency_key(lab.user("user2").await?.key, "once").await?.is_none());
    Ok(())
}

async fn a_backend_gets_its_active_jobs_back(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?;
    let jobs = [JobState::Running, JobState::Finished, JobState::Queued]
        .map(|state| Job { state, ..lab.new_job(&user1, state.as_str()) });
    let tasks: Vec<_> = jobs.iter().flat_map(|job| (1..=4).map(|number| progress(job, number))).collect();
    lab.apply(&Changes { tasks: tasks.clone(), ..submitting(&jobs) }).await?;
    lab.apply(&submitting(&[Job { cluster: "other".into(), ..lab.new_job(&user1, "elsewhere") }])).await?;

    let active = lab.active_jobs("main").await?;
    let active: Vec<_> = active.iter().map(|it| (it.job.name.as_str(), &it.tasks[..], &*it.backend_state)).collect();
    assert_eq!(active, [("running", &tasks[..4], "{}"), ("queued", &tasks[8..], "{}")]);
    assert_eq!(lab.stored_job(jobs[1].key).await?.tasks, tasks[4..8]);
    assert_eq!(walk(async |page| lab.tasks(jobs[0].key, page).await).await?, tasks[..4]);

    let canceled = TaskProgress { queued: Default::default(), canceled: (1..7).into(), ..progress(&jobs[0], 2) };
    lab.apply(&Changes { tasks: vec![canceled.clone()], ..Default::default() }).await?;
    assert_eq!((lab.task(jobs[0].key, 2).await?, lab.task(jobs[0].key, 5).await?), (Some(canceled), None));
    Ok(())
}

async fn an_id_means_the_latest_job_that_had_it(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?;
    lab.apply(&submitting(&["old", "new"].map(|name| Job { id: 7, ..lab.new_job(&user1, name) }))).await?;
    assert_eq!(lab.job("main", 7).await?.unwrap().name, "new");
    assert!(lab.job("other", 7).await?.is_none());
    assert_eq!((lab.last_job_id("main").await?, lab.last_job_id("other").await?), (7, 0));
    Ok(())
}

async fn every_order_pages_through_all_jobs_once(lab: Lab) -> Result<()> {
    let owners = [lab.user("user2").await?, lab.user("User3").await?, lab.user("user1").await?];
    let job = |number: usize| Job {
        priority: Priority::NAMED[number % 5],
        state: JobState::ALL[number % 6],
        ..lab.new_job(&owners[number % 3], ["beta", "Gamma", "alpha", "가"][number % 4])
    };
    let jobs: Vec<_> = (0..70).map(job).collect();
    lab.apply(&submitting(&jobs)).await?;
    for (&sort, &order) in JobSort::ALL.iter().flat_map(|sort| Direction::ALL.iter().map(move |it| (sort, it))) {
        let mut expected = jobs.clone();
        expected.sort_by_key(|job| match sort {
            JobSort::Id => String::new(),
            JobSort::Name => format!("{} {}", job.name, job.owner).to_lowercase(),
            JobSort::Owner => job.owner.to_lowercase(),
            JobSort::State => job.state.to_string(),
            JobSort::Priority => format!("{:04}", job.priority.number()),
        });
        if order == Direction::Descending {
            expected.reverse();
        }
        let filter = JobFilter { sort: Some(sort), order: Some(order), ..Default::default() };
        let found = walk(async |page| lab.jobs(None, None, &filter, page).await).await?;
        let ids = |jobs: Vec<Job>| jobs.iter().map(|job| job.id).collect::<Vec<_>>();
        assert_eq!(ids(found), ids(expected), "by {sort} {order}");
    }
    // Every sixth job is queued, and their priorities go round from the second lowest.
    assert_eq!(lab.jobs_ahead_of(&jobs[19]).await?, 0);
    assert_eq!(lab.jobs_ahead_of(&jobs[43]).await?, 3);
    Ok(())
}

async fn a_bad_cursor_or_limit_is_the_callers_mistake(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?;
    lab.apply(&submitting(&["a", "b"].map(|name| lab.new_job(&user1, name)))).await?;
    let by_name = JobFilter { sort: Some(JobSort::Name), ..Default::default() };
    let of_another_order = lab.jobs(None, None, &by_name, &Paging::first(1)).await?.next;
    let cursors = [of_another_order, Some("?".into()), Some("W10".into())].map(|cursor| Paging { limit: None, cursor });
    for paging in cursors.into_iter().chain([Paging::first(0), Paging::first(1001)]) {
        assert!(lab.jobs(None, None, &JobFilter::default(), &paging).await.unwrap_err().is::<Invalid>(), "{paging:?}");
    }
    Ok(())
}

async fn a_search_takes_every_character_as_itself(lab: Lab) -> Result<()> {
    let user = lab.user("user").await?;
    let all = ["100%", "a_b", "axb", "wow!", "c:\\dir", "it's", "why?", "ПРИВЕТ", "시험 작업"];
    lab.apply(&submitting(&all.map(|name| lab.new_job(&user, name)))).await?;
    let long = "가".repeat(20_000);
    let searches = [
        ("%", &["100%"][..]),
        ("_", &["a_b"]),
        ("!", &["wow!"]),
        ("\\", &["c:\\dir"]),
        ("'", &["it's"]),
        ("?", &["why?"]),
        (" привет ", &["ПРИВЕТ"]),
        ("험 작", &["시험 작업"]),
        ("AXB", &["axb"]),
        ("3", &["axb"]),
        ("USER", &all),
        ("99999999999999999999", &[]),
        ("\0", &[]),
        (&long, &[]),
    ];
    for (text, expected) in searches {
        assert_eq!(names(&lab, JobFilter { q: Some(text.into()), ..Default::default() }).await?, expected, "{text:.9}");
    }
    let mut renamed = lab.jobs(None, None, &JobFilter::default(), &Paging::first(1)).await?.items;
    let former = std::mem::replace(&mut renamed[0].name, "a \"new\" name".into());
    lab.apply(&changing(&renamed)).await?;
    for (text, expected) in [("\"NEW\" n", &["a \"new\" name"][..]), (&former, &[])] {
        assert_eq!(names(&lab, JobFilter { q: Some(text.into()), ..Default::default() }).await?, expected, "{text}");
    }
    Ok(())
}

async fn filters_combine_and_never_show_hidden_jobs(lab: Lab) -> Result<()> {
    let (user1, user2) = (lab.user("user1").await?, lab.user("User2").await?);
    let ended = Job { state: JobState::Failed, project: "wing".into(), ..lab.new_job(&user1, "ended") };
    lab.apply(&submitting(&[ended, lab.new_job(&user1, "mine"), lab.new_job(&user2, "theirs")])).await?;
    let filter = |query: &str| serde_urlencoded::from_str::<JobFilter>(query).unwrap();
    for (query, expected) in [
        ("owner=USER2", &["theirs"][..]),
        ("owner=nobody", &[]),
        ("state=queued&owner=user1", &["mine"]),
        ("active=true", &["mine", "theirs"]),
        ("active=false", &["ended"]),
        ("project=wing", &["ended"]),
        ("q=win", &["ended"]),
    ] {
        assert_eq!(names(&lab, filter(query)).await?, expected, "{query}");
    }
    for (cluster, query, count) in [("main", "", 2), ("main", "owner=user2", 0), ("main", "q=3", 0), ("other", "", 0)] {
        let own = crate::store::jobs::Sight { person: &user1, open_clusters: Vec::new() };
        let page = lab.jobs(Some(cluster), Some(&own), &filter(query), &Paging::default()).await?;
        assert_eq!(page.items.len(), count, "{cluster} {query}");
    }
    assert_eq!(lab.count_jobs(Some("main"), None, JobState::Queued).await?, 2);
    Ok(())
}

async fn attempts_are_paged_and_give_ranges(lab: Lab) -> Result<()> {
    let job = lab.new_job(&lab.user("user1").await?, "sweep");
    let attempt = |grant, subtask, state| Attempt {
        grant: GrantKey(grant),
        task: 1,
        subtask,
        value: Some(-i64::from(subtask)),
        state,
        superseded: false,
        node: "cn1".into(),
        hosts: vec![("cn1".into(), 2)],
        cause: None,
        started_at: at(2),
        ended_at: (state != AttemptState::Running).then(|| at(3)),
        exit_code: (state == AttemptState::Failed).then_some(-1),
        reason: "reason".into(),
        last_error: "error".into(),
        cpu_ms: 1,
        peak_memory_kb: 2,
        output_bytes: 3,
        stdout: "out".into(),
        stderr: "err".into(),
    };
    let keyed = |it: &Attempt| ((job.key, it.grant, it.subtask), it.clone());
    let saving =
        |attempts: &[Attempt]| Changes { attempts: attempts.iter().map(keyed).collect(), ..Default::default() };
    let ranges = async |state| anyhow::Ok(lab.subtasks_in(job.key, 1, state).await?.to_string());
    lab.apply(&submitting(std::slice::from_ref(&job))).await?;
    lab.apply(&saving(&Vec::from_iter((1..=100).map(|subtask| attempt(10, subtask, AttemptState::Running))))).await?;
    assert_eq!(ranges(AttemptState::Running).await?, "1-100");
    let last = async |task| lab.last_started_subtask(job.key, task).await;
    assert_eq!((last(1).await?, last(2).await?), (Some(100), None));

    let outcome = |subtask| if [4, 5, 6, 9].contains(&subtask) { AttemptState::Failed } else { AttemptState::Finished };
    let ended: Vec<_> = (1..=100).map(|subtask| attempt(10, subtask, outcome(subtask))).collect();
    lab.apply(&saving(&ended)).await?;
    assert_same(walk(async |page| lab.attempts(job.key, 1, None, page).await).await?, &ended);
    assert_eq!(ranges(AttemptState::Failed).await?, "4-6,9");
    assert_eq!(ranges(AttemptState::Finished).await?, "1-3,7-8,10-100");

    let again = attempt(11, 5, AttemptState::Failed);
    lab.apply(&Changes { requeued: vec![job.key], ..saving(std::slice::from_ref(&again)) }).await?;
    assert_eq!(ranges(AttemptState::Failed).await?, "5");
    assert_same(lab.latest_attempt(job.key, 1, 5).await?, Some(&again));
    let failed = walk(async |page| lab.attempts(job.key, 1, Some(AttemptState::Failed), page).await).await?;
    let failed: Vec<_> = failed.iter().map(|it| (it.subtask, it.superseded)).collect();
    assert_eq!(failed, [(4, true), (5, true), (5, false), (6, true), (9, true)]);
    Ok(())
}
