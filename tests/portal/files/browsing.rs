//! Listing, odd names, places, and a site's roots.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::*;

#[tokio::test]
async fn a_folder_is_sorted_filtered_and_paged() {
    let (portal, home) = portal_and_home().await;
    let me = &portal.admin;
    for (name, size) in [("run10.out", 1), ("Run9.out", 30), ("a.csv", 20), (".hidden", 0), ("zoo/x", 0)] {
        put(home.join("w").join(name), "x".repeat(size));
    }
    symlink("nowhere", home.join("w/link")).unwrap();
    shell(&home, "touch -d 2001-02-03T04:05:06Z w/run10.out; chmod 640 w/run10.out").await;
    let names = async |query| me.file_names(&format!("/api/v1/files?path=w&limit=2&{query}")).await;
    assert_eq!(names("").await, ["zoo", ".hidden", "a.csv", "link", "Run9.out", "run10.out"]);
    assert_eq!(names("hidden=false&sort=size&order=desc").await, ["zoo", "Run9.out", "a.csv", "link", "run10.out"]);
    assert_eq!(names("sort=modified&q=RUN*.out").await, ["run10.out", "Run9.out"]);

    let listing = me.get("/api/v1/files?path=~/w/zoo/..&hidden=false").await.ok();
    assert_eq!(
        (&listing["path"], &listing["total"], &listing["hidden"]),
        (&json!(home.join("w")), &json!(5), &json!(1))
    );
    assert_eq!(listing["items"][2]["target"], "nowhere");
    let last = &listing["items"][4];
    assert_eq!(
        [&last["mode"], &last["modified_at"], &last["owner"]],
        ["0640", "2001-02-03T04:05:06Z", &crate::harness::me()]
    );

    assert_eq!(me.get("/api/v1/files").await.ok()["path"], json!(home));
    assert_contains(&me.get(&at("", "w/gone")).await.expect(404), "w/gone: no such file");
    assert_contains(&me.get(&at("", "w/a.csv")).await.expect(409), "not a directory");
    assert_contains(&me.get(&at("", "a\0b")).await.expect(422), "NUL");
    assert_contains(&me.get("/api/v1/files?cursor=x").await.expect(409), "cursor");
    let homeless = portal.add_user("user3", &["user"], None).await;
    assert_contains(&homeless.get("/api/v1/files").await.expect(409), "no OS account");
}

#[tokio::test]
async fn any_name_can_be_listed_read_zipped_renamed_and_deleted() {
    let (portal, home) = portal_and_home().await;
    let (me, folder) = (&portal.admin, home.join("odd"));
    let names: [&[u8]; 7] = [
        b"\xff\x01\x02\x03",
        b"a #b%20?.txt",
        b"two\r\nlines",
        "결과 表.csv".as_bytes(),
        b" -rf ",
        b"<img src=x>\"'",
        b"~",
    ];
    for name in names {
        put(folder.join(OsStr::from_bytes(name)), name);
    }
    put(folder.join(OsStr::from_bytes(b"\xfe/back\\")), "in a folder");
    let zip = me.request(Method::GET, &at("/zip", "odd")).send().await.unwrap().bytes().await.unwrap();
    put(home.join("odd.zip"), zip);
    me.finish_on_files(json!({"action": "unpack", "paths": ["odd.zip"]})).await;
    shell(&home, "diff -r odd 'odd (2)'; unzip -tq odd.zip; rm -r odd/$'\\xfe'").await;

    let page = me.get("/files?path=odd").await.expect(200);
    assert!(page.contains(r"\xFF\u{1}") && page.contains(r"two\r\nlines") && !page.contains("<img src=x"), "{page}");
    let listed = me.file_names(&at("", "odd")).await;
    assert_eq!(listed.len(), names.len());
    for name in listed {
        let (path, renamed) = (format!("odd/{name}"), format!("odd/{name}.old"));
        let content = me.request(Method::GET, &at("/content", &path)).send().await.unwrap().bytes().await.unwrap();
        assert!(names.contains(&&*content), "{name:?}");
        me.post("/api/v1/files/rename", json!({"path": path, "to": renamed})).await.ok();
        assert!(folder.join(OsStr::from_bytes(&[&*content, b".old"].concat())).exists());
        me.finish_on_files(json!({"action": "delete", "paths": [renamed]})).await;
    }
    assert_eq!(on_disk(&folder), [""; 0]);
    assert_contains(&me.get("/api/v1/audit").await.text, r"Delete odd/\\xFF\\u{1}");
}

#[tokio::test]
async fn a_fifo_a_device_and_a_missing_home_each_give_a_message() {
    let (portal, home) = portal_and_home().await;
    let me = &portal.admin;
    shell(&home, "mkfifo pipe; ln -s loop loop").await;
    assert_contains(&me.get(&at("/content", "pipe")).await.expect(409), "named pipe");
    assert_contains(&me.write_file("pipe", "x").await.expect(409), "named pipe");
    assert_contains(&me.get(&at("/content", "/dev/zero")).await.expect(409), "a device");
    assert_contains(&me.get(&at("/content", "~")).await.expect(409), "a folder");
    assert_contains(&me.get(&at("/content", "loop")).await.expect(409), "symbolic links");

    fs::remove_dir_all(&home).unwrap();
    let missing = format!("Cannot open {}: no such file", home.display());
    assert_contains(&me.get("/files").await.expect(200), &missing);
    assert_contains(&me.get("/files/places").await.expect(200), &missing);
    me.write_file(portal.sandbox.path("elsewhere"), "still works").await.ok();
}

#[tokio::test]
async fn no_link_leads_out_of_the_sites_roots() {
    let (portal, home) = portal_and_home().await;
    let (me, root) = (&portal.admin, portal.sandbox.path("scratch").join(crate::harness::me()));
    put(home.join("secret"), "closed");
    put(portal.sandbox.path("volume").join(crate::harness::me()).join("in/data"), "open");
    // The root itself lies behind a link, as /scratch often does.
    symlink("volume", portal.sandbox.path("scratch")).unwrap();
    for (target, name) in
        [(home.clone(), "way"), (home.join("secret"), "leak"), (home.join("new"), "trap"), ("in/data".into(), "fine")]
    {
        symlink(target, root.join(name)).unwrap();
    }
    let refusal = me.send(Method::PATCH, "/api/v1/settings", json!({"file_roots": ["/scratch/$USER"]})).await;
    assert_contains(&refusal.expect(422), "{user}");
    me.change_site(json!({"file_roots": [portal.sandbox.path("scratch/{user}")]})).await;

    assert_eq!(me.get("/api/v1/files").await.ok()["path"], json!(root));
    assert_eq!(me.get(&at("/content", root.join("fine"))).await.expect(200), "open");
    let through_proc = PathBuf::from(format!("/proc/self/root{}/secret", home.display()));
    let beside = PathBuf::from(format!("{}-other/x", root.display()));
    let outside = ["leak", "trap", "way/secret", "way/absent/x", "../../home/secret"].map(|name| root.join(name));
    for path in outside.into_iter().chain(["~/secret".into(), through_proc, beside]) {
        let replies = [
            me.get(&at("/content", &path)).await,
            me.get(&at("/details", &path)).await,
            me.write_file(&path, "x").await,
            me.start_on_files(json!({"action": "chmod", "paths": [path], "mode": "777"})).await,
        ];
        for reply in replies {
            assert_contains(&reply.expect(403), "outside the folders");
        }
    }
    let (way, data) = (root.join("way"), root.join("in/data"));
    me.get(&at("", &way)).await.expect(403);
    me.get(&at("/zip", &way)).await.expect(403);
    me.get(&format!("{}&names=..", at("/zip", &root))).await.expect(404);
    me.create_file(way.join("a/b"), "folder").await.expect(403);
    me.post("/api/v1/files/rename", json!({"path": data, "to": way.join("data")})).await.expect(403);
    me.start_on_files(json!({"action": "copy", "paths": [data], "to": way})).await.expect(403);
    me.start_on_files(json!({"action": "delete", "paths": [way.join("secret")]})).await.expect(403);

    // Within a tree, a link is only a link.
    let before = mode(home.join("secret"));
    me.finish_on_files(json!({"action": "chmod", "paths": [root], "mode": "o+w", "recursive": true})).await;
    me.finish_on_files(json!({"action": "pack", "paths": [way, root.join("leak")], "to": root.join("a.tar")})).await;
    assert!(!String::from_utf8_lossy(&fs::read(root.join("a.tar")).unwrap()).contains("closed"));
    me.finish_on_files(json!({"action": "delete", "paths": [way]})).await;
    assert_eq!((text(home.join("secret")), mode(home.join("secret"))), ("closed".into(), before));
    assert!(!home.join("new").exists() && !home.join("a").exists());
}

#[tokio::test]
async fn places_show_the_sites_folders_and_quotas_and_favourites_are_personal() {
    let (portal, home) = portal_and_home().await;
    let (me, scratch) = (&portal.admin, portal.sandbox.shared_folder(&format!("scratch/{}", crate::harness::me())));
    let places = [portal.sandbox.path("scratch/{user}"), portal.sandbox.path("absent")];
    // What it leaves running holds the pipe open.
    me.change_site(json!({"file_places": places, "quota_command": "sleep 600 & echo \"$HOME 9.5M 10M 12 1000\""}))
        .await;
    let found = me.get("/api/v1/files/places").await.ok();
    assert_eq!(
        found["items"].as_array().unwrap().iter().map(|it| &it["path"]).collect::<Vec<_>>(),
        [&json!(home), &json!(scratch)]
    );
    assert_eq!(found["items"][0]["files"], json!({"used": 12, "limit": 1000, "is_quota": true}));
    assert_eq!(found["items"][1]["bytes"]["is_quota"], false);
    let shown = me.get("/files/places").await.expect(200);
    assert!(
        shown.contains("9.5 MB of 10 MB used") && shown.contains("Nearly full") && shown.contains("free of"),
        "{shown}"
    );
    for (command, why) in [("exit 3", "status 3"), ("echo Disk quotas for user", "is not PATH"), ("yes", "too much")] {
        me.change_site(json!({"quota_command": command})).await;
        assert_contains(me.get("/api/v1/files/places").await.ok()["quota_problem"].as_str().unwrap(), why);
    }

    for _ in 0..2 {
        me.post("/api/v1/files/favourites", json!({"path": "~/."})).await.ok();
    }
    assert_eq!(me.list("/api/v1/files/favourites").await, [json!({"path": home})]);
    let other = portal.user("user1").await;
    assert!(other.list("/api/v1/files/favourites").await.is_empty());
    other.delete(&at("/favourites", &home)).await.expect(404);
    me.delete(&at("/favourites", &home)).await.ok();
    assert!(me.list("/api/v1/files/favourites").await.is_empty());
}
