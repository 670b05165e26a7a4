use serde_json::json;

use super::*;

#[tokio::test]
async fn only_members_submit_to_a_project_and_its_lead_sees_its_jobs() {
    let portal = Portal::up().start().await;
    let [lead, member, stranger] = [portal.user("user1").await, portal.user("user2").await, portal.user("user3").await];
    let typo = put(&portal, "/projects/Wing", json!({"members": {"people": ["usr2"]}})).await;
    assert_eq!(refusal(typo), ("members.people".into(), "Nobody is named \"usr2\".".into()));
    put(&portal, "/projects/Wing", json!({"lead": "user1", "members": {"people": ["USER2"]}})).await.ok();

    let job = member.submit(json!({"script": "true", "project": "wing"})).await;
    assert_eq!(job.wait_for("finished").await["project"], "Wing");
    let (field, why) = refused(&stranger, json!({"script": "#SBATCH -A wing\ntrue"})).await;
    assert_eq!(field, "script");
    assert_contains(&why, "Line 1, --account: user3 may not use the project Wing.");
    stranger.submit(json!({"script": "true", "project": "a label"})).await;

    let settings = json!({"require_project": true, "users_see_all_jobs": false});
    portal.admin.send(Method::PATCH, "/api/v1/settings", settings).await.ok();
    assert_contains(&refused(&stranger, json!({"script": "true"})).await.1, "must name its project");
    assert_contains(&refused(&member, json!({"script": "true", "project": "a label"})).await.1, "You may use: Wing.");
    assert_eq!(member.run("true").await.get().await["project"], "Wing");

    assert_eq!(lead.list(&cluster("/jobs?project=Wing")).await.len(), 2);
    assert!(lead.list(&cluster("/jobs")).await.is_empty());
    assert!(stranger.list(&cluster("/jobs?project=Wing")).await.is_empty());
    assert!(stranger.list(&cluster("/projects")).await.is_empty());
}

#[tokio::test]
async fn a_project_that_has_spent_its_budget_takes_no_job_also_after_a_restart() {
    let mut portal = Portal::up().start().await;
    let (member, other) = (portal.user("user1").await, portal.user("user2").await);
    let project =
        |hours| json!({"members": {"people": ["user1", "user2"]}, "budget": {"core_hours": hours, "period": "month"}});
    put(&portal, "/projects/wing", project(0.0002)).await.ok();
    let job = json!({"script": "sleep 1", "project": "wing"});
    member.submit(job.clone()).await.wait_for("finished").await;
    let used = member.wait_until(&cluster("/projects/wing/use"), |it| it["refusal"] != "").await;
    assert!(used["by_user"]["user1"]["core_hours"].as_f64() >= Some(1.0 / 3600.0), "{used}");
    assert_eq!(other.get(&cluster("/projects/wing/use")).await.ok()["by_user"], json!({}));
    until("it is refused", async || member.post(&cluster("/jobs/preview"), job.clone()).await.status == 422).await;

    portal.restart().await;
    assert_contains(&refused(&member, job.clone()).await.1, "has used its budget of 0.0002 core-hours for this month");
    put(&portal, "/projects/wing", project(1.0)).await.ok();
    member.submit(job).await.wait_for("finished").await;
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_directory_group_makes_its_people_members_at_once() {
    let portal = Portal::serve().ldap().start().await;
    portal.add_to_directory("pilot1").await;
    let user = portal.anonymous.sign_in("pilot1", PASSWORD).await;
    let project = json!({"members": {"groups": ["pilots1"]}});
    assert_contains(&refusal(put(&portal, "/projects/wing", project.clone()).await).1, "no group \"pilots1\"");
    portal.admin.post("/api/v1/groups", json!({"name": "pilots1"})).await.ok();
    put(&portal, "/projects/wing", project).await.ok();
    let own = async || user.get(&cluster("/choices")).await.ok()["projects"].clone();
    assert_eq!(own().await, json!([]));
    portal.admin.send(Method::PUT, "/api/v1/groups/pilots1/members/pilot1", json!({})).await.ok();
    assert_eq!(own().await, json!(["wing"]));
    portal.admin.delete("/api/v1/groups/pilots1/members/pilot1").await.ok();
    assert_eq!(own().await, json!([]));
}
