//! Real file systems that are full or hung.

use std::ffi::CString;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::*;

struct Mount(CString);

impl Mount {
    /// None, which is said aloud, in a container that may not mount.
    fn new(kind: &str, point: &Path, options: &str) -> Option<Self> {
        fs::create_dir_all(point).unwrap();
        let [kind, point, options] =
            [kind.as_bytes(), point.as_os_str().as_bytes(), options.as_bytes()].map(|it| CString::new(it).unwrap());
        // SAFETY: all four are C strings.
        match unsafe { libc::mount(kind.as_ptr(), point.as_ptr(), kind.as_ptr(), 0, options.as_ptr().cast()) } {
            0 => Some(Self(point)),
            _ => not_here(std::io::Error::last_os_error()),
        }
    }
}

fn not_here<T>(error: std::io::Error) -> Option<T> {
    use std::io::ErrorKind::{NotFound, PermissionDenied};
    assert!(matches!(error.kind(), NotFound | PermissionDenied), "{error}");
    // Not eprintln, which a passing test hides.
    _ = writeln!(
        std::io::stderr(),
        "NOT TESTED, since this machine allows no such mount: {:?}",
        std::thread::current().name()
    );
    None
}

impl Drop for Mount {
    fn drop(&mut self) {
        // SAFETY: it is a C string.
        unsafe { libc::umount2(self.0.as_ptr(), libc::MNT_DETACH) };
    }
}

#[tokio::test]
async fn a_full_home_says_so_loses_nothing_and_can_be_emptied() {
    let (portal, home) = portal_and_home().await;
    let Some(_mount) = Mount::new("tmpfs", &home, "size=1m") else { return };
    let (me, away) = (&portal.admin, portal.sandbox.shared_folder("away"));
    put(home.join("thesis"), "years of work");
    put(away.join("thesis"), vec![1; 2 << 20]);
    let upload = me.begin_upload("~", "thesis", 900_000, true).await.header("location").to_owned();
    fs::write(home.join("filler"), vec![1; 2 << 20]).unwrap_err();

    assert_contains(&Reply::to(me.appending(&upload, 0).body(vec![1; 900_000])).await.expect(507), "the disk is full");
    me.delete(&upload).await.ok();
    assert_contains(&me.write_file("thesis", "new").await.expect(507), "0 B free");
    let moved = me
        .work_on_files(json!({"action": "move", "paths": [away.join("thesis")], "to": "~", "if_taken": "replace"}))
        .await;
    assert_contains(moved["problems"][0].as_str().unwrap(), "the disk is full");
    assert_eq!((text(home.join("thesis")), on_disk(&away)), ("years of work".into(), vec!["thesis".into()]));
    assert_eq!(on_disk(&home), ["filler", "thesis"]);
    assert_contains(&me.get("/files/places").await.expect(200), ">Full<");
    me.finish_on_files(json!({"action": "delete", "paths": ["filler"]})).await;

    // A move to another file system keeps modes, groups, times and links.
    shell(&home, "mkdir -p w/a; mv thesis w/a; ln -s a w/link; chmod 604 w/a/thesis; chgrp 42 w/a; chmod 705 w/a; touch -d @1000 w/a/thesis w/a").await;
    me.finish_on_files(json!({"action": "move", "paths": ["w"], "to": away})).await;
    let facts =
        ["w/link", "w/link/thesis"].map(|name| (mode(away.join(name)), away.join(name).metadata().unwrap().mtime()));
    assert_eq!(away.join("w/a").metadata().unwrap().gid(), 42);
    assert_eq!((facts, on_disk(&home)), ([(0o705, 1000), (0o604, 1000)], vec![]));
}

#[tokio::test]
async fn a_hung_mount_gives_a_message_and_holds_up_nothing_else() {
    let (portal, home) = portal_and_home().await;
    // FUSE with nobody serving it hangs as NFS does when its server has gone.
    let Some(server) = fs::File::options().read(true).write(true).open("/dev/fuse").map_or_else(not_here, Some) else {
        return;
    };
    let options = format!("fd={},rootmode=40755,user_id=0,group_id=0,allow_other", server.as_raw_fd());
    let Some(_mount) = Mount::new("fuse", &home.join("w/nfs"), &options) else { return };
    let me = &portal.admin;
    std::os::unix::fs::symlink("nfs/scratch", home.join("w/scratch")).unwrap();
    me.change_site(json!({"file_places": ["~/w/scratch"]})).await;

    let (hung, places) = (at("", "w/nfs"), at("/places", ""));
    let stuck = async { tokio::join!(me.get(&hung), me.get(&places)) };
    let meanwhile = async {
        me.write_file("w/file", "fine").await.ok();
        assert_eq!(me.file_names("/api/v1/files?path=w&sort=size").await, ["nfs", "file", "scratch"]);
    };
    let ((listing, places), ()) = tokio::join!(stuck, meanwhile);
    assert_contains(&listing.expect(503), "w/nfs does not answer");
    let places = places.ok()["items"].clone();
    assert!(
        places[0]["bytes"].is_object() && places[1]["problem"].as_str().unwrap().contains("does not answer"),
        "{places}"
    );
    assert_contains(&me.get("/files?path=w/nfs").await.expect(200), "does not answer");

    drop(server);
    until("the mount answers again", async || me.get(&hung).await.text.contains("not connected")).await;
}
