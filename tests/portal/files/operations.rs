//! Copying, moving, deleting, modes and archives.

use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

const TREE: &str = "mkdir -p w/a/empty; seq 50000 >w/a/numbers; echo hi >w/run; chmod 750 w/run; ln -s a/numbers w/link; \
    touch -d 2020-01-02T03:04:06Z w/run; echo long >w/$(printf 'n%.0s' {1..200})";

#[tokio::test]
async fn copying_and_moving_replace_nothing_unasked() {
    let (portal, home) = portal_and_home().await;
    let me = &portal.admin;
    shell(&home, TREE).await;
    fs::File::create(home.join("w/sparse")).unwrap().write_all_at(b"x", 64 << 20).unwrap();
    me.create_file("to/here", "folder").await.expect(201);
    assert_contains(&me.create_file("to/here", "file").await.expect(409), "name is taken");
    let copy = |if_taken: &str| json!({"action": "copy", "paths": ["w"], "to": "to", "if_taken": if_taken});
    me.finish_on_files(copy("refuse")).await;
    shell(&home, "diff -r --no-dereference w to/w").await;
    assert_eq!(mode(home.join("to/w/run")), 0o750);
    assert!(home.join("to/w/sparse").metadata().unwrap().blocks() < 100);

    assert_contains(&me.start_on_files(copy("refuse")).await.expect(412), "to/w exists already");
    me.finish_on_files(copy("keep_both")).await;
    shell(&home, "echo newer >w/run; echo theirs >to/w/extra").await;
    me.finish_on_files(json!({"action": "move", "paths": ["w"], "to": "to", "if_taken": "replace"})).await;
    assert_eq!([text(home.join("to/w/run")), text(home.join("to/w/extra"))], ["newer\n", "theirs\n"]);
    assert_eq!(on_disk(home.join("to")), ["here", "w", "w (2)"]);
    assert!(!home.join("w").exists());

    shell(&home, "ln -s to/w/a inside").await;
    let refusals = [
        (json!({"action": "copy", "paths": ["to"], "to": "inside"}), 409, "inside itself"),
        (json!({"action": "move", "paths": ["to/w"], "to": "to", "if_taken": "replace"}), 409, "already"),
        (json!({"action": "delete", "paths": ["to/w", "absent"]}), 404, "absent"),
        (json!({"action": "delete", "paths": [""]}), 422, "Name a file"),
        (json!({"action": "chmod", "paths": ["to"], "mode": "rwx"}), 422, "not a mode"),
        (json!({"action": "pack", "paths": ["to"], "to": "to.rar"}), 422, ".zip"),
    ];
    for (work, status, why) in refusals {
        assert_contains(&me.start_on_files(work).await.expect(status), why);
    }
    me.post("/api/v1/files/rename", json!({"path": "to/w/run", "to": "to/w/extra"})).await.expect(409);

    me.finish_on_files(json!({"action": "chmod", "paths": ["to"], "mode": "g+rwX,o=", "recursive": true})).await;
    assert_eq!([mode(home.join("to/w/a")), mode(home.join("to/w/a/numbers"))], [0o770, 0o660]);
    me.finish_on_files(json!({"action": "delete", "paths": ["to"]})).await;
    assert!(!home.join("to").exists());
}

#[tokio::test]
async fn archives_agree_with_tar_and_zip_in_both_directions() {
    let (portal, home) = portal_and_home().await;
    let me = &portal.admin;
    shell(&home, TREE).await;
    let same =
        "diff -r --no-dereference w out/w; test -x out/w/run; test $(stat -c %Y out/w/run) = 1577934246; rm -r out";
    for (name, unpack) in [("a.zip", "unzip -qd out"), ("a.tar", "tar -C out -xf"), ("a.tar.gz", "tar -C out -xzf")] {
        me.finish_on_files(json!({"action": "pack", "paths": ["w"], "to": name})).await;
        shell(&home, &format!("mkdir out; {unpack} {name}; {same}")).await;
    }
    me.start_on_files(json!({"action": "pack", "paths": ["w"], "to": "a.zip"})).await.expect(409);
    shell(&home, "ln w/run w/hard").await;
    for (name, pack) in [("b.zip", "zip -qry"), ("b.tgz", "tar -czf"), ("b.tar.xz", "tar --posix -cJf")] {
        shell(&home, &format!("mkdir out; {pack} out/{name} w")).await;
        me.finish_on_files(json!({"action": "unpack", "paths": [format!("out/{name}")]})).await;
        shell(&home, same).await;
    }
    shell(&home, "mkdir out; tar -C w -cf out/loose.tar .; gzip <w/run >out/one.txt.gz; echo mine >out/one.txt").await;
    me.finish_on_files(json!({"action": "unpack", "paths": ["out/loose.tar", "out/one.txt.gz"]})).await;
    shell(&home, "diff -r w out/loose; cmp w/run 'out/one (2).txt'; grep -x mine out/one.txt").await;
}

#[tokio::test]
async fn a_damaged_or_escaping_archive_leaves_nothing_behind() {
    let (portal, home) = portal_and_home().await;
    shell(&home, "mkdir in outside a b b/link; seq 50000 >numbers; ln -s $PWD/outside a/link; echo x >b/link/planted
        tar -cf in/through.tar -C a link -C ../b link/planted
        (cd in; tar -Pcf up.tar ../numbers)
        tar -c numbers | head -c 9000 >in/short.tar; tar -cz numbers | head -c -4 >in/short.tgz
        zip -q - numbers | head -c 9000 >in/short.zip; zip -qP secret in/locked.zip numbers; echo '<html>' >in/page.zip").await;
    let before = on_disk(home.join("in"));
    let cases = [
        ("through.tar", "behind a link"),
        ("up.tar", "leads out"),
        ("short.tar", "ends in the middle"),
        ("short.tgz", "end of file"),
        ("short.zip", "archive"),
        ("locked.zip", "assword"),
        ("page.zip", "not a zip or tar"),
    ];
    for (name, why) in cases {
        let ended = portal.admin.work_on_files(json!({"action": "unpack", "paths": [format!("in/{name}")]})).await;
        assert_eq!(ended["state"], "failed", "{name}");
        assert_contains(ended["problems"][0].as_str().unwrap(), why);
        assert_eq!((on_disk(home.join("in")), on_disk(home.join("outside"))), (before.clone(), vec![]), "{name}");
    }
}

#[tokio::test]
async fn long_work_shows_progress_outlives_the_head_and_can_be_canceled() {
    let (mut portal, home) = portal_and_home().await;
    let me = portal.admin.clone();
    put(home.join("w/vast"), "");
    fs::File::create(home.join("w/vast")).unwrap().set_len(1 << 40).unwrap();
    let started = me.start_on_files(json!({"action": "pack", "paths": ["w/vast"], "to": "w/vast.tgz"})).await.ok();
    let operation = format!("/api/v1/files/operations/{}", started["id"].as_str().unwrap());
    portal.restart().await;
    let seen = me.wait_until(&operation, |it| it["bytes_done"].as_u64() > Some(0)).await;
    assert_eq!((&seen["state"], &seen["bytes_total"]), (&json!("running"), &json!(1u64 << 40)));
    me.delete(&operation).await.expect(409);
    me.post(&format!("{operation}/cancel"), json!({})).await.ok();
    me.wait_until(&operation, |it| it["state"] == "canceled").await;
    assert_eq!(on_disk(home.join("w")), ["vast"]);
    me.delete(&operation).await.expect(204);
    assert!(me.list("/api/v1/files/operations").await.is_empty());
}

#[tokio::test]
async fn the_oldest_tar_format_unpacks_and_a_cut_zip_is_called_damaged() {
    let (portal, home) = portal_and_home().await;
    shell(
        &home,
        "mkdir w; cd w; echo text >old; tar --format=v7 -czf v7.tar.gz old; rm old; printf 'PK\\3\\4' >cut.zip",
    )
    .await;
    portal.admin.finish_on_files(json!({"action": "unpack", "paths": ["w/v7.tar.gz"]})).await;
    assert_eq!(text(home.join("w/old")), "text\n");
    let ended = portal.admin.work_on_files(json!({"action": "unpack", "paths": ["w/cut.zip"]})).await;
    assert_contains(ended["problems"][0].as_str().unwrap(), "damaged or cut short");
}
