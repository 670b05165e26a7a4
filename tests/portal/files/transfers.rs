//! Downloads, uploads and saves.

use std::os::unix::fs::{FileExt, symlink};

use futures_util::{StreamExt, stream};

use super::*;

#[tokio::test]
async fn a_download_takes_ranges_and_reaches_the_end_of_a_huge_file() {
    let (portal, home) = portal_and_home().await;
    let me = &portal.admin;
    put(home.join("ten"), "0123456789");
    for (range, part, text) in [("2-4", "2-4", "234"), ("7-", "7-9", "789"), ("-2", "8-9", "89"), ("8-99", "8-9", "89")]
    {
        let reply = me.with("range", &format!("bytes={range}")).get(&at("/content", "ten")).await;
        assert_eq!(reply.header("content-range"), format!("bytes {part}/10"));
        assert_eq!(reply.expect(206), text);
    }
    let beyond = me.with("range", "bytes=10-").get(&at("/content", "ten")).await;
    assert_eq!((beyond.status, beyond.header("content-range")), (416, "bytes */10"));
    let resuming = me.with("range", "bytes=8-").with("if-range", beyond.header("etag"));
    assert_eq!(resuming.get(&at("/content", "ten")).await.expect(206), "89");
    put(home.join("ten"), "another text");
    assert_eq!(resuming.get(&at("/content", "ten")).await.expect(200), "another text");
    put(home.join("empty"), "");
    assert_eq!(me.get(&at("/content", "empty")).await.expect(200), "");

    fs::File::create(home.join("huge")).unwrap().write_all_at(b"the end", 10 << 30).unwrap();
    assert_eq!(me.with("range", "bytes=-7").get(&at("/content", "huge")).await.expect(206), "the end");
}

#[tokio::test]
async fn no_file_is_served_as_a_page_or_a_script() {
    let (portal, home) = portal_and_home().await;
    let unknown = "application/octet-stream";
    for (name, kind) in [("a.html", unknown), ("a.js", unknown), ("a.xml", unknown), ("a.svg", "image/svg+xml")] {
        put(home.join(name), "<script>alert(1)</script>");
        let reply = portal.admin.get(&format!("{}&preview=true", at("/content", name))).await;
        assert_eq!([reply.header("content-type"), reply.header("x-content-type-options")], [kind, "nosniff"]);
        assert!(reply.header("content-disposition").starts_with("attachment;"));
        assert!(reply.header("content-security-policy").ends_with("sandbox"));
    }
}

#[tokio::test]
async fn a_folder_comes_as_a_zip_that_unzip_reads() {
    let (portal, home) = portal_and_home().await;
    shell(&home, "mkdir -p w/a/empty; seq 200000 >w/a/numbers; echo hi >w/run; chmod 750 w/run; ln -s a/numbers w/link; mkfifo w/pipe").await;
    let fetch = async |query: &str, name: &str| {
        let reply =
            portal.admin.request(Method::GET, &format!("/api/v1/files/zip?path=w{query}")).send().await.unwrap();
        put(home.join(name), reply.error_for_status().unwrap().bytes().await.unwrap());
    };
    fetch("", "all.zip").await;
    fetch("&names=run/link", "some.zip").await;
    shell(&home, "unzip -q all.zip -d all; unzip -q some.zip -d some; diff -r --no-dereference -x pipe w all/w").await;
    assert_eq!(mode(home.join("all/w/run")), 0o750);
    assert_contains(&text(home.join("all/LEFT-OUT.txt")), "w/pipe: it is a named pipe");
    assert_eq!(on_disk(home.join("some")), ["link", "run"]);
}

#[tokio::test]
async fn an_upload_resumes_after_everything_was_killed_and_never_damages_the_old_file() {
    let (mut portal, home) = portal_and_home().await;
    let (me, file) = (portal.admin.clone(), home.join("in/data"));
    let content: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    put(&file, "old");
    chmod(&file, 0o750);
    assert_contains(&me.begin_upload("in", "data", 9, false).await.expect(412), "exists already");
    let upload = me.begin_upload("in", "data", content.len(), true).await.header("location").to_owned();

    let first = stream::iter([Ok::<_, std::io::Error>(content[..1_000_000].to_vec())]).chain(stream::pending());
    let sending = tokio::spawn(me.appending(&upload, 0).body(reqwest::Body::wrap_stream(first)).send());
    until("the first part has arrived", async || me.upload_offset(&upload).await == Ok(1_000_000)).await;
    portal.sandbox.pids("launch").into_iter().for_each(|worker| signal(worker, Signal::KILL));
    portal.restart().await;
    sending.abort();

    assert_eq!(eventually("the node is back", async || me.upload_offset(&upload).await).await, 1_000_000);
    assert_eq!(text(&file), "old");
    assert_contains(&Reply::to(me.appending(&upload, 5).body("x")).await.expect(409), "goes on at byte 1000000");
    let rest = Reply::to(me.appending(&upload, 1_000_000).body(content[1_000_000..].to_vec())).await;
    assert_eq!((rest.status, rest.header("upload-offset"), rest.header("tus-resumable")), (204, "3000000", "1.0.0"));
    assert!(fs::read(&file).unwrap() == content);
    assert_eq!((mode(&file), on_disk(home.join("in"))), (0o750, vec!["data".into()]));
    // For a client that missed the last answer.
    assert_eq!(me.upload_offset(&upload).await, Ok(content.len()));
    assert_contains(&me.get("/api/v1/audit").await.text, "in/data (2.9 MB)");
}

#[tokio::test]
async fn an_upload_that_goes_wrong_leaves_nothing() {
    let (portal, home) = portal_and_home().await;
    let (me, folder) = (&portal.admin, home.join("in"));
    me.begin_upload("in", "new/folders/empty", 0, false).await.expect(201);
    assert_eq!(on_disk(folder.join("new/folders")), ["empty"]);

    let upload = me.begin_upload("in", "late", 3, false).await.header("location").to_owned();
    assert_contains(&Reply::to(me.appending(&upload, 0).body("four")).await.expect(409), "more than the 3 bytes");
    Reply::to(me.request(Method::PATCH, &upload).header("upload-offset", 0).body("abc")).await.expect(415);
    me.with("tus-resumable", "0.2.2").delete(&upload).await.expect(412);
    put(folder.join("late"), "came first");
    assert_contains(&Reply::to(me.appending(&upload, 0).body("abc")).await.expect(412), "exists already");
    assert_eq!(me.upload_offset(&upload).await, Ok(2));
    me.delete(&upload).await.expect(204);
    assert_eq!(me.upload_offset(&upload).await, Err("404".into()));
    assert_eq!(me.upload_offset("/api/v1/files/uploads/nonsense").await, Err("404".into()));
    assert_contains(&me.begin_upload("in", "vast", 1 << 60, false).await.expect(507), "free");

    let half = stream::iter([Ok::<_, std::io::Error>("half")]).chain(stream::pending());
    let saving = me.request(Method::PUT, &at("/content", "in/late")).header("content-length", 8);
    let saving = tokio::spawn(saving.body(reqwest::Body::wrap_stream(half)).send());
    until("the save has begun", async || on_disk(&folder).len() == 3).await;
    saving.abort();
    until("its part is gone", async || on_disk(&folder) == ["late", "new"]).await;
    assert_eq!(text(folder.join("late")), "came first");
}

#[tokio::test]
async fn a_save_notices_a_change_made_elsewhere_and_goes_through_a_link() {
    let (portal, home) = portal_and_home().await;
    let (me, file) = (&portal.admin, home.join("dotfiles/rc"));
    put(&file, "one");
    chmod(&file, 0o604);
    symlink("dotfiles/rc", home.join("rc")).unwrap();
    let read = me.get(&at("/content", "rc")).await;
    let saved = me.with("if-match", read.header("etag")).write_file("rc", "two").await;
    assert_eq!((saved.status, text(&file), mode(&file)), (204, "two".into(), 0o604));
    assert!(home.join("rc").is_symlink());

    let editor = me.with("if-match", saved.header("etag"));
    put(&file, "theirs");
    assert_contains(&editor.write_file("rc", "mine").await.expect(412), "was changed");
    me.with("if-none-match", "*").write_file("rc", "mine").await.expect(412);
    assert_eq!(text(&file), "theirs");
    fs::remove_file(&file).unwrap();
    assert_contains(&editor.write_file("rc", "mine").await.expect(412), "was deleted");
}

#[tokio::test]
async fn a_download_breaks_off_when_its_user_is_disabled() {
    const BYTES: u64 = 1 << 30;
    let (portal, home) = portal_and_home().await;
    fs::File::create(home.join("large")).unwrap().set_len(BYTES).unwrap();
    let request = portal.user("user1").await.request(Method::GET, &at("/content", "large"));
    let mut download = request.send().await.unwrap().error_for_status().unwrap();
    portal.admin.send(Method::PATCH, "/api/v1/users/user1", json!({"disabled": true})).await.ok();
    while let Ok(chunk) = download.chunk().await {
        assert!(chunk.is_some(), "all of it arrived");
    }
}
