//! With real accounts: the kernel decides, and what is made is what a shell would make.

use std::os::unix::fs::{FileExt, MetadataExt, chown};

use rustix::fs::XattrFlags;

use super::*;

const USER1: u32 = 42001;
const USER2: u32 = 42002;
const PROJECT1: u32 = 42101;

/// The two people, and a private folder of the first.
async fn two_users(portal: &Portal) -> (Client, Client, PathBuf) {
    let folder = portal.sandbox.shared_folder("work");
    chown(&folder, Some(USER1), Some(USER1)).unwrap();
    chmod(&folder, 0o700);
    let add = async |name| portal.add_user(name, &["user"], Some(name)).await;
    (add("user1").await, add("user2").await, folder)
}

#[tokio::test]
async fn nobody_reaches_anothers_files_uploads_or_operations() {
    let (portal, _) = portal_and_home().await;
    let (one, two, folder) = two_users(&portal).await;
    let (secret, open) = (folder.join("secret"), portal.sandbox.shared_folder("open"));
    one.write_file(&secret, "mine").await.ok();
    assert_eq!(secret.metadata().unwrap().uid(), USER1);
    let upload = one.begin_upload(&folder, "coming", 4, false).await.header("location").to_owned();
    let operation = one.work_on_files(json!({"action": "chmod", "paths": [secret], "mode": "666"})).await;

    // Not with every role of the portal either.
    portal.admin.send(Method::PATCH, "/api/v1/users/user2", json!({"roles": ["admin"]})).await.ok();
    let replies = [
        two.get(&at("", &folder)).await,
        two.get(&at("/content", &secret)).await,
        two.get(&at("/details", &secret)).await,
        two.write_file(&secret, "theirs").await,
        two.create_file(folder.join("x"), "folder").await,
        two.start_on_files(json!({"action": "copy", "paths": [secret], "to": open})).await,
        two.start_on_files(json!({"action": "delete", "paths": [secret]})).await,
        two.get(&at("/zip", &folder)).await,
        Reply::to(two.appending(&upload, 0).body("evil")).await,
        two.delete(&upload).await,
    ];
    for reply in replies {
        assert_contains(&reply.expect(403), "permission denied");
    }
    two.get(&format!("/api/v1/files/operations/{}", operation["id"].as_str().unwrap())).await.expect(404);
    assert_eq!(text(&secret), "mine");

    // What may not be touched stays, and the rest is done.
    for (who, name) in [(&one, "a"), (&two, "b")] {
        who.write_file(open.join(name), name).await.ok();
    }
    let ended = two.work_on_files(json!({"action": "delete", "paths": [open.join("a"), open.join("b")]})).await;
    assert_eq!(
        (&ended["state"], &ended["problem_count"], on_disk(&open)),
        (&json!("failed"), &json!(1), vec!["a".into()])
    );
    chmod(&secret, 0o444);
    one.write_file(&secret, "oops").await.expect(403);
}

#[tokio::test]
async fn new_files_get_the_mode_that_the_users_umask_gives_in_a_shell() {
    let (portal, home) = portal_and_home().await;
    // Login files that never end leave files private.
    for (umask, last_line) in [("007", ""), ("077", "umask 002; sleep 600"), ("022", "")] {
        put(home.join(".profile"), format!("echo Welcome; sleep 600 &\numask {umask}\n{last_line}\n"));
        for worker in portal.sandbox.pids("launch") {
            signal(worker, Signal::KILL);
            until("the worker has gone", async || !is_alive(worker)).await;
        }
        let folder = home.join(umask);
        portal.admin.write_file(folder.join("uploaded"), "x").await.ok();
        portal.admin.create_file(folder.join("created"), "file").await.ok();
        shell(&folder, &format!("umask {umask}; touch file; mkdir folder")).await;
        assert_eq!([mode(folder.join("uploaded")), mode(folder.join("created"))], [mode(folder.join("file")); 2]);
        assert_eq!(mode(&folder), mode(folder.join("folder")));
    }
}

/// An ACL as the kernel keeps it: the owner, the group and user2 may do everything, and others nothing.
fn acl() -> Vec<u8> {
    let entries = [(1u16, 7u16, u32::MAX), (2, 7, USER2), (4, 7, u32::MAX), (16, 7, u32::MAX), (32, 0, u32::MAX)];
    let entries =
        entries.map(|(tag, may, id)| [&tag.to_le_bytes()[..], &may.to_le_bytes(), &id.to_le_bytes()].concat());
    [&2u32.to_le_bytes()[..], &entries.concat()].concat()
}

fn rights(path: PathBuf) -> (u32, u32, Vec<u8>) {
    let mut acl = vec![0; 256];
    let length = rustix::fs::getxattr(&path, "system.posix_acl_access", &mut acl[..]).unwrap_or(0);
    (mode(&path), path.metadata().unwrap().gid(), acl[..length].into())
}

#[tokio::test]
async fn a_projects_group_and_acl_are_inherited_and_survive_a_save() {
    let (portal, _) = portal_and_home().await;
    let (one, _, work) = two_users(&portal).await;
    let project = work.join("project");
    fs::create_dir(&project).unwrap();
    chown(&project, Some(USER1), Some(PROJECT1)).unwrap();
    chmod(&project, 0o2770);
    rustix::fs::setxattr(&project, "system.posix_acl_default", &acl(), XattrFlags::empty()).unwrap();
    shell(&project, "setpriv --reuid user1 --regid user1 --init-groups sh -c 'touch file; mkdir folder'").await;
    one.write_file(project.join("made/uploaded"), "x").await.ok();
    let (file, folder) = (rights(project.join("file")), rights(project.join("folder")));
    assert!((file.0, file.1, folder.0) == (0o660, PROJECT1, 0o2770) && !file.2.is_empty());
    assert_eq!(rights(project.join("made")), folder);
    assert_eq!(rights(project.join("made/uploaded")), file);

    one.finish_on_files(json!({"action": "move", "paths": [project.join("file")], "to": work})).await;
    one.write_file(work.join("file"), "saved").await.ok();
    assert_eq!(rights(work.join("file")), file);
}

#[tokio::test]
async fn access_ends_with_the_membership_of_a_group() {
    let (portal, _) = portal_and_home().await;
    let (_, two, folder) = two_users(&portal).await;
    let line = "visitors:*:42200:user2\n";
    // The file is changed in place, since other tests read it meanwhile.
    let (groups, end) = (fs::File::options().write(true).open("/etc/group").unwrap(), text("/etc/group").len() as u64);
    groups.write_all_at(line.as_bytes(), end).unwrap();
    chown(&folder, None, Some(42200)).unwrap();
    chmod(&folder, 0o750);
    two.get(&at("", &folder)).await.ok();
    groups.set_len(end).unwrap();
    until("the folder is closed", async || two.get(&at("", &folder)).await.status == 403).await;
}

#[tokio::test]
async fn a_researcher_manages_files_in_the_browser() {
    let (portal, _) = portal_and_home().await;
    let (_, _, folder) = two_users(&portal).await;
    let quota = format!("echo {} 95G 100G 1200 50000", folder.display());
    portal.admin.change_site(json!({"file_places": [folder], "quota_command": quota})).await;
    let desktop = portal.sandbox.shared_folder("desktop");
    portal.browse("files", json!({"password": PASSWORD, "folder": folder, "desktop": desktop, "uid": USER1})).await;
}
