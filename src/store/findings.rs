//! The latest result of each check in each place.

use std::collections::HashMap;

use anyhow::Result;

use super::paging::{By, Order};
use super::sql::{self, Row, Sql, overwriting, sql, values};
use super::{Store, Topic};
use crate::model::check::{Check, Finding, FindingFilter, Verdict};
use crate::model::{Page, Paging};

impl Store {
    /// Replaces what one check has found in one cluster, but for the nodes that `keeps` names.
    pub async fn replace_findings(
        &self,
        check: &str,
        cluster: &str,
        findings: &[Finding],
        keeps: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut tx = self.bulk.begin().await?;
        let known = sql!("SELECT node FROM findings WHERE name = ? AND cluster = ?", check, cluster);
        let fresh: std::collections::HashSet<_> = findings.iter().map(|it| &it.node).collect();
        for node in known.all(&mut *tx, |row| row.get::<String>("node")).await? {
            if !fresh.contains(&node) && !keeps(&node) {
                let statement = "DELETE FROM findings WHERE name = ? AND cluster = ? AND node = ?";
                sql!(statement, check, cluster, node).run(&mut tx).await?;
            }
        }
        let rows =
            findings.iter().map(|it| values![check, cluster, it.node, it.verdict as u32, it.detail, it.drained, it.at]);
        let overwrite = overwriting("name, cluster, node", "verdict, detail, drained, at");
        sql::insert(&mut tx, "findings", rows.collect(), &overwrite).await?;
        tx.commit().await?;
        self.announce(Topic::Alerts);
        Ok(())
    }

    pub async fn remove_findings(&self, filter: &FindingFilter) -> Result<()> {
        let mut tx = self.bulk.begin().await?;
        matching("DELETE", filter).run(&mut tx).await?;
        tx.commit().await?;
        self.announce(Topic::Alerts);
        Ok(())
    }

    /// The worst first, and without their remedies.
    pub async fn findings(&self, filter: &FindingFilter, paging: &Paging) -> Result<Page<Finding>> {
        let by = &[By::Number("verdict"), By::Text("name"), By::Text("cluster"), By::Text("node")];
        matching("SELECT *", filter).page(&self.bulk.readers, Order { by, descending: false }, paging, finding).await
    }

    pub async fn failed_findings(&self) -> Result<Vec<Finding>> {
        sql!("SELECT * FROM findings WHERE verdict = 0").all(&self.bulk.readers, finding).await
    }

    /// Only the counts and the time of each check that has run.
    pub async fn finding_tallies(&self, filter: &FindingFilter) -> Result<HashMap<String, Check>> {
        let counts = "SELECT name, MAX(at) AS at, COUNT(CASE WHEN verdict = 0 THEN 1 END) AS failed,
            COUNT(CASE WHEN verdict = 1 THEN 1 END) AS warnings, COUNT(CASE WHEN verdict = 2 THEN 1 END) AS passed";
        let tally = |row: &Row| {
            let (failed, warnings, passed) = (row.get("failed")?, row.get("warnings")?, row.get("passed")?);
            Ok((row.get("name")?, Check { failed, warnings, passed, at: row.get("at")?, ..Default::default() }))
        };
        let tallies = matching(counts, filter).then(sql!("GROUP BY name")).all(&self.bulk.readers, tally).await?;
        Ok(tallies.into_iter().collect())
    }
}

fn matching(verb: &str, filter: &FindingFilter) -> Sql {
    sql!(format!("{verb} FROM findings WHERE 1 = 1"))
        .and("name = ?", filter.check.as_ref())
        .and("cluster = ?", filter.cluster.as_ref())
        .and("LOWER(node) = ?", filter.node.as_deref().map(|node| node.trim().to_ascii_lowercase()))
        .and("verdict <= ?", filter.verdict.map(|verdict| verdict as u32))
}

fn finding(row: &Row) -> Result<Finding> {
    Ok(Finding {
        check: row.get("name")?,
        cluster: row.get("cluster")?,
        node: row.get("node")?,
        verdict: Verdict::ALL[row.get::<u32>("verdict")? as usize],
        detail: row.get("detail")?,
        drained: row.get("drained")?,
        remedy: String::new(),
        at: row.get("at")?,
    })
}
