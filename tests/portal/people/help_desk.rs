//! The help desk, on real directories.

use jiff::Timestamp;

use super::*;

crate::on_directories! {
    someone_who_is_locked_out_is_found_unlocked_and_reset: openldap OpenLdap, ad Ad;
    the_help_desk_cannot_touch_those_who_hold_more: openldap OpenLdap, ad Ad;
    nothing_that_the_help_desk_does_enables_a_disabled_account: openldap OpenLdap, ad Ad;
    a_search_takes_any_text_as_text: openldap OpenLdap, ad Ad;
    accounts_that_end_soon_are_listed: openldap OpenLdap, ad Ad;
}

async fn someone_who_is_locked_out_is_found_unlocked_and_reset(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    let desk = portal.lab_user("helpdesk1").await;
    portal.add_to_directory("caller1").await;
    let before = portal.anonymous.sign_in("caller1", PASSWORD).await;
    let lock = async || {
        for _ in 0..3 {
            portal.anonymous.try_sign_in("caller1", "mistaken").await.expect(401);
        }
        assert_contains(&portal.anonymous.try_sign_in("caller1", PASSWORD).await.expect(403), "locked");
    };
    assert_eq!(obstacles(&desk, "caller1").await, [""; 0]);
    lock().await;
    assert_eq!(obstacles(&desk, "CALLER1").await, ["locked"]);
    assert_eq!(diagnosis(&desk, "caller1").await["failed_sign_ins"].as_array().unwrap().len(), 4);
    assert_eq!(found(&desk, "only=locked&q=caller1").await, ["caller1"]);
    before.get(ME).await.expect(200);
    for _ in 0..2 {
        act(&desk, "caller1", "unlock").await.expect(204);
    }
    assert_eq!(found(&desk, "only=locked&q=caller1").await, [""; 0]);
    portal.anonymous.sign_in("caller1", PASSWORD).await;

    lock().await;
    let one_time = act(&desk, "caller1", "reset-password").await.ok()["password"].as_str().unwrap().to_owned();
    before.get(ME).await.expect(401);
    assert_eq!(obstacles(&desk, "caller1").await, ["must_change_password"]);
    assert_contains(&portal.anonymous.try_sign_in("caller1", &one_time).await.expect(403), "Choose a new password");
    let rule = if directory == Directory::Ad { "at least 12 characters" } else { "too short" };
    assert_contains(&replace_password(&portal, "caller1", &one_time, "Short-pw-1").await.expect(422), rule);
    replace_password(&portal, "caller1", &one_time, NEW_PASSWORD).await.expect(303);
    assert_eq!(obstacles(&desk, "caller1").await, [""; 0]);
    portal.anonymous.try_sign_in("caller1", &one_time).await.expect(401);

    let link = act(&desk, "caller1", "reset-link").await.ok()["url"].as_str().unwrap().to_owned();
    assert_contains(&use_link(&portal, &link, "Short-pw-1").await.expect(422), rule);
    use_link(&portal, &link, "Third-Pass-9012").await.expect(200);
    portal.anonymous.sign_in("caller1", "Third-Pass-9012").await;

    let audit = portal.admin.list("/api/v1/audit").await;
    let by_desk: Vec<_> =
        audit.into_iter().filter(|it| it["actor"] == "helpdesk1" && it["action"] != "person.sign_in").collect();
    let done =
        ["Made a reset link for caller1", "Gave caller1 a one-time password", "Unlocked caller1", "Unlocked caller1"];
    assert_eq!(each(&by_desk, "message"), done.map(|it| format!("{it} (ticket T-17)")));
    for secret in [PASSWORD, NEW_PASSWORD, &one_time, link.split_once('=').unwrap().1] {
        assert!(!written(&portal).contains(secret), "{secret} was written down");
    }
}

async fn the_help_desk_cannot_touch_those_who_hold_more(directory: Directory) {
    let portal = Portal::serve().directory(directory).config("directory.protected_groups = ['guarded']").start().await;
    let desk = portal.lab_user("helpdesk1").await;
    portal.admin.post("/api/v1/groups", json!({"name": "guarded"})).await.ok();
    for name in ["keeper1", "guarded1", "promoted1"] {
        portal.add_to_directory(name).await;
    }
    portal.cli(&["group", "join", "guarded", "guarded1"]).await.ok();
    // Behind the portal's back, which has seen both as plain users.
    let (base, [keeper, promoted]) = (directory.var("BASE"), ["keeper1", "promoted1"].map(|name| directory.dn(name)));
    directory.modify(&format!("cn=hpc-admins,ou=Groups,{base}"), "add", "member", &promoted).await;
    let mut protected =
        vec!["admin", "admin1", "helpdesk1", "keeper1", "guarded1", "promoted1", "outsider1", "borrower1"];
    portal.admin.post("/api/v1/users", json!({"name": "borrower1", "local": true, "account": "admin1"})).await.ok();
    if directory == Directory::Ad {
        directory.modify(&format!("CN=Domain Admins,CN=Users,{base}"), "add", "member", &keeper).await;
        protected.extend(["Administrator", "portal", "LAB%5Cadmin1"]);
    } else {
        directory.modify(&format!("cn=admins,ou=posix-groups,{base}"), "add", "memberUid", "keeper1").await;
    }
    // Being disabled takes their role away in the portal, and not their protection.
    change(&portal, "promoted1", json!({"disabled": true})).await.ok();
    let actions = [
        "unlock",
        "reset-password",
        "reset-link",
        "clear-second-factor",
        "sign-out",
        "revoke-tokens",
        "suspend",
        "resume",
    ];
    for name in protected {
        assert_contains(diagnosis(&desk, name).await["protection"].as_str().expect(name), "only an administrator");
        for action in actions {
            assert_contains(&act(&desk, name, action).await.expect(403), "only an administrator");
        }
    }
    portal.anonymous.sign_in("keeper1", PASSWORD).await;
    act(&portal.admin, "guarded1", "reset-password").await.ok();
    if directory == Directory::Ad {
        assert_contains(&act(&portal.admin, "portal", "reset-password").await.expect(409), "the portal itself uses");
    }
}

async fn nothing_that_the_help_desk_does_enables_a_disabled_account(directory: Directory) {
    let portal = Portal::serve().directory(directory).config("directory.recheck_after = '0s'").start().await;
    let desk = portal.lab_user("helpdesk1").await;
    portal.add_to_directory("leaver1").await;
    let browser = portal.anonymous.sign_in("leaver1", PASSWORD).await;
    let script = portal.anonymous.with_token(&browser.new_token("script").await);
    let link = act(&desk, "leaver1", "reset-link").await.ok()["url"].as_str().unwrap().to_owned();

    let (attribute, value) = if directory == Directory::Ad {
        ("userAccountControl", "514")
    } else {
        ("pwdAccountLockedTime", "000001010000Z")
    };
    directory.modify(&directory.dn("leaver1"), "replace", attribute, value).await;
    for client in [&browser, &script] {
        assert_contains(&client.get(ME).await.expect(403), "disabled");
    }
    for action in ["unlock", "reset-password", "reset-link"] {
        assert_contains(&act(&desk, "leaver1", action).await.expect(409), "disabled");
    }
    use_link(&portal, &link, NEW_PASSWORD).await.expect(403);
    act(&desk, "leaver1", "resume").await.expect(204);
    assert_eq!(obstacles(&desk, "leaver1").await, ["disabled"]);
    assert_contains(&portal.anonymous.try_sign_in("leaver1", PASSWORD).await.expect(403), "disabled");
}

async fn a_search_takes_any_text_as_text(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    let desk = portal.lab_user("helpdesk1").await;
    for words in ["user3", "USER3@example.test", "thrée", "Thrée,%20Usér"] {
        assert_eq!(found(&desk, &format!("q={words}")).await, ["user3"], "{words}");
    }
    for words in ["user%20two", "user%20tw"] {
        assert_eq!(found(&desk, &format!("q={words}")).await, ["user2"], "{words}");
    }
    for text in ["user*1", "(uid=*)", "user1)(cn=*", "%5C", "%5C2a"] {
        assert_eq!(found(&desk, &format!("q={text}")).await, [""; 0], "{text}");
    }
    assert_eq!(diagnosis(&desk, "user3").await["roles"], json!(["user"]));
    assert_eq!(obstacles(&desk, "outsider1").await, ["no_permitted_group"]);
    assert_eq!(obstacles(&desk, "expired1").await, ["password_expired"]);
    assert_eq!(
        each(&portal.admin.list("/api/v1/users").await, "name"),
        ["admin", "helpdesk1"],
        "looking stores nobody"
    );
}

async fn accounts_that_end_soon_are_listed(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    for (name, days) in [("ending1", 9), ("ending2", 3), ("ending3", 30), ("ending4", -2)] {
        portal.add_to_directory(name).await;
        let day = Timestamp::now().as_second() / 86400 + days;
        let ticks = (day * 86400 + 11_644_473_600) * 10_000_000;
        let (attribute, value) =
            if directory == Directory::Ad { ("accountExpires", ticks) } else { ("shadowExpire", day) };
        directory.modify(&directory.dn(name), "replace", attribute, &value.to_string()).await;
    }
    assert_eq!(found(&portal.admin, "only=expiring&q=ending").await, ["ending2", "ending1"]);
    assert_eq!(obstacles(&portal.admin, "ending4").await, ["account_expired"]);
    assert_contains(&portal.anonymous.try_sign_in("ending4", PASSWORD).await.expect(403), "account has expired");
    if directory == Directory::OpenLdap {
        let policy = format!("cn=short-lived,ou=policies,{}", directory.var("BASE"));
        directory.modify(&directory.dn("ending3"), "replace", "pwdPolicySubentry", &policy).await;
        assert_eq!(found(&portal.admin, "only=expiring&q=ending").await, ["ending3", "ending2", "ending1"]);
    }
}

#[tokio::test]
async fn a_long_search_is_read_page_by_page_and_says_when_there_is_more() {
    let portal = Portal::serve().ldap().start().await;
    // The server gives 500 at once, and has 1,200.
    assert_eq!(portal.admin.list("/api/v1/user-search?q=filler&limit=400").await.len(), 1000);
    assert_eq!(portal.admin.get("/api/v1/user-search?q=filler").await.ok()["is_partial"], true);
    let narrower = found(&portal.admin, "q=filler12").await;
    assert_eq!((narrower[0].as_str(), narrower.len()), ("filler12", 12));
}

#[tokio::test]
async fn a_portal_that_only_reads_its_directory_explains_links_and_suspends() {
    let settings = "[directory]\nread_only = true\npassword_url = 'https://password.example.test'";
    let portal = Portal::serve().ldap().config(settings).start().await;
    let (desk, user2) = (portal.lab_user("helpdesk1").await, portal.lab_user("user2").await);
    assert_eq!(diagnosis(&desk, "user2").await["password_url"], "https://password.example.test");
    assert_contains(&desk.get("/users/user2").await.expect(200), "href=\"https://password.example.test\"");
    for action in ["reset-password", "reset-link"] {
        assert_contains(&act(&desk, "user2", action).await.expect(409), "https://password.example.test");
    }
    let expired = portal.anonymous.try_sign_in("expired1", &lab("LDAP_USER_PASSWORD")).await;
    assert_contains(&expired.expect(403), "Change it at https://password.example.test");
    portal.admin.post("/api/v1/users", json!({"name": "unwanted1"})).await.expect(422);
    portal.admin.delete("/api/v1/users/user2").await.expect(409);

    // Also someone who has never been here.
    for name in ["user2", "user.four"] {
        act(&desk, name, "suspend").await.expect(204);
        assert_eq!(obstacles(&desk, name).await, ["suspended"]);
        portal.anonymous.try_sign_in(name, &lab("LDAP_USER_PASSWORD")).await.expect(403);
    }
    user2.get(ME).await.expect(401);
    act(&desk, "user2", "resume").await.expect(204);
    portal.lab_user("user2").await;
}

#[tokio::test]
async fn the_shadow_fields_demand_a_new_password_and_an_end_date_outlasts_disabling() {
    let (portal, directory) = (Portal::serve().ldap().start().await, Directory::OpenLdap);
    portal.add_to_directory("aged1").await;
    directory.modify(&directory.dn("aged1"), "replace", "shadowLastChange", "0").await;
    assert_contains(&portal.anonymous.try_sign_in("aged1", PASSWORD).await.expect(403), "Choose a new password");
    replace_password(&portal, "aged1", PASSWORD, NEW_PASSWORD).await.expect(303);
    portal.anonymous.sign_in("aged1", NEW_PASSWORD).await;

    directory.modify(&directory.dn("aged1"), "replace", "shadowExpire", "19000").await;
    for disabled in [true, false] {
        change(&portal, "aged1", json!({"disabled": disabled})).await.ok();
    }
    assert_eq!(obstacles(&portal.admin, "aged1").await, ["account_expired"]);
}

#[tokio::test]
async fn someone_whose_login_a_second_entry_takes_is_shut_out_and_can_be_suspended() {
    let (portal, directory) =
        (Portal::serve().ldap().config("directory.recheck_after = '0s'").start().await, Directory::OpenLdap);
    for name in ["double1", "double2"] {
        portal.add_to_directory(name).await;
    }
    let signed_in = portal.anonymous.sign_in("double1", PASSWORD).await;
    directory.modify(&directory.dn("double2"), "add", "uid", "double1").await;
    signed_in.get(ME).await.expect(403);
    act(&portal.admin, "double1", "suspend").await.expect(204);
}
