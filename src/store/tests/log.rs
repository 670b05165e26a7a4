use anyhow::Result;

use super::{Changes, Lab, Paging, at, submitting, walk};
use crate::model::job::{JobEvent, JobEventKind};
use crate::model::log::{LogFilter, LogLine, LogSource, Severity};
use crate::model::person::{AuditRecord, Door};
use crate::store::log::LogBatch;

on_each_database! {
    a_search_finds_the_same_lines_near_and_far,
    records_are_gathered_once_and_the_audit_trail_outlasts_a_flood,
}

fn line(second: i64, message: &str) -> LogLine {
    LogLine { at: at(second), ..LogLine::now(LogSource::File, Severity::Info, message) }
}

async fn add(lab: &Lab, lines: Vec<LogLine>) -> Result<()> {
    lab.append_log(&mut LogBatch { lines, ..Default::default() }).await
}

async fn found(lab: &Lab, query: &str) -> Result<Vec<String>> {
    let filter: LogFilter = serde_urlencoded::from_str(query)?;
    let entries = walk(async |paging| lab.log(&filter, paging).await).await?;
    Ok(entries.into_iter().map(|entry| entry.line.message).collect())
}

async fn a_search_finds_the_same_lines_near_and_far(lab: Lab) -> Result<()> {
    let texts = ["Disk 100% FULL", "disk_a is slow", "Ошибка диска [sd*]", "디스크 오류", "a slow disk", "disk"];
    let mut lines: Vec<_> = texts.iter().zip(1..).map(|(text, second)| line(second, text)).collect();
    (lines[0].severity, lines[1].severity) = (Severity::Error, Severity::Warning);
    (lines[1].node, lines[1].job, lines[1].user) = (Some("CN1".into()), Some(7), Some("User1".into()));
    // They arrive out of order.
    add(&lab, lines.split_off(3)).await?;
    add(&lab, lines).await?;
    for is_buried in [false, true] {
        if is_buried {
            add(&lab, vec![line(100, "-"); 5100]).await?;
        }
        for (query, expected) in [
            ("q=DISK", &[5, 4, 1, 0][..]),
            ("q=slow+isk", &[4, 1]),
            ("q=%22slow+disk%22", &[4]),
            ("q=disk_", &[1]),
            ("q=0%25", &[0]),
            ("q=ошибка", &[2]),
            ("q=ош+[SD*]", &[2]),
            ("q=오류", &[3]),
            ("q=디스크", &[3]),
            ("q=disk+OR+NEAR(", &[]),
            ("q=disk&severity=warning", &[1, 0]),
            ("severity=error&source=file", &[0]),
            ("q=disk&source=head", &[]),
            ("node=cn1&user=USER1&job=7", &[1]),
            (&format!("q=disk&from={}&to={}", at(2), at(5)), &[4, 1]),
        ] {
            let expected: Vec<_> = expected.iter().map(|index| texts[*index]).collect();
            assert_eq!(found(&lab, query).await?, expected, "{query}, buried: {is_buried}");
        }
    }
    Ok(())
}

async fn records_are_gathered_once_and_the_audit_trail_outlasts_a_flood(lab: Lab) -> Result<()> {
    let job = lab.new_job(&lab.user("user1").await?, "first");
    let record = AuditRecord {
        at: at(1),
        actor: "admin".into(),
        door: Door::Api,
        origin: "127.0.0.1".into(),
        action: "node.offline".into(),
        message: "Node cn1 of main: taken offline".into(),
    };
    let event = JobEvent { at: at(2), kind: JobEventKind::NodeLost, message: "cn1 restarted.".into() };
    let events = vec![(job.key, event)];
    lab.apply(&Changes { audit: vec![record], events, ..submitting(std::slice::from_ref(&job)) }).await?;
    for _ in 0..2 {
        let mut batch = LogBatch::default();
        assert!(!lab.gather_records(&mut batch).await?);
        lab.append_log(&mut batch).await?;
    }
    let of_job = found(&lab, &format!("cluster=main&job={}&user=user1&severity=warning", job.id)).await?;
    assert_eq!(of_job, [format!("Job {}: cn1 restarted.", job.id)]);

    add(&lab, (0..1200).map(|number| line(10 + number, &format!("flood {number}"))).collect()).await?;
    lab.trim_log(2).await?;
    let audited = "Node cn1 of main: taken offline (node.offline by admin)";
    assert_eq!(found(&lab, "").await?, ["flood 1199", "flood 1198", audited]);
    assert_eq!(found(&lab, "cluster=main&node=cn1&user=admin").await?, [audited]);
    let stray = Paging { cursor: Some("x".into()), limit: None };
    assert!(lab.log(&LogFilter::default(), &stray).await.is_err());
    Ok(())
}
