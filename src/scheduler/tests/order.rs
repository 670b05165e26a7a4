//! Who runs when.

use jiff::Timestamp;

use super::*;
use crate::model::cluster::Reservation;
use crate::model::policy::ProjectRules;

const NONE: [i64; 0] = [];

#[test]
fn priority_comes_first_and_then_arrival() {
    let mut world = World::with([build(1, &[])]);
    _ = ["normal", "highest", "normal"].map(|priority| world.submit(json!({"priority": priority})));
    for job in [2, 1, 3] {
        assert_eq!(world.started(), [job]);
        world.finish(job);
    }
}

#[test]
fn small_jobs_do_not_pass_a_large_one_but_use_nodes_that_it_cannot() {
    let mut world = World::with([build(4, &["big"]), build(1, &[])]);
    let [_, large, _, last] =
        [json!({"node_groups": ["big"]}), json!({"cores": 4}), json!({}), json!({})].map(|it| world.submit(it));
    assert_eq!(world.started(), [1, 3]);
    assert!(world.reason(large).starts_with("Next in line. One run needs 4 cores"));
    let urgent = world.submit(json!({"priority": "highest", "cores": 4}));
    assert_eq!(world.started(), NONE);
    assert_eq!(world.reasons[&large], WaitReason::Behind);
    assert!(world.reason(urgent).starts_with("Next in line"));
    assert_eq!(world.reasons[&last], WaitReason::Behind);
}

#[test]
fn a_gap_is_filled_only_by_what_ends_in_time_or_is_not_in_the_way() {
    let mut world = World::with([build(8, &[])]).ruled_by(json!({"order": "arrival"}));
    let job = |cores: u32, minutes: u64| json!({"cores": cores, "time_limit_seconds": minutes * 60});
    let jobs = [job(4, 10), job(7, 60), job(2, 11), job(2, 10), job(1, 600), job(1, 600)].map(|it| world.submit(it));
    assert_eq!(world.started(), [1, 4, 5]);
    assert_eq!(world.reasons[&jobs[5]], WaitReason::WouldDelay);
    let starts = world.planner.excerpt(&world.planner.front(9)).forecast(0);
    assert_eq!([1, 2, 5].map(|index| starts[&jobs[index]] / MINUTE), [10, 70, 70]);
}

#[test]
fn a_user_whose_jobs_end_early_goes_first_until_another_has_waited_a_day() {
    for (waited, first) in [(10 * MINUTE, 2), (24 * 60 * MINUTE, 1)] {
        let mut world = World::with([build(1, &[])]);
        world.planner.note_run(&"user2".into(), MINUTE, Some(100 * MINUTE));
        world.submit(json!({"time_limit_seconds": 6000}));
        world.now = waited;
        world.submit(json!({"user": "user2", "time_limit_seconds": 6000}));
        world.now += MINUTE;
        assert_eq!(world.started(), [first]);
    }
}

#[test]
fn under_fair_share_recent_use_weighs_more_than_old_and_shares_divide_it() {
    let mut world = World::with([build(1, &[])]);
    let policy = Policy { fair_share: true, half_life_seconds: 60, ..Policy::default() };
    let projects = [("large".into(), ProjectRules { shares: 10, limits: Default::default(), is_spent: false })].into();
    world.planner.set_rules(Arc::new(Rules { policy, projects, ..Rules::default() }));
    world.now = 3 * MINUTE;
    for (user, project, used, minute) in [("user1", "", 200, 3), ("user2", "", 800, 0), ("user3", "large", 500, 3)] {
        let job = world.submit(json!({"user": user, "project": project}));
        world.planner.charge(&world.demands[&job].terms.clone(), used, minute * MINUTE);
    }
    for job in [3, 2, 1] {
        assert_eq!(world.started(), [job]);
        world.finish(job);
    }
}

#[test]
fn balanced_mode_starts_every_job_and_shares_the_rest_by_priority() {
    let mut world = World::with([build(8, &[])]).ruled_by(json!({"mode": "balanced"}));
    _ = ["normal", "above_normal", "normal"].map(|priority| world.submit(json!({"priority": priority, "runs": 99})));
    let started = world.started();
    assert_eq!([1, 2, 3].map(|job| started.iter().filter(|it| **it == job).count()), [2, 4, 2]);
    world.submit(json!({"priority": "lowest"}));
    world.finish(2);
    assert_eq!(world.started(), [4]);
}

#[test]
fn a_job_at_a_limit_lets_other_users_by_but_not_later_jobs_that_need_the_same() {
    let mut world =
        World::with([build(16, &[])]).ruled_by(json!({"licenses": {"ansys": 3}, "user_limits": {"cores": 4}}));
    let licensed = |user, count| json!({"user": user, "licenses": {"ansys": count}});
    let jobs = [
        json!({"cores": 3}),
        json!({"cores": 2}),
        json!({}),
        licensed("user2", 2),
        licensed("user3", 2),
        licensed("user4", 1),
    ];
    let jobs = jobs.map(|job| world.submit(job));
    world.submit(json!({"user": "user5", "runs": 9}));
    assert_eq!(world.started(), [1, 4, 7, 7, 7, 7]);
    assert!(world.reason(jobs[2]).starts_with("The user user1 may have 4 cores at once."));
    assert!(world.reason(jobs[5]).starts_with("It waits for licences of ansys"));
    world.finish(4);
    assert_eq!(world.started(), [5, 6]);
}

#[test]
fn a_reservation_keeps_out_what_would_reach_into_it_and_lets_its_own_in() {
    let mut world = World::with([build(4, &[])]);
    let [starts_at, ends_at] = [10, 20].map(|minute| Timestamp::from_millisecond(minute * MINUTE).unwrap());
    let reservations =
        vec![Reservation { name: "course".into(), nodes: "n1".into(), maintenance: false, starts_at, ends_at }];
    world.planner.set_rules(Arc::new(Rules { reservations, ..Rules::default() }));
    let jobs = [
        json!({}),
        json!({"time_limit_seconds": 601}),
        json!({"reservation": "course"}),
        json!({"time_limit_seconds": 600}),
    ];
    let jobs = jobs.map(|job| world.submit(job));
    assert_eq!(world.started(), [4]);
    for (job, cause) in jobs.iter().zip(["no time limit", "reaches into the reservation course", "has not begun"]) {
        assert!(world.reason(*job).contains(cause), "{}", world.reason(*job));
    }
    let starts = world.planner.excerpt(&world.planner.front(9)).forecast(0);
    assert_eq!([0, 1, 2].map(|index| starts[&jobs[index]] / MINUTE), [20, 20, 10]);
}

#[test]
fn only_as_many_jobs_of_the_lowest_priority_make_way_as_it_takes() {
    let mut world = World::with([build(2, &[]), build(2, &[])]).ruled_by(json!({"preemption": "requeue"}));
    for job in [
        json!({"preemptable": false, "priority": "lowest"}),
        json!({"priority": "lowest"}),
        json!({"priority": "below_normal"}),
        json!({}),
    ] {
        world.submit(job);
        world.started();
    }
    let whole = world.submit(json!({"cores": 2}));
    assert_eq!((world.started(), &world.asked_to_go), (vec![], &vec![]));
    let urgent = world.submit(json!({"priority": "highest"}));
    world.started();
    assert_eq!(world.asked_to_go, [(2, 1)]);
    assert_eq!([&world.reasons[&urgent], &world.reasons[&whole]], [&WaitReason::Preempting, &WaitReason::Behind]);
}

#[test]
fn what_a_job_would_keep_counts_until_the_jobs_own_end() {
    let mut world = World::with([build(4, &[])]);
    let [starts_at, ends_at] = [10, 20].map(|minute| Timestamp::from_millisecond(minute * MINUTE).unwrap());
    let reservations =
        vec![Reservation { name: "repair".into(), nodes: "n1".into(), maintenance: true, starts_at, ends_at }];
    world.planner.set_rules(Arc::new(Rules { reservations, ..Rules::default() }));
    let keeper = world.submit(json!({"min_units": 4, "task": {"time_limit_seconds": 60}}));
    world.submit(json!({"task": {"time_limit_seconds": 60}}));
    assert_eq!(world.started(), [2]);
    assert!(world.reason(keeper).contains("no time limit"));
}

#[test]
fn a_sweep_lets_go_of_a_licence_that_an_earlier_job_waits_for_and_such_waits_take_no_depth() {
    let mut world =
        World::with([build(2, &[]), build(2, &[])]).ruled_by(json!({"licenses": {"ansys": 1}, "backfill_depth": 1}));
    world.submit(json!({"licenses": {"ansys": 1}, "runs": 9, "nodes": "n1"}));
    assert_eq!(world.started(), [1, 1]);
    _ = [1, 2, 3].map(|limit| {
        world.submit(json!({"licenses": {"ansys": 1}, "priority": "highest", "time_limit_seconds": limit}))
    });
    _ = [json!({"nodes": "n1", "cores": 2}), json!({"nodes": "n2"})].map(|job| world.submit(job));
    world.finish(1);
    assert_eq!(world.started(), [6]);
    world.finish(1);
    assert_eq!(world.started()[0], 2);
}

#[test]
fn a_job_with_no_time_limit_does_not_pass_the_next_in_line() {
    let mut world = World::with([build(4, &[])]);
    world.planner.note_run(&"user2".into(), 1000, None);
    _ = [2, 4].map(|cores| world.submit(json!({"cores": cores, "time_limit_seconds": 1800})));
    assert_eq!(world.started(), [1]);
    world.submit(json!({"user": "user2"}));
    world.now += 10 * MINUTE;
    assert_eq!(world.started(), NONE);
    for (ends, starts) in [(1, 2), (2, 3)] {
        world.finish(ends);
        assert_eq!(world.started(), [starts]);
    }
}
