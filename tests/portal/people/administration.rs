//! Making, changing and deleting people and groups in real directories.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::*;

crate::on_directories! {
    a_person_is_added_changed_disabled_and_deleted: openldap OpenLdap, ad Ad, oracle Oracle;
    a_group_is_added_filled_emptied_and_deleted: openldap OpenLdap, ad Ad, oracle Oracle;
    numbers_are_unique_among_concurrent_requests_and_never_used_again: openldap OpenLdap, ad Ad;
}

async fn a_person_is_added_changed_disabled_and_deleted(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    let add =
        ["user", "add", "Managed1", "--display-name", "Née, Une (*)", "--mail", "one@example.test", "--password-stdin"];
    let refused =
        run(portal.cli_command(&portal.admin_token, &[&add[..], &["--group", "absent"]].concat()), PASSWORD).await;
    assert_contains(&refused.refused(), "no group \"absent\"");
    if directory != Directory::Oracle {
        run(portal.cli_command(&portal.admin_token, &add), "tooshort").await.refused();
        assert_eq!(directory.search("(|(uid=managed1)(cn=managed1))").await, "", "nothing is left half made");
    }
    assert_contains(
        &run(portal.cli_command(&portal.admin_token, &add), PASSWORD).await.ok(),
        "No node of main is connected",
    );
    assert_contains(&portal.cli(&["user", "add", "managed1"]).await.refused(), "named managed1 already");
    assert_contains(&portal.cli(&["user", "add", "hpc-admins"]).await.refused(), "A group is named");
    let entry = directory.search("(uid=managed1)").await.to_lowercase();
    assert!(entry.starts_with(&format!("dn: {}", directory.dn("managed1")).to_lowercase()), "{entry}");
    // In LDIF, a password is shown in base 64. This is how {SSHA} begins.
    assert!(directory == Directory::Ad || entry.contains("userpassword:: e1ntsef9"), "{entry}");
    let browser = portal.anonymous.sign_in("managed1", PASSWORD).await;
    let script = portal.anonymous.with_token(&browser.new_token("script").await);
    assert_eq!(browser.get(ME).await.ok()["display_name"], "Née, Une (*)");

    portal
        .cli(&["user", "set", "managed1", "--display-name", "Renamed", "--mail", "", "--shell", "/bin/sh"])
        .await
        .ok();
    let seen = diagnosis(&portal.admin, "managed1").await;
    assert_eq!(
        [&seen["person"]["display_name"], &seen["mail"], &seen["shell"]],
        [&json!("Renamed"), &Value::Null, &json!("/bin/sh")]
    );
    if directory != Directory::Oracle {
        for (role, roles) in [("helpdesk", json!(["user", "helpdesk"])), ("user", json!(["user"]))] {
            portal.cli(&["user", "set", "managed1", "--role", role]).await.ok();
            assert_eq!(script.get(ME).await.ok()["roles"], roles);
        }
    }
    let one_time = act(&portal.admin, "managed1", "reset-password").await.ok()["password"].as_str().unwrap().to_owned();
    portal.anonymous.try_sign_in("managed1", &one_time).await.expect(403);
    replace_password(&portal, "managed1", &one_time, NEW_PASSWORD).await.expect(303);

    // Another portal shows what the directory itself now says.
    let other = Portal::serve().directory(directory).start().await;
    portal.cli(&["user", "set", "managed1", "--disable"]).await.ok();
    script.get(ME).await.expect(403);
    assert_contains(&other.anonymous.try_sign_in("managed1", NEW_PASSWORD).await.expect(403), "disabled");
    portal.cli(&["user", "set", "managed1", "--enable"]).await.ok();
    script.get(ME).await.expect(200);
    let elsewhere = other.anonymous.sign_in("managed1", NEW_PASSWORD).await;

    portal.cli(&["user", "delete", "managed1"]).await.ok();
    script.get(ME).await.expect(401);
    let traces = format!("(|(uid=managed1)(cn=managed1)(memberUid=Managed1)(member={}))", directory.dn("managed1"));
    assert_eq!(directory.search(&traces).await, "");
    portal.add_to_directory("managed1").await;
    other.anonymous.sign_in("managed1", PASSWORD).await;
    elsewhere.get(ME).await.expect(401);
}

async fn a_group_is_added_filled_emptied_and_deleted(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    let members =
        async |group: &str| each(&portal.admin.list(&format!("/api/v1/groups/{group}/members")).await, "name");
    portal.add_to_directory("member1").await;
    portal.cli(&["group", "add", "project7", "--description", "Wings (*), é"]).await.ok();
    assert_contains(&portal.cli(&["group", "add", "PROJECT7"]).await.refused(), "already");
    assert_contains(&portal.cli(&["group", "list", "ject7"]).await.ok(), "Wings (*), é");
    portal.cli(&["group", "set", "project7", "--description", ""]).await.ok();
    for _ in 0..2 {
        portal.cli(&["group", "join", "project7", "member1", "USER1"]).await.ok();
    }
    assert_eq!(members("project7").await, ["member1", "user1"]);
    assert!(diagnosis(&portal.admin, "member1").await["groups"].as_array().unwrap().contains(&json!("project7")));
    if directory == Directory::Oracle {
        let entry = directory.search("(cn=project7)").await;
        for line in [
            "dn: cn=project7,ou=Group,dc=local",
            "objectClass: groupOfMembers",
            "member: cn=member1,ou=People,dc=local",
        ] {
            assert_contains(&entry, line);
        }
    }
    for _ in 0..2 {
        portal.cli(&["group", "leave", "project7", "member1", "user1"]).await.ok();
    }
    assert_eq!(members("project7").await, [""; 0]);
    portal.cli(&["group", "delete", "project7"]).await.ok();
    portal.admin.get("/api/v1/groups/project7").await.expect(404);
    assert_contains(&portal.cli(&["group", "delete", "hpc-users"]).await.refused(), "gives the user role");

    let member1 = portal.anonymous.sign_in("member1", PASSWORD).await;
    member1.get(ME).await.expect(200);
    portal.cli(&["group", "leave", "hpc-users", "member1"]).await.ok();
    member1.get(ME).await.expect(403);
}

async fn numbers_are_unique_among_concurrent_requests_and_never_used_again(directory: Directory) {
    let mut portal = Portal::serve().directory(directory).start().await;
    let add =
        async |kind: &str, name: String| portal.admin.post(&format!("/api/v1/{kind}"), json!({"name": name})).await;
    let requests = (1..=4).flat_map(|n| {
        [add("users", format!("rush{n}")), add("groups", format!("rushers{n}")), add("users", "twice1".into())]
    });
    let replies = futures_util::future::join_all(requests).await;
    assert_eq!(
        replies.iter().filter(|reply| reply.status != 201).map(|reply| reply.status).collect::<Vec<_>>(),
        [409; 3]
    );
    let number = |made: Value| made["uid"].as_u64().or(made["gid"].as_u64()).unwrap();
    let numbers: BTreeSet<_> =
        replies.iter().filter(|reply| reply.status == 201).map(|reply| number(reply.ok())).collect();
    assert_eq!(numbers.len(), 9);

    // Another tool gives out a higher number, and its holder is deleted.
    let highest = numbers.last().unwrap() + 50;
    directory.modify(&directory.dn("rush1"), "replace", "uidNumber", &highest.to_string()).await;
    portal.admin.delete("/api/v1/users/rush1").await.expect(204);
    portal.restart().await;
    assert_eq!(number(portal.add_to_directory("rush1").await), highest + 1);
    directory.modify(&directory.dn("rush2"), "replace", "gidNumber", &(highest + 9).to_string()).await;
    assert_eq!(number(portal.add_to_directory("rush5").await), highest + 10);
}

#[tokio::test]
async fn a_group_of_dns_can_lose_its_last_member_and_keeps_any_name() {
    let (portal, directory) = (Portal::serve().ldap().start().await, Directory::OpenLdap);
    let entry = format!(
        "dn: cn=R\\, D (*é),{}\nobjectClass: groupOfNames\nmember: {}\n",
        lab("LDAP_GROUPS"),
        directory.dn("user2")
    );
    directory.tool("ldapadd", &[], &entry).await;
    portal.cli(&["group", "leave", "R, D (*é)", "user2"]).await.ok();
    assert_eq!(portal.cli(&["group", "members", "R, D (*é)"]).await.ok(), "It lists nobody.\n");
    portal.cli(&["group", "join", "R, D (*é)", "user3"]).await.ok();
    assert_contains(&portal.cli(&["group", "members", "R, D (*é)"]).await.ok(), "user3");
    portal.admin.get("/api/v1/groups/R*").await.expect(404);
    assert_contains(&portal.cli(&["group", "delete", "staff"]).await.refused(), "primary group");
}

#[tokio::test]
async fn someone_made_in_the_portal_runs_a_job_under_their_ldap_uid_in_their_new_home() {
    let portal = Portal::serve().ldap().start().await;
    let early = portal.add_to_directory("worker2").await;
    let _agent = portal.add_node_with_nss(Directory::OpenLdap).await;
    let gid = portal.admin.post("/api/v1/groups", json!({"name": "workers"})).await.ok()["gid"].clone();
    let new = json!({"name": "worker1", "password": PASSWORD, "groups": ["workers"], "ssh_key": true});
    let added = portal.admin.post("/api/v1/users", new).await.ok();
    assert_eq!(added["warnings"], json!([]));
    let (uid, home) = (added["uid"].as_u64().unwrap(), portal.sandbox.path("homes/worker1"));
    for (file, mode) in [("", 0o700), (".ssh/id_ed25519", 0o600), (".ssh/authorized_keys", 0o600), (".profile", 0o644)]
    {
        let found = home.join(file).metadata().expect(file);
        assert_eq!((u64::from(found.uid()), found.mode() & 0o777), (uid, mode), "{file}");
    }
    let job = portal.anonymous.sign_in("worker1", PASSWORD).await.run("id; pwd").await;
    job.wait_for("finished").await;
    for part in
        [format!("uid={uid}(worker1) gid={uid}(worker1)"), format!("{gid}(workers)"), home.display().to_string()]
    {
        assert_contains(&job.output().await, &part);
    }

    assert_contains(early["warnings"][0].as_str().unwrap(), "no home folder was made");
    assert_eq!(obstacles(&portal.admin, "worker2").await, ["no_home_folder"]);
    portal.cli(&["user", "make-home", "worker2"]).await.ok();
    assert_eq!(obstacles(&portal.admin, "worker2").await, [""; 0]);
    // The lab's own people have their homes elsewhere, and the node has another user1 of its own.
    assert_contains(&portal.cli(&["user", "make-home", "user3"]).await.refused(), "home_bases");
    assert_contains(&portal.cli(&["user", "make-home", "user1"]).await.refused(), "another account");

    portal.admin.delete("/api/v1/users/worker1").await.expect(204);
    assert_contains(
        portal.add_to_directory("worker1").await["warnings"][0].as_str().unwrap(),
        &format!("belongs to uid {uid}"),
    );
}
