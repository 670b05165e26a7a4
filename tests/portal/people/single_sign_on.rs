//! Signing in through a real OpenID Connect provider, `tests/lab/oidc-provider.js`.

use std::collections::BTreeMap;

use super::*;

/// A provider whose accounts are set with [`set_accounts`], and a portal that asks it at every request.
pub async fn start(setup: Setup, settings: &str) -> (Portal, Process) {
    let (address, url) = (setup.sandbox.free_address(), format!("http://{}", setup.web_address));
    let mut node = std::process::Command::new("node");
    node.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/oidc-provider.js"), &address.port().to_string(), &url]);
    node.arg(setup.sandbox.path("accounts.json"));
    let provider = setup.sandbox.start("provider", node);
    setup.sandbox.write("oidc-secret", "Lab Secret:+1\n");
    let setup = setup.config(&format!(
        "web.public_url = '{url}'
        roles = {{ admin = ['hpc-admins'], user = ['hpc-users'] }}
        [oidc]
        issuer = 'http://{address}'
        client_id = 'nodehouse'
        client_secret_file = 'oidc-secret'
        recheck_after = '0s'
        {settings}"
    ));
    let portal = setup.start().await;
    provider.wait_for_log("The provider listens").await;
    (portal, provider)
}

/// Each is a subject, a login and groups.
pub fn set_accounts(portal: &Portal, accounts: &[(&str, &str, &[&str])]) {
    let claims = |login, groups| json!({"preferred_username": login, "name": "Some One", "groups": groups});
    let accounts: BTreeMap<_, _> =
        accounts.iter().map(|(subject, login, groups)| (subject, claims(login, groups))).collect();
    portal.sandbox.write("accounts.json", json!(accounts).to_string());
}

/// Goes to the provider and back as a browser does. Gives the browser, and the address that it is sent back to.
async fn visit(portal: &Portal, subject: &str, meddle: impl Fn(&str) -> String) -> (Client, String) {
    let sent = portal.anonymous.get("/auth/oidc?next=/jobs%3Fstate%3Dfailed").await;
    let (mut url, mut cookies) = (reqwest::Url::parse(&meddle(sent.header("location"))).unwrap(), Vec::<String>::new());
    while !url.as_str().starts_with(&portal.anonymous.url) {
        let mut browser = portal.anonymous.with("cookie", &cookies.join("; "));
        browser.url = url.to_string();
        let is_form = url.path().starts_with("/interaction/");
        let reply = if is_form { browser.form("", &[("subject", subject)]).await } else { browser.get("").await };
        assert_eq!(reply.status, 303, "{reply:?}");
        cookies.extend(
            reply.headers.get_all("set-cookie").iter().map(|it| it.to_str().unwrap().split(';').next().unwrap().into()),
        );
        url = url.join(reply.header("location")).unwrap();
    }
    (portal.anonymous.with_cookie_from(&sent), url.as_str().replace(&portal.anonymous.url, ""))
}

async fn try_sign_on(portal: &Portal, subject: &str) -> Reply {
    let (browser, callback) = visit(portal, subject, str::to_owned).await;
    browser.get(&callback).await
}

async fn sign_on(portal: &Portal, subject: &str) -> Client {
    let reply = try_sign_on(portal, subject).await;
    assert_eq!((reply.status, reply.header("location")), (303, "/jobs?state=failed"), "{reply:?}");
    portal.anonymous.with_cookie_from(&reply)
}

#[tokio::test]
async fn a_person_is_their_subject_and_no_claim_leads_to_anyone_else() {
    let (portal, _provider) = start(Portal::serve(), "account_claim = 'preferred_username'").await;
    portal.add_user("local1", &["user"], Some("shared1")).await;
    let user: &[_] = &["hpc-users"];
    set_accounts(&portal, &[("1", "user1", user), ("2", "outsider1", &[])]);
    let expected = json!({
        "name": "user1", "display_name": "Some One", "source": "oidc",
        "roles": ["user"], "account": "user1", "disabled": false,
    });
    assert_eq!(sign_on(&portal, "1").await.get(ME).await.ok(), expected);
    assert_contains(&try_sign_on(&portal, "2").await.expect(403), "names no group");
    assert_contains(&try_sign_on(&portal, "").await.expect(403), "access_denied");

    for name in ["USER1", "admin", "local1", "shared1"] {
        set_accounts(&portal, &[("1", name, user), ("2", name, user)]);
        assert_contains(&try_sign_on(&portal, "2").await.expect(403), "belongs to another account");
        assert_eq!(sign_on(&portal, "1").await.get(ME).await.ok(), expected);
    }
    portal.anonymous.try_sign_in("user1", PASSWORD).await.expect(401);
    assert_contains(&act(&portal.admin, "user1", "reset-password").await.expect(409), "provider");
}

#[tokio::test]
async fn an_answer_counts_only_once_in_the_browser_and_for_the_attempt_that_asked() {
    let (portal, _provider) = start(Portal::serve(), "").await;
    set_accounts(&portal, &[("1", "user1", &["hpc-users"])]);
    let (_, callback) = visit(&portal, "1", str::to_owned).await;
    let (other, its_callback) = visit(&portal, "1", str::to_owned).await;
    for stranger in [&portal.anonymous, &other] {
        stranger.get(&callback).await.expect(403);
    }
    // The other browser's own state, with this code: only the PKCE verifier tells them apart.
    let (code, state) = (callback.split_once("&state").unwrap().0, its_callback.split_once("&state").unwrap().1);
    other.get(&format!("{code}&state{state}")).await.expect(403);
    other.get(&its_callback.replace("iss=http", "iss=https")).await.expect(403);
    let signed_in = other.get(&its_callback).await;
    assert_eq!(portal.anonymous.with_cookie_from(&signed_in).get(ME).await.ok()["account"], Value::Null);
    other.get(&its_callback).await.expect(403);

    let (browser, callback) = visit(&portal, "1", |url| url.replace("nonce=", "nonce=x")).await;
    browser.get(&callback).await.expect(503);
    assert_contains(&portal.head.log(), "nonce is not this sign-in's");
}

#[tokio::test]
async fn changes_at_the_provider_reach_open_sign_ins_and_its_new_key_is_fetched() {
    let (portal, mut provider) = start(Portal::serve(), "").await;
    set_accounts(&portal, &[("1", "user1", &["hpc-admins"])]);
    let browser = sign_on(&portal, "1").await;
    let script = portal.anonymous.with_token(&browser.new_token("script").await);
    // The provider takes a refresh token that is used twice for a stolen one.
    for reply in futures_util::future::join_all([(); 5].map(|()| script.get(ME))).await {
        assert_eq!(reply.ok()["roles"], json!(["user", "admin"]));
    }
    set_accounts(&portal, &[("1", "user1", &["hpc-users"])]);
    assert_eq!(script.get(ME).await.ok()["roles"], json!(["user"]));
    set_accounts(&portal, &[]);
    assert_eq!([script.get(ME).await.status, browser.get(ME).await.status], [403, 401]);

    set_accounts(&portal, &[("1", "user1", &["hpc-users"])]);
    sign_on(&portal, "1").await;
    provider.kill();
    script.get(ME).await.expect(200);
    provider.restart();
    provider.wait_for_log("The provider listens").await;
    sign_on(&portal, "1").await.get(ME).await.expect(200);
}

#[tokio::test]
async fn with_roles_from_the_directory_they_are_its_person_and_only_one_subject_is() {
    let (portal, _provider) = start(Portal::serve().ldap(), "roles_from = 'directory'").await;
    let claimed: &[_] = &["hpc-admins"];
    set_accounts(
        &portal,
        &[("1", "USER2", claimed), ("2", "user2", claimed), ("3", "outsider1", claimed), ("4", "admin", claimed)],
    );
    let person = sign_on(&portal, "1").await.get(ME).await.ok();
    assert_eq!((&person["roles"], &person), (&json!(["user"]), &portal.lab_user("user2").await.get(ME).await.ok()));
    for (subject, cause) in
        [("2", "belongs to another account"), ("3", "no directory group"), ("4", "nobody named admin")]
    {
        assert_contains(&try_sign_on(&portal, subject).await.expect(403), cause);
    }
    portal.cli(&["user", "set", "user2", "--forget-subject"]).await.ok();
    sign_on(&portal, "2").await;
    try_sign_on(&portal, "1").await.expect(403);
}
