//! Second factors, with oathtool as the authenticator app.

use super::*;

/// The code of `steps` half minutes from now.
async fn code(key: &str, steps: i64) -> String {
    let mut command = std::process::Command::new("oathtool");
    command.args([
        "--totp",
        "--base32",
        key,
        "--now",
        &format!("@{}", jiff::Timestamp::now().as_second() + 30 * steps),
    ]);
    run(command, "").await.ok().trim().into()
}

fn between<'a>(page: &'a str, before: &str, after: char) -> &'a str {
    page.split_once(before).unwrap_or_else(|| panic!("no {before} in {page}")).1.split(after).next().unwrap()
}

/// The page that asks for a code.
async fn begin(portal: &Portal, password: &str) -> String {
    let reply = portal.anonymous.try_sign_in("operator1", password).await;
    assert_eq!(reply.header("set-cookie"), "");
    reply.expect(200)
}

async fn answer(portal: &Portal, page: &str, code: &str) -> Reply {
    portal
        .anonymous
        .form("/login/code", &[("ticket", between(page, "name=\"ticket\" value=\"", '"')), ("code", code)])
        .await
}

#[tokio::test]
async fn a_role_that_requires_a_second_factor_gets_in_only_with_a_fresh_code_or_a_recovery_code() {
    let portal = Portal::serve().start().await;
    let (before, user1) = (portal.add_user("operator1", &["operator"], None).await, portal.user("user1").await);
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"second_factor_roles": ["operator"]})).await.ok();
    assert_eq!([before.get(ME).await.status, user1.get(ME).await.status], [401, 200]);
    portal.anonymous.redeem(&portal.admin_link().await).await.expect(303);

    let (abandoned, page) = (begin(&portal, PASSWORD).await, begin(&portal, PASSWORD).await);
    let key = between(&page, "id=\"totp-key\">", '<');
    assert!(!answer(&portal, &abandoned, "000000").await.expect(401).contains(key));
    assert_contains(&answer(&portal, &page, &code(key, -5).await).await.expect(422), key);
    let first = code(key, 0).await;
    let enrolled = answer(&portal, &page, &first).await;
    let operator1 = portal.anonymous.with("cookie", enrolled.header("set-cookie").split(';').next().unwrap());
    operator1.get(ME).await.expect(200);
    let recovery: Vec<_> = between(&enrolled.text, "id=\"recovery-codes\">", '<').lines().collect();
    assert!(recovery.len() == 10 && !written(&portal).contains(&recovery[0].replace('-', "")));
    answer(&portal, &page, &code(key, 1).await).await.expect(401);

    let page = begin(&portal, PASSWORD).await;
    assert!(!page.contains(key));
    answer(&portal, &page, &first).await.expect(422);
    answer(&portal, &page, &code(key, 1).await).await.expect(303);
    for status in [303, 422] {
        answer(&portal, &begin(&portal, PASSWORD).await, &recovery[0].to_uppercase()).await.expect(status);
    }
    let script = portal.anonymous.with_token(&operator1.new_token("script").await);
    script.form("/account/second-factor/remove", &[("code", recovery[1])]).await.expect(403);
    operator1.form("/account/second-factor", &[]).await.expect(409);
    user1.form("/account/second-factor/confirm", &[("code", recovery[1])]).await.expect(422);

    // A new password does not stand in for it, and the right one buys no further guesses.
    let link = act(&portal.admin, "operator1", "reset-link").await.ok()["url"].as_str().unwrap().to_owned();
    use_link(&portal, &link, NEW_PASSWORD).await.expect(200);
    let mut page = String::new();
    for _ in 0..10 {
        page = begin(&portal, NEW_PASSWORD).await;
        answer(&portal, &page, "guess").await.expect(422);
    }
    answer(&portal, &page, recovery[1]).await.expect(429);

    for action in ["unlock", "clear-second-factor"] {
        act(&portal.admin, "operator1", action).await.expect(204);
    }
    let page = begin(&portal, NEW_PASSWORD).await;
    assert_ne!(between(&page, "id=\"totp-key\">", '<'), key);
    answer(&portal, &page, recovery[1]).await.expect(422);
}

#[tokio::test]
async fn a_password_that_must_be_changed_is_replaced_only_along_with_a_code() {
    let portal = Portal::serve().start().await;
    portal.add_user("operator1", &["operator"], None).await;
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"second_factor_roles": ["operator"]})).await.ok();
    let page = begin(&portal, PASSWORD).await;
    let key = between(&page, "id=\"totp-key\">", '<');
    answer(&portal, &page, &code(key, 0).await).await.expect(200);
    portal.sql("UPDATE people SET must_change_password = 1 WHERE name = 'operator1'").await;
    assert_contains(&portal.anonymous.try_sign_in("operator1", PASSWORD).await.expect(403), "name=\"code\"");
    replace_password(&portal, "operator1", PASSWORD, NEW_PASSWORD).await.expect(422);
    let code = code(key, 1).await;
    let fields = [
        ("username", "operator1"),
        ("current", PASSWORD),
        ("password", NEW_PASSWORD),
        ("again", NEW_PASSWORD),
        ("code", &code),
    ];
    portal
        .anonymous
        .with_cookie_from(&portal.anonymous.form("/login/password", &fields).await)
        .get(ME)
        .await
        .expect(200);
}
