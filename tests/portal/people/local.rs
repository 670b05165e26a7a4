//! The help desk and administration, in a portal with no directory.

use super::*;

#[tokio::test]
async fn the_help_desk_unlocks_resets_and_suspends_a_local_account() {
    let portal = Portal::serve().start().await;
    let (desk, user1) = (portal.add_user("desk1", &["helpdesk"], None).await, portal.user("user1").await);
    let script = portal.anonymous.with_token(&user1.new_token("script").await);
    for _ in 0..10 {
        portal.anonymous.try_sign_in("user1", "mistaken").await.expect(401);
    }
    portal.anonymous.try_sign_in("user1", PASSWORD).await.expect(429);
    assert_eq!(
        (obstacles(&desk, "user1").await, found(&desk, "only=locked").await),
        (vec!["locked".into()], vec!["user1".into()])
    );
    act(&desk, "user1", "unlock").await.expect(204);
    portal.anonymous.sign_in("user1", PASSWORD).await;

    let one_time = act(&desk, "user1", "reset-password").await.ok()["password"].as_str().unwrap().to_owned();
    user1.get(ME).await.expect(401);
    let held = portal.anonymous.try_sign_in("user1", &one_time).await;
    assert_eq!(held.header("set-cookie"), "");
    assert_contains(&held.expect(403), "Choose a new password");
    assert_contains(&replace_password(&portal, "user1", &one_time, &one_time).await.expect(422), "must differ");
    replace_password(&portal, "user1", "mistaken", NEW_PASSWORD).await.expect(401);
    let user1 = portal.anonymous.with_cookie_from(&replace_password(&portal, "user1", &one_time, NEW_PASSWORD).await);
    replace_password(&portal, "user1", NEW_PASSWORD, PASSWORD).await.expect(409);
    assert!(!written(&portal).contains(&one_time) && !written(&portal).contains(NEW_PASSWORD));

    act(&desk, "user1", "sign-out").await.expect(204);
    user1.get(ME).await.expect(401);
    act(&desk, "user1", "suspend").await.expect(204);
    script.get(ME).await.expect(403);
    act(&desk, "user1", "resume").await.expect(204);
    script.get(ME).await.expect(200);
    act(&desk, "user1", "revoke-tokens").await.expect(204);
    script.get(ME).await.expect(401);

    change(&portal, "user1", json!({"disabled": true})).await.ok();
    for action in ["resume", "suspend", "reset-password", "reset-link"] {
        assert_contains(&act(&desk, "user1", action).await.expect(409), "disabled");
    }
    assert_eq!(obstacles(&desk, "user1").await, ["disabled"]);
}

#[tokio::test]
async fn a_reset_link_works_once_and_not_for_someone_who_has_been_given_a_role_since() {
    let portal = Portal::serve().start().await;
    let (desk, _) = (portal.add_user("desk1", &["helpdesk"], None).await, portal.user("user1").await);
    let link = async |by| act(by, "user1", "reset-link").await.ok()["url"].as_str().unwrap().to_owned();
    let (replaced, first) = (link(&desk).await, link(&desk).await);
    use_link(&portal, &replaced, NEW_PASSWORD).await.expect(404);
    portal.anonymous.get(first.strip_prefix(&desk.url).unwrap()).await.expect(200);
    use_link(&portal, &first, "short").await.expect(422);
    let replies = futures_util::future::join_all([&first; 3].map(|link| use_link(&portal, link, NEW_PASSWORD))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 1);
    portal.anonymous.sign_in("user1", NEW_PASSWORD).await;

    let stale = link(&desk).await;
    portal.sql("UPDATE credentials SET expires_at = expires_at - 86400000 WHERE kind = 'reset'").await;
    use_link(&portal, &stale, PASSWORD).await.expect(404);
    let kept_back = link(&desk).await;
    change(&portal, "user1", json!({"roles": ["operator"]})).await.ok();
    use_link(&portal, &kept_back, PASSWORD).await.expect(404);
    use_link(&portal, &link(&portal.admin).await, PASSWORD).await.expect(200);
}

#[tokio::test]
async fn a_deleted_name_is_free_again_for_someone_who_inherits_nothing() {
    let portal = Portal::up().cores(1).start().await;
    let first = portal.user("user1").await;
    let (script, job) = (portal.anonymous.with_token(&first.new_token("script").await), first.run("sleep 600").await);
    assert_contains(&portal.cli(&["user", "delete", "user1"]).await.refused(), "jobs that have not ended");
    job.cancel().await.ok();
    job.wait_for("canceled").await;
    portal.cli(&["user", "delete", "user1"]).await.ok();
    script.get(ME).await.expect(401);
    assert_eq!(found(&portal.admin, "q=user").await, [""; 0]);
    portal.user("user1").await.get(&job.path("/output")).await.expect(403);
    assert_eq!(portal.admin.job(job.id).get().await["owner"], "user1");
    portal.admin.delete("/api/v1/users/admin").await.expect(409);
}

#[tokio::test]
async fn the_command_line_imports_finds_and_explains_people() {
    let portal = Portal::up().cores(1).start().await;
    let list =
        format!("Login;Name;E-mail;OS account\r\nuser1;Ünal Один;one@example.test;{}\r\nuser2;;;missing1\r\n", me());
    portal.sandbox.write("list.csv", format!("{list}user 3;;;\r\nUSER1;;;\r\nuser4;;none;\r\nadmin;;;"));
    let refused = portal.cli(&["user", "import", "list.csv", "--apply"]).await;
    for verdict in ["not a usable name", "Line 2 has the same login", "not a mail address", "named admin already"] {
        assert_contains(&refused.stdout, verdict);
    }
    assert_contains(&refused.refused(), "3 of 6 rows are refused, and nobody was added");
    portal.sandbox.write("list.csv", list);
    portal.cli(&["user", "import", "list.csv"]).await.ok();
    assert_eq!(found(&portal.admin, "").await, ["admin"]);

    let added = portal.cli(&["user", "import", "list.csv", "--apply"]).await.ok();
    let one_time = added.split_whitespace().nth(1).unwrap();
    let user1 = portal.anonymous.with_cookie_from(&replace_password(&portal, "user1", one_time, NEW_PASSWORD).await);
    user1.run("exit 3").await.wait_for("failed").await;
    for words in ["один ünal", "one@example"] {
        assert_contains(&portal.cli(&["user", "find", words]).await.ok(), "user1");
    }
    let why = portal.cli(&["user", "why", "user1"]).await.ok();
    assert!(why.contains("Nothing.") && why.contains("(failed)") && why.contains("node1"), "{why}");
    assert_contains(&portal.cli(&["user", "why", "user2"]).await.ok(), "missing1 does not exist on node1");
    assert_eq!(portal.cli(&["user", "suspend", "user1", "--ticket", "7"]).await.ok(), "Suspended user1.\n");
}

#[tokio::test]
async fn people_see_and_end_their_own_sign_ins() {
    let portal = Portal::serve().start().await;
    let (old, user2) = (portal.user("user1").await, portal.user("user2").await);
    let new = portal.anonymous.sign_in("user1", PASSWORD).await;
    let listed = new.list("/api/v1/sign-ins").await;
    assert_eq!(each(&listed, "name"), ["127.0.0.1"; 2]);
    let path = format!("/api/v1/sign-ins/{}", listed[1]["id"]);
    user2.delete(&path).await.expect(404);
    new.delete(&path).await.expect(204);
    assert_eq!([old.get(ME).await.status, new.get(ME).await.status], [401, 200]);
}
