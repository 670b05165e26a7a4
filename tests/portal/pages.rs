//! What the pages promise to programs, without a browser.

use crate::harness::*;

#[tokio::test]
async fn a_page_leads_to_the_sign_in_and_back() {
    let portal = Portal::serve().start().await;
    portal.user("user1").await;
    let asked = portal.anonymous.get("/jobs?state=failed").await;
    assert_eq!(asked.header("location"), "/login?next=%2Fjobs%3Fstate%3Dfailed");
    for (next, reached) in [("/jobs?state=failed", "/jobs?state=failed"), ("//example.test", "/")] {
        let fields = [("username", "user1"), ("password", PASSWORD), ("next", next)];
        assert_eq!(portal.anonymous.form("/login", &fields).await.header("location"), reached);
    }
}

#[tokio::test]
async fn a_new_password_needs_the_old_one_and_ends_other_sign_ins() {
    let portal = Portal::serve().start().await;
    let (here, elsewhere) = (portal.user("user1").await, portal.anonymous.sign_in("user1", PASSWORD).await);
    let change = |current| [("current", current), ("password", "Another-Pass-1"), ("again", "Another-Pass-1")];
    assert_contains(&here.form("/password", &change("wrong")).await.expect(422), "not your current password");
    portal.admin.form("/password", &change("")).await.expect(403);
    here.form("/password", &change(PASSWORD)).await.expect(200);
    elsewhere.get("/api/v1/me").await.expect(401);
    portal.anonymous.try_sign_in("user1", PASSWORD).await.expect(401);
    portal.anonymous.sign_in("user1", "Another-Pass-1").await;
}

#[tokio::test]
async fn a_static_file_is_sent_once() {
    let portal = Portal::serve().start().await;
    let first = portal.anonymous.get("/static/js/portal.js").await;
    assert_eq!((first.status, first.header("content-type")), (200, "text/javascript"));
    portal.anonymous.with("if-none-match", first.header("etag")).get("/static/js/portal.js").await.expect(304);
}
