//! Local accounts, cookies, tokens and links, and what guards them.

use serde_json::{Value, json};

use crate::harness::*;

const ME: &str = "/api/v1/me";
const WRONG: &str = "The name or the password is wrong.";
const HOUR_MS: i64 = 3_600_000;

async fn audit(portal: &Portal, action: &str) -> Vec<Value> {
    portal.admin.list("/api/v1/audit").await.into_iter().filter(|record| record["action"] == action).collect()
}

async fn change(portal: &Portal, name: &str, change: Value) -> Reply {
    portal.admin.send(Method::PATCH, &format!("/api/v1/users/{name}"), change).await
}

/// Makes every sign-in older.
async fn let_pass(portal: &Portal, hours: i64) {
    let ms = hours * HOUR_MS;
    let older = format!("created_at = created_at - {ms}, used_at = used_at - {ms}");
    assert!(portal.sql(&format!("UPDATE credentials SET {older} WHERE kind = 'sign_in'")).await > 0);
}

#[tokio::test]
async fn only_the_right_password_signs_in_and_signing_out_ends_it_on_the_server() {
    let portal = Portal::serve().start().await;
    portal.user("user1").await;
    let long = "x".repeat(100_000);
    let wrong = [("user1", "Other-Pass-1234"), ("user9", PASSWORD), ("admin", PASSWORD), ("user1\0", PASSWORD)];
    for (name, password) in wrong.into_iter().chain([(long.as_str(), PASSWORD), ("user1", &long)]) {
        let reply = portal.anonymous.try_sign_in(name, password).await;
        assert_eq!(reply.header("set-cookie"), "");
        assert_contains(&reply.expect(401), WRONG);
    }
    // The first administrator has no password, which is not an empty one.
    portal.anonymous.try_sign_in("admin", "").await.expect(401);

    let reply = portal.anonymous.try_sign_in(" USER1 ", PASSWORD).await;
    assert_contains(reply.header("set-cookie"), "HttpOnly; SameSite=Lax");
    let (user1, elsewhere) =
        (portal.anonymous.with_cookie_from(&reply), portal.anonymous.sign_in("user1", PASSWORD).await);
    assert_eq!(user1.get(ME).await.ok()["name"], "user1");
    user1.form("/logout", &[]).await.expect(303);
    user1.get(ME).await.expect(401);
    elsewhere.get(ME).await.expect(200);
}

#[tokio::test]
async fn no_password_cookie_or_token_is_stored_or_logged() {
    let portal = Portal::serve().start().await;
    let token = portal.user("user1").await.new_token("script").await;
    let signed_in = portal.anonymous.try_sign_in("user1", PASSWORD).await;
    let cookie = signed_in.header("set-cookie").split(['=', ';']).nth(1).unwrap();
    let link = portal.admin_link().await;
    // Typed into the wrong field.
    portal.anonymous.try_sign_in(PASSWORD, "user1").await.expect(401);

    let files = std::fs::read_dir(portal.sandbox.path("data")).unwrap().map(|file| file.unwrap().path());
    let stored = files.filter(|file| file.is_file()).flat_map(|file| std::fs::read(file).unwrap()).collect::<Vec<_>>();
    let written = String::from_utf8_lossy(&stored).into_owned() + &portal.head.log();
    assert_contains(&written, "$argon2id$");
    for secret in [PASSWORD, &token, cookie, link.rsplit_once('=').unwrap().1] {
        assert!(!written.contains(secret), "{secret} was written down");
    }
    assert_eq!(audit(&portal, "person.sign_in_failed").await[0]["actor"], "(unknown)");
}

#[tokio::test]
async fn a_new_password_ends_sign_ins_and_a_disabled_account_can_use_nothing() {
    let portal = Portal::serve().start().await;
    let before = portal.user("user1").await;
    let script = portal.anonymous.with_token(&before.new_token("script").await);
    assert_contains(&change(&portal, "user1", json!({"password": "short"})).await.expect(422), "8 to 1024");
    before.get(ME).await.expect(200);

    let password = " новый 비밀번호 &=+ ";
    change(&portal, "user1", json!({"password": password})).await.ok();
    before.get(ME).await.expect(401);
    portal.anonymous.try_sign_in("user1", PASSWORD).await.expect(401);
    let after = portal.anonymous.sign_in("user1", password).await;

    change(&portal, "user1", json!({"disabled": true})).await.ok();
    after.get(ME).await.expect(401);
    assert_contains(&script.get(ME).await.expect(403), "disabled");
    assert_contains(&portal.anonymous.try_sign_in("user1", password).await.expect(403), "disabled");
    change(&portal, "user1", json!({"disabled": false})).await.ok();
    script.get(ME).await.expect(200);
    for lockout in [json!({"disabled": true}), json!({"roles": ["user"]})] {
        change(&portal, "admin", lockout).await.expect(409);
    }
}

#[tokio::test]
async fn changing_ones_own_password_takes_the_current_one_and_never_works_with_a_token() {
    let portal = Portal::serve().start().await;
    let (user1, elsewhere) = (portal.user("user1").await, portal.anonymous.sign_in("user1", PASSWORD).await);
    let new = "Other-Pass-1234";
    let fields = |current| [("current", current), ("password", new), ("again", new)];
    portal.admin.form("/password", &fields("")).await.expect(403);
    user1.form("/password", &fields("mistaken")).await.expect(422);
    let changed = user1.form("/password", &fields(PASSWORD)).await;
    let user1 = user1.with("cookie", changed.header("set-cookie").split(';').next().unwrap());
    user1.get(ME).await.expect(200);
    elsewhere.get(ME).await.expect(401);
    portal.anonymous.try_sign_in("user1", PASSWORD).await.expect(401);
    portal.anonymous.sign_in("user1", new).await;
}

#[tokio::test]
async fn a_sign_in_ends_when_it_is_idle_and_at_its_limit_however_busy() {
    let portal = Portal::serve().start().await;
    let limits = json!({"sign_in_idle_seconds": 3 * 3600, "sign_in_limit_seconds": 7 * 3600});
    portal.admin.send(Method::PATCH, "/api/v1/settings", limits).await.ok();
    let (busy, idle) = (portal.user("user1").await, portal.user("user2").await);
    let left_open = portal.user("user3").await.with("nodehouse-refresh", "1");

    let_pass(&portal, 2).await;
    busy.get(ME).await.expect(200);
    left_open.get(ME).await.expect(200);
    let_pass(&portal, 2).await;
    busy.get(ME).await.expect(200);
    assert_contains(&idle.get(ME).await.expect(401), "Sign in again");
    left_open.get(ME).await.expect(401);
    let_pass(&portal, 2).await;
    busy.get(ME).await.expect(200);
    let_pass(&portal, 2).await;
    busy.get(ME).await.expect(401);
}

#[tokio::test]
async fn a_token_works_until_its_owner_revokes_it_or_it_expires() {
    let portal = Portal::serve().start().await;
    let (user1, user2) = (portal.user("user1").await, portal.user("user2").await);
    let issue = async |new| user1.post("/api/v1/tokens", new).await.ok();
    let (lasting, brief) = (issue(json!({"name": "a"})).await, issue(json!({"name": "b", "expires_in_days": 1})).await);
    let holder = |token: &Value| portal.anonymous.with_token(token["secret"].as_str().unwrap());
    assert_eq!(holder(&lasting).get(ME).await.ok()["name"], "user1");
    let listed = user1.list("/api/v1/tokens").await;
    let listed: Vec<_> = listed.iter().map(|it| (it["used_at"].is_string(), it.get("secret"))).collect();
    assert_eq!(listed, [(false, None), (true, None)]);

    let path = format!("/api/v1/tokens/{}", lasting["id"]);
    user2.delete(&path).await.expect(404);
    holder(&lasting).get(ME).await.expect(200);
    user1.delete(&path).await.expect(204);
    assert_contains(&holder(&lasting).get(ME).await.expect(401), "revoked");

    holder(&brief).get(ME).await.expect(200);
    portal.sql(&format!("UPDATE credentials SET expires_at = expires_at - {} WHERE name = 'b'", 24 * HOUR_MS)).await;
    assert_contains(&holder(&brief).get(ME).await.expect(401), "expired");
}

#[tokio::test]
async fn a_burst_of_wrong_passwords_gets_ten_tries_and_blocks_only_that_account() {
    let portal = Portal::serve().start().await;
    let (signed_in, _) = (portal.user("user1").await, portal.user("user2").await);
    let tries = ["user1", "USER1"].repeat(8).into_iter().map(|name| portal.anonymous.try_sign_in(name, "mistaken"));
    let statuses = futures_util::future::join_all(tries).await.into_iter().map(|reply| reply.status);
    assert_eq!(statuses.filter(|status| *status != 429).collect::<Vec<_>>(), [401; 10]);
    assert_eq!(audit(&portal, "person.sign_in_failed").await.len(), 10);

    let refused = portal.anonymous.try_sign_in("user1", PASSWORD).await;
    assert!((1..=301).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert_contains(&refused.expect(429), "Try again in");
    signed_in.get(ME).await.expect(200);
    portal.anonymous.sign_in("user2", PASSWORD).await;
    change(&portal, "user1", json!({"password": PASSWORD})).await.ok();
    portal.anonymous.sign_in("user1", PASSWORD).await;
}

#[tokio::test]
async fn behind_a_trusted_proxy_each_client_has_its_own_address_and_allowance() {
    let settings = "[web]\ntrusted_proxies = ['127.0.0.1']\npublic_url = 'https://hpc.example.test'";
    let portal = Portal::serve().config(settings).start().await;
    portal.user("user1").await;
    let from = |addresses: &str| portal.anonymous.with("x-forwarded-for", addresses).with("x-forwarded-proto", "https");
    for number in 0..50 {
        // The proxy appends what it saw to whatever the client sent.
        from(&format!("198.51.100.{number}, 192.0.2.1")).try_sign_in(&format!("typo{number}"), "x").await.expect(401);
    }
    from("192.0.2.1").try_sign_in("user1", PASSWORD).await.expect(429);
    let link = portal.admin_link().await;
    assert!(link.starts_with("https://hpc.example.test/"), "{link}");
    from("192.0.2.1").redeem(&link).await.expect(303);

    let browser = from("192.0.2.2").with("origin", "https://hpc.example.test");
    let reply = browser.try_sign_in("user1", PASSWORD).await;
    assert!(reply.header("set-cookie").starts_with("__Host-") && reply.header("set-cookie").contains("Secure"));
    assert!(reply.header("location").starts_with('/'), "{reply:?}");
    assert_contains(reply.header("strict-transport-security"), "max-age");
    browser.with_cookie_from(&reply).get(ME).await.expect(200);
    assert_eq!(audit(&portal, "person.sign_in").await[0]["origin"], "192.0.2.2");
}

#[tokio::test]
async fn forwarded_headers_from_anyone_else_are_ignored() {
    let portal = Portal::serve().start().await;
    portal.user("user1").await;
    let client = portal.anonymous.with("x-forwarded-for", "192.0.2.1").with("x-forwarded-proto", "https");
    assert!(!client.try_sign_in("user1", PASSWORD).await.header("set-cookie").contains("Secure"));
    assert_eq!(audit(&portal, "person.sign_in").await[0]["origin"], "127.0.0.1");
}

#[tokio::test]
async fn a_page_of_another_origin_can_change_nothing_nor_sign_anyone_in() {
    let portal = Portal::serve().start().await;
    let user1 = portal.user("user1").await;
    let foreign = [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://elsewhere.example.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ];
    for (header, value) in foreign {
        let misled = user1.with(header, value);
        misled.post("/api/v1/tokens", json!({"name": "unwanted"})).await.expect(403);
        misled.form("/logout", &[]).await.expect(403);
        portal.anonymous.with(header, value).try_sign_in("user1", PASSWORD).await.expect(403);
    }
    assert!(user1.list("/api/v1/tokens").await.is_empty());
    user1.with("sec-fetch-site", "same-origin").new_token("from a browser").await;
    user1.with("origin", &user1.url).new_token("from an older browser").await;

    let page = portal.anonymous.get("/login").await;
    let policy = page.header("content-security-policy");
    assert!(
        policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe") && !policy.contains('*'),
        "{policy}"
    );
}

#[tokio::test]
async fn the_administrators_link_signs_in_once_and_a_preview_does_not_spend_it() {
    let portal = Portal::serve().start().await;
    let link = portal.admin_link().await;
    portal.anonymous.get(link.strip_prefix(&portal.anonymous.url).unwrap()).await.expect(200);
    portal.anonymous.with_token(link.rsplit_once('=').unwrap().1).get(ME).await.expect(401);

    let mut replies = futures_util::future::join_all([&link; 4].map(|link| portal.anonymous.redeem(link))).await;
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.status)), [303, 401, 401, 401]);
    assert_eq!(portal.anonymous.with_cookie_from(&replies[0]).get(ME).await.ok()["name"], "admin");
    assert_contains(&replies[1].text, "nodehouse admin-link");

    let stale = portal.admin_link().await;
    portal.sql(&format!("UPDATE credentials SET expires_at = expires_at - {} WHERE kind = 'link'", 24 * HOUR_MS)).await;
    portal.anonymous.redeem(&stale).await.expect(401);
}

#[tokio::test]
async fn a_head_with_a_certificate_speaks_only_https_and_keeps_its_cookie_to_it() {
    let portal = Portal::serve().tls().start().await;
    portal.user("user1").await;
    let reply = portal.anonymous.try_sign_in("user1", PASSWORD).await;
    assert!(reply.url.starts_with("https://") && portal.admin_link().await.starts_with("https://"));
    assert!(reply.header("set-cookie").starts_with("__Host-") && reply.header("set-cookie").contains("Secure"));
    let mut plain = portal.admin.clone();
    plain.url = plain.url.replace("https:", "http:");
    assert!(!plain.request(Method::GET, ME).send().await.is_ok_and(|reply| reply.status().is_success()));
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn on_postgresql_sign_ins_nodes_and_jobs_outlast_the_head() {
    let mut portal = Portal::serve().postgres().await.start().await;
    let (user1, _agent) = (portal.user("user1").await, portal.add_node("cn01", 2).await);
    let task = json!({"command": "echo 값 $NODEHOUSE_VALUE", "sweep": {"start": 1, "end": 50}});
    let sweep = user1.submit(json!({"tasks": [task]})).await;
    sweep.wait_for("finished").await;

    portal.restart().await;
    assert_eq!(sweep.get().await["subtasks"]["finished"], 50);
    assert_eq!(user1.get(&sweep.path("/output?subtask=50")).await.expect(200), "값 50\n");
    let failed = user1.run("echo sorry; exit 3").await.wait_for("failed").await;
    assert_eq!((&failed["id"], &failed["last_error"]), (&json!(sweep.id + 1), &json!("sorry")));
    assert!(!portal.sandbox.path("data/state.sqlite").exists());
}
