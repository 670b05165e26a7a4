use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::model::person::{AuditRecord, Door};
use crate::store::sql::sql;
use crate::store::{Superseded, Topic};

on_each_database! {
    a_head_that_was_taken_over_can_write_no_more,
    epochs_rise_also_when_the_clock_is_behind,
    a_store_of_a_newer_version_is_refused_untouched,
    a_group_of_changes_is_stored_whole_or_not_at_all,
    a_write_that_is_given_up_changes_nothing_and_blocks_nobody,
    the_audit_trail_takes_any_text_and_comes_newest_first,
}

async fn a_head_that_was_taken_over_can_write_no_more(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?;
    let job = lab.new_job(&user1, "first");
    lab.apply(&submitting(std::slice::from_ref(&job))).await?;
    let command = lab.open_again().await?;
    lab.write().await?.commit().await?;

    let second = lab.open_again().await?.take_epoch().await?;
    assert!(second.epoch() > lab.epoch());
    assert!(second.next_key() > job.key.0);
    assert!(lab.apply(&submitting(&[lab.new_job(&user1, "late")])).await.unwrap_err().is::<Superseded>());
    lab.superseded().await;
    assert_eq!(second.count_jobs(None, None, JobState::Queued).await?, 1);
    command.write().await?.commit().await?;
    second.check().await
}

async fn epochs_rise_also_when_the_clock_is_behind(lab: Lab) -> Result<()> {
    let ahead = lab.epoch() * 2;
    let mut write = lab.write().await?;
    sql!("UPDATE head SET epoch = ?", ahead).run(&mut write.tx).await?;
    write.commit().await?;
    assert_eq!(lab.open_again().await?.take_epoch().await?.epoch(), ahead + 1);
    Ok(())
}

async fn a_store_of_a_newer_version_is_refused_untouched(lab: Lab) -> Result<()> {
    let mut write = lab.write().await?;
    sql!("INSERT INTO migrations VALUES ('state', 1000)").run(&mut write.tx).await?;
    write.commit().await?;
    let contents = async || {
        let migrations: u64 = sql!("SELECT COUNT(*) AS it FROM migrations").single(lab.readers()).await?;
        let epoch: i64 = sql!("SELECT epoch AS it FROM head").single(lab.readers()).await?;
        let log_size = lab.folder.path().join("state.sqlite-wal").metadata().map(|it| it.len()).ok();
        anyhow::Ok((migrations, epoch, log_size))
    };
    let before = contents().await?;
    let refusal = format!("{:#}", lab.open_again().await.err().unwrap());
    assert!(refusal.contains("written by a newer Nodehouse"), "{refusal}");
    assert_eq!(contents().await?, before);
    Ok(())
}

async fn a_group_of_changes_is_stored_whole_or_not_at_all(lab: Lab) -> Result<()> {
    let (job, mut topics) = (lab.new_job(&lab.user("user1").await?, "job"), lab.subscribe());
    let mut changes = submitting(std::slice::from_ref(&job));
    changes.events.push((JobKey(999), super::jobs::event("of a job that does not exist")));
    assert!(lab.apply(&changes).await.is_err());
    assert!(lab.job("main", job.id).await?.is_none() && topics.is_empty());

    changes.events.clear();
    lab.apply(&changes).await?;
    assert_eq!(topics.try_recv()?, Topic::Job(job.key));
    Ok(())
}

async fn a_write_that_is_given_up_changes_nothing_and_blocks_nobody(lab: Lab) -> Result<()> {
    let set = async |value: usize| {
        let mut write = lab.write().await?;
        write.set_site_value("number", &value).await?;
        anyhow::Ok(write)
    };
    set(1).await?.commit().await?;
    // A request can end at any await, as when its browser goes away.
    for polls in 0..20 {
        let mut writing = Box::pin(set(2));
        for _ in 0..polls {
            if futures_util::FutureExt::now_or_never(&mut writing).is_some() {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        drop(writing);
        lab.write().await?.commit().await?;
        assert_eq!(lab.site_value("number").await?, Some(1));
    }
    set(3).await?.commit().await?;
    assert_eq!((lab.site_value("number").await?, lab.site_value::<u8>("other").await?), (Some(3), None));
    Ok(())
}

async fn the_audit_trail_takes_any_text_and_comes_newest_first(lab: Lab) -> Result<()> {
    let record = |message: &str| AuditRecord {
        at: at(1),
        actor: "user1".into(),
        door: Door::Api,
        origin: "::1".into(),
        action: "job.cancel".into(),
        message: message.into(),
    };
    let mut audit: Vec<_> = (0..150).map(|number| record(&format!("'; -- ? $1 \\ 한글 {number}"))).collect();
    lab.apply(&Changes { audit: audit.clone(), ..Default::default() }).await?;
    lab.write().await?.commit_with(record("a\0b")).await?;
    audit.push(record("a\u{fffd}b"));
    audit.reverse();
    assert_same(walk(async |page| lab.audit_trail(page).await).await?, audit);
    Ok(())
}

#[tokio::test]
async fn sqlite_is_private_and_durable_in_a_folder_of_any_name() -> Result<()> {
    let parent = tempfile::tempdir()?;
    for name in [&b"a b?mode=ro#%41"[..], "자료".as_bytes(), b"caf\xe9"] {
        let folder = parent.path().join(std::ffi::OsStr::from_bytes(name));
        std::fs::create_dir(&folder)?;
        let store = match Store::open(None, &folder).await {
            Err(refusal) if str::from_utf8(name).is_err() => {
                assert!(format!("{refusal:#}").contains("not valid UTF-8"), "{refusal:#}");
                continue;
            }
            opened => opened?,
        };
        let mut write = store.write().await?;
        assert_eq!(sql!("SELECT synchronous AS it FROM pragma_synchronous").single::<i64>(&mut *write.tx).await?, 2);
        for file in ["state.sqlite", "state.sqlite-wal", "bulk.sqlite"] {
            assert_eq!(folder.join(file).metadata()?.permissions().mode() & 0o777, 0o600);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_database_that_cannot_be_opened_is_named_without_its_password() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("state.sqlite"), "This is some other file. ".repeat(100))?;
    let refusal = format!("{:#}", Store::open(None, folder.path()).await.err().unwrap());
    assert!(refusal.contains("state.sqlite") && refusal.contains("not a database"), "{refusal}");

    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("postgres://portal:hush@{}/portal", closed.local_addr()?);
    let refusal = format!("{:#}", Store::open(Some(&url), folder.path()).await.err().unwrap());
    assert!(refusal.contains("database.url") && refusal.contains("refused") && !refusal.contains("hush"), "{refusal}");
    Ok(())
}
