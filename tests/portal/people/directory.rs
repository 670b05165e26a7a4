//! Sign-in through real directories, whose people and groups are listed in the scripts of `tests/lab/`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::net::{TcpListener, TcpStream};

use super::*;

async fn try_sign_in(portal: &Portal, name: &str) -> Reply {
    portal.anonymous.try_sign_in(name, &lab("LDAP_USER_PASSWORD")).await
}

async fn sign_in(portal: &Portal, name: &str) -> Client {
    portal.anonymous.with_cookie_from(&try_sign_in(portal, name).await)
}

async fn person(portal: &Portal, name: &str) -> Value {
    sign_in(portal, name).await.get(ME).await.ok()
}

async fn modify(ldif: &str) {
    Directory::OpenLdap.tool("ldapmodify", &[], ldif).await;
}

/// The way to the directory, which counts connections and can be cut.
#[derive(Default)]
struct Line {
    connections: AtomicUsize,
    is_cut: AtomicBool,
}

impl Line {
    /// Also gives the setting that makes a head use it.
    async fn open() -> (Arc<Self>, String) {
        let (line, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let opened = (line.clone(), format!("directory.url = 'ldaps://{}'", listener.local_addr().unwrap()));
        tokio::spawn(async move {
            while let Ok((mut head, _)) = listener.accept().await {
                line.connections.fetch_add(1, SeqCst);
                if !line.is_cut.load(SeqCst) {
                    let mut server = TcpStream::connect(lab("LDAP_TLS_URL").replace("ldaps://", "")).await.unwrap();
                    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut head, &mut server).await });
                }
            }
        });
        opened
    }
}

#[tokio::test]
async fn people_sign_in_over_ldaps_and_over_starttls_with_the_roles_of_their_groups() {
    // The lab's server refuses a password that is not encrypted.
    for url in [lab("LDAP_TLS_URL"), lab("LDAP_URL")] {
        let portal = Portal::serve().ldap().config(&format!("directory.url = '{url}'")).start().await;
        assert_contains(&portal.anonymous.try_sign_in("user2", "mistaken").await.expect(401), "password is wrong");
        let expected = json!({
            "name": "user2", "display_name": "User Two", "source": "directory",
            "roles": ["user"], "account": "user2", "disabled": false,
        });
        assert_eq!(person(&portal, "user2").await, expected);
        assert_eq!(person(&portal, "admin1").await["roles"], json!(["user", "admin"]));
        assert_eq!(person(&portal, "helpdesk1").await["roles"], json!(["user", "helpdesk"]));
        assert_contains(&try_sign_in(&portal, "outsider1").await.expect(403), "no directory group");
        assert!(portal.admin.list("/api/v1/users?q=outsider1").await.is_empty());
    }
}

#[tokio::test]
async fn groups_of_every_kind_give_roles() {
    let (of_names, posix) = (lab("LDAP_GROUPS"), lab("LDAP_POSIX_GROUPS"));
    let roles = format!(
        "[roles]
        admin = ['CN=HPC-Admins, {of_names}', 'cn=removed,{of_names}']
        operator = ['posix-only', 'cn=hpc-helpdesk,{posix}']
        helpdesk = ['unique (R&D)', 'outer']
        user = ['staff']"
    );
    let portal = Portal::serve().ldap().config(&roles).start().await;
    for (name, roles) in [
        ("admin1", &["user", "admin"][..]),
        ("userfive", &["user", "operator"]),
        ("helpdesk1", &["user", "operator"]),
        ("user3", &["user", "helpdesk"]),
        // Through a group within it, which holds it in turn.
        ("user.four", &["user", "helpdesk"]),
        // Through the primary group alone.
        ("outsider1", &["user"]),
    ] {
        assert_eq!(person(&portal, name).await["roles"], json!(roles), "{name}");
    }
}

#[tokio::test]
async fn a_name_is_spelled_as_the_directory_has_it_and_is_never_a_pattern() {
    let portal = Portal::serve().ldap().start().await;
    for (typed, name, display_name) in [
        ("user3", "user3", "Thrée, Usér"),
        (" User.Four ", "user.four", "User Four"),
        ("USERFIVE", "UserFive", "User Five"),
        ("userfive@Example.TEST", "UserFive", "User Five"),
        ("EXAMPLE\\userfive", "UserFive", "User Five"),
    ] {
        let person = person(&portal, typed).await;
        assert_eq!([&person["name"], &person["account"], &person["display_name"]], [name, name, display_name]);
    }
    assert_eq!(portal.admin.list("/api/v1/users?q=five").await.len(), 1);
    for typed in
        ["*", "admin*", "admin1)(uid=*", "admin\\31", "admin1\0", "ａdmin1", "(", "\\", "관리자", "user2@other.test"]
    {
        assert_contains(&try_sign_in(&portal, typed).await.expect(401), "password is wrong");
    }
}

#[tokio::test]
async fn an_account_that_the_directory_holds_back_is_told_why() {
    let portal = Portal::serve().ldap().start().await;
    for _ in 0..3 {
        portal.anonymous.try_sign_in("lockable1", "mistaken").await.expect(401);
    }
    for (name, cause) in [("lockable1", "locked"), ("expired1", "expired"), ("mustchange1", "must be changed")] {
        assert_contains(&try_sign_in(&portal, name).await.expect(403), cause);
    }
    assert_contains(&try_sign_in(&portal, "twin1").await.expect(409), "Two entries");
    assert_contains(&portal.head.log(), "two entries have the login");
}

#[tokio::test]
async fn a_password_that_is_empty_or_could_pass_for_it_never_reaches_the_directory() {
    let (line, setting) = Line::open().await;
    let portal = Portal::serve().ldap().config(&setting).start().await;
    portal.anonymous.try_sign_in("user1", "").await.expect(401);
    portal.anonymous.form("/login", &[("username", "user1")]).await.expect(401);
    portal.anonymous.try_sign_in("user1", "\0").await.expect(401);
    assert_eq!(line.connections.load(SeqCst), 0);
    sign_in(&portal, "user1").await;
    assert!(line.connections.load(SeqCst) > 0);
}

#[tokio::test]
async fn a_directory_that_is_wrongly_set_up_lets_nobody_in_and_the_log_names_the_setting() {
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    let (starttls, ldaps) = (lab("LDAP_URL"), lab("LDAP_TLS_URL"));
    for (settings, cause) in [
        ("ca_file = 'other.pem'".into(), "certificate is not trusted"),
        (format!("ca_file = 'other.pem'\nurl = '{starttls}'"), "certificate is not trusted"),
        (format!("url = '{}'\ntimeout = '1s'", ldaps.replace("ldaps:", "ldap:")), "scheme in directory.url"),
        (format!("url = '{}'", starttls.replace("ldap:", "ldaps:")), "scheme in directory.url"),
        ("bind_password_file = 'other-password'".into(), "directory.bind_password_file"),
        ("base_dn = 'dc=elsewhere'".into(), "directory.base_dn"),
    ] {
        let setup = Portal::serve().ldap().config(&format!("[directory]\n{settings}"));
        setup.sandbox.write("other.pem", &stranger);
        setup.sandbox.write("other-password", "mistaken");
        let portal = setup.start().await;
        assert_contains(&try_sign_in(&portal, "user1").await.expect(503), "directory");
        assert_contains(&portal.head.log(), cause);
    }
}

#[tokio::test]
async fn while_the_directory_is_down_sign_ins_last_local_accounts_work_and_nobody_is_blamed() {
    let (line, setting) = Line::open().await;
    let portal = Portal::serve().ldap().config(&setting).config("directory.recheck_after = '0s'").start().await;
    let helpdesk1 = sign_in(&portal, "helpdesk1").await;
    line.is_cut.store(true, SeqCst);
    assert_eq!(helpdesk1.get(ME).await.ok()["roles"], json!(["user", "helpdesk"]));
    portal.user("local1").await;
    for _ in 0..12 {
        assert_contains(&try_sign_in(&portal, "user1").await.expect(503), "directory is not answering");
    }
    line.is_cut.store(false, SeqCst);
    sign_in(&portal, "user1").await;
}

#[tokio::test]
async fn a_change_of_groups_reaches_cookies_and_tokens_that_are_in_use() {
    let membership = async |change: &str, group: &str| {
        let dn = format!("cn={group},{}", lab("LDAP_POSIX_GROUPS"));
        modify(&format!("dn: {dn}\nchangetype: modify\n{change}: memberUid\nmemberUid: mover1\n")).await;
    };
    let portal = Portal::serve().ldap().config("directory.recheck_after = '0s'").start().await;
    membership("add", "hpc-admins").await;
    let browser = sign_in(&portal, "mover1").await;
    let script = portal.anonymous.with_token(&browser.new_token("script").await);
    script.get("/api/v1/audit").await.expect(200);

    membership("add", "hpc-users").await;
    membership("delete", "hpc-admins").await;
    script.get("/api/v1/audit").await.expect(403);
    assert_eq!(browser.get(ME).await.ok()["roles"], json!(["user"]));

    modify(&format!("dn: uid=mover1,{}\nchangetype: delete\n", lab("LDAP_PEOPLE"))).await;
    for client in [browser, script] {
        assert_contains(&client.get(ME).await.expect(403), "no directory group");
    }
}

#[tokio::test]
async fn a_local_account_and_a_directory_entry_never_become_each_other() {
    let portal = Portal::serve().ldap().start().await;
    assert_eq!(portal.user("admin1").await.get(ME).await.ok()["roles"], json!(["user"]));
    try_sign_in(&portal, "admin1").await.expect(401);

    sign_in(&portal, "user1").await;
    portal.admin.post("/api/v1/users", json!({"name": "USER1", "local": true})).await.expect(409);
    assert_contains(&change(&portal, "user1", json!({"account": "user2"})).await.expect(422), "cannot be set here");
    assert_contains(&try_sign_in(&portal, "admin1@example.test").await.expect(403), "A local account is named admin1");
}

#[tokio::test]
async fn in_active_directory_every_spelling_is_one_person_and_nested_and_primary_groups_count() {
    // Groups are outside this base, and searches of the whole domain return referrals.
    let base = format!("directory.base_dn = '{}'", Directory::Ad.var("PEOPLE"));
    let portal = Portal::serve().directory(Directory::Ad).config(&base).start().await;
    for typed in
        ["userfive", "lab\\USERFIVE", "UserFive@AD.example.test", "ad.example.test\\userfive", "Five@example.test"]
    {
        let person = person(&portal, typed).await;
        assert_eq!([&person["name"], &person["account"]], ["UserFive"; 2], "{typed}");
    }
    assert_eq!(portal.admin.list("/api/v1/users?q=five").await.len(), 1);
    for name in ["user2", "primary1", "user3"] {
        assert_eq!(person(&portal, name).await["roles"], json!(["user"]), "{name}");
    }
    assert_eq!(person(&portal, "admin1").await["roles"], json!(["user", "admin"]));
    for typed in ["OTHER\\user2", "user2@other.test", "user*", "LAB\\", "DC1$", "*\\user2"] {
        assert_contains(&try_sign_in(&portal, typed).await.expect(401), "password is wrong");
    }
    for (name, cause) in
        [("outsider1", "no directory group"), ("lapsed1", "account has expired"), ("expired1", "password has expired")]
    {
        assert_contains(&try_sign_in(&portal, name).await.expect(403), cause);
    }
    for typed in ["nobody1", "LAB\\nobody1"].repeat(5) {
        try_sign_in(&portal, typed).await.expect(401);
    }
    try_sign_in(&portal, "nobody1@ad.example.test").await.expect(429);
}

#[tokio::test]
async fn a_tree_shaped_like_freeipas_needs_no_further_setting() {
    let portal =
        Portal::serve().directory(Directory::Oracle).config("directory.base_dn = 'dc=ipa,dc=test'").start().await;
    assert_eq!(person(&portal, "user1@IPA.TEST").await["roles"], json!(["user"]));
    assert_eq!(found(&portal.admin, "q=user1").await, ["user1"]);
    assert_contains(&try_sign_in(&portal, "disabled1").await.expect(403), "disabled");
    assert_contains(&try_sign_in(&portal, "expired1").await.expect(403), "Choose a new password");
}

#[tokio::test]
async fn the_next_server_takes_over_from_one_that_is_down_or_silent_and_stays_the_first_choice() {
    let setup = Portal::serve().ldap();
    let (silent, down) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), setup.sandbox.free_address());
    let urls = [format!("ldaps://{down}"), format!("ldaps://{}", silent.local_addr().unwrap()), lab("LDAP_TLS_URL")];
    let portal = setup.config(&format!("[directory]\nurl = {urls:?}\ntimeout = '5s'")).start().await;
    for name in ["user1", "user2"] {
        person(&portal, name).await;
    }
    assert_eq!(portal.head.log().matches("did not answer within 5s").count(), 1, "{}", portal.head.log());
    assert_contains(&portal.head.log(), "it is down");
}

#[tokio::test]
async fn losing_a_group_closes_an_open_shell() {
    let (portal, directory) =
        (Portal::serve().ldap().config("directory.recheck_after = '1s'").start().await, Directory::OpenLdap);
    let _agent = portal.add_node_with_nss(directory).await;
    portal.admin.send(Method::PATCH, &cluster("/nodes/cn01"), json!({"roles": ["login"]})).await.ok();
    portal.add_to_directory("typist1").await;
    let mut shell = portal.anonymous.sign_in("typist1", PASSWORD).await.shell(json!({})).await;
    let pid = shell.pid().await;
    directory.modify(&format!("cn=hpc-users,{}", lab("LDAP_POSIX_GROUPS")), "delete", "memberUid", "typist1").await;
    directory
        .modify(&format!("cn=hpc-users,{}", lab("LDAP_GROUPS")), "delete", "member", &directory.dn("typist1"))
        .await;
    shell.closing().await;
    until("the shell's process has gone", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn the_check_names_the_step_that_fails() {
    let check = async |directory, settings: &str, user, password| {
        let setup = Portal::serve().directory(directory).config(settings);
        setup.sandbox.write("other-password", "mistaken");
        // This writes the settings.
        setup.command();
        run(
            setup.sandbox.nodehouse(&["directory", "check", user, "--config", "head.toml", "--password-stdin"]),
            password,
        )
        .await
    };
    let (right, ldap) = (lab("LDAP_USER_PASSWORD"), Directory::OpenLdap);
    let passed = check(Directory::Ad, "", "LAB\\user2", &right).await.ok();
    for detail in ["people as cn=NAME,OU=People", "hpc-physics, hpc-users", "check their password: accepted"] {
        assert_contains(&passed, detail);
    }
    for (settings, user, password, step) in [
        (format!("directory.url = '{}'", lab("LDAP_URL").replace("ldap:", "ldaps:")), "user1", &*right, "connect to"),
        ("directory.bind_password_file = 'other-password'".into(), "user1", &right, "bind at"),
        ("directory.base_dn = 'dc=elsewhere'".into(), "user1", &right, "find people under"),
        ("directory.kind = 'ad'".into(), "user1", &right, "find people under"),
        ("roles.operator = ['typo']".into(), "user1", &right, "find the group typo of roles.operator"),
        ("directory.new.people_dn = 'ou=absent'".into(), "user1", &right, "find where new entries go"),
        (String::new(), "nobody1", &right, "find nobody1"),
        (String::new(), "outsider1", &right, "give them roles"),
        (String::new(), "expired1", &right, "read their state"),
        (String::new(), "UserFive", "mistaken", "check their password"),
    ] {
        assert_contains(&check(ldap, &settings, user, password).await.refused(), &format!("could not {step}"));
    }
}
