//! Output that jobs write to no file. Each run keeps its end, and the oldest runs make room for new ones.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Store;
use super::sql::{self, Row, sql, values};
use crate::model::GrantKey;

/// What a row costs beside its bytes, roughly.
const ROW_BYTES: u64 = 80;

pub struct Chunk {
    pub grant: GrantKey,
    pub subtask: u32,
    pub start: u64,
    pub bytes: Vec<u8>,
    /// How much of the run's end is kept.
    pub keep: u64,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

/// An unbroken part of a run's output.
#[derive(Debug, Default, PartialEq)]
pub struct Kept {
    /// How much the run has written in all, or 0 if none of it is kept.
    pub size: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Store {
    /// Safe to repeat.
    pub(super) async fn append_output(&self, chunks: &[Chunk]) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let mut tx = self.bulk.begin().await?;
        let rows = chunks.iter().map(|it| values![it.grant, it.subtask, it.start, it.end(), it.bytes[..]]).collect();
        sql::insert(&mut tx, "output", rows, "ON CONFLICT DO NOTHING").await?;
        let overlong =
            chunks.iter().filter(|it| it.end() > it.keep).map(|it| ((it.grant, it.subtask), it.end() - it.keep));
        for ((grant, subtask), before) in overlong.collect::<BTreeMap<_, _>>() {
            sql!("DELETE FROM output WHERE grant_key = ? AND subtask = ? AND end_byte <= ?", grant, subtask, before)
                .run(&mut tx)
                .await?;
        }
        Ok(tx.commit().await?)
    }

    /// Up to `length` bytes from `offset`, or from the first kept byte after it. With no offset, the last ones.
    pub async fn kept_output(&self, grant: GrantKey, subtask: u32, offset: Option<u64>, length: u64) -> Result<Kept> {
        let end = sql!(
            "SELECT COALESCE(MAX(end_byte), 0) AS it FROM output WHERE grant_key = ? AND subtask = ?",
            grant,
            subtask
        );
        let size: u64 = end.single(&self.bulk.readers).await?;
        let from = offset.unwrap_or(size.saturating_sub(length)).min(size);
        let statement = "SELECT start_byte, bytes FROM output
            WHERE grant_key = ? AND subtask = ? AND end_byte > ? AND end_byte <= ? ORDER BY end_byte";
        let piece = |row: &Row| Ok((row.get::<u64>("start_byte")?, row.get::<Vec<u8>>("bytes")?));
        let mut kept = Kept { size, offset: from, bytes: Vec::new() };
        for (start, bytes) in sql!(statement, grant, subtask, from, size).all(&self.bulk.readers, piece).await? {
            let reached = kept.offset + kept.bytes.len() as u64;
            if start > reached {
                (kept.offset, kept.bytes) = (start, bytes);
            } else {
                kept.bytes.extend(bytes.get((reached - start) as usize..).unwrap_or_default());
            }
        }
        kept.bytes.truncate(usize::try_from(length).unwrap_or(usize::MAX));
        Ok(kept)
    }

    /// Drops the oldest output until the rest takes at most `room` bytes.
    pub async fn trim_output(&self, room: u64) -> Result<()> {
        let weight = format!("CAST(COALESCE(SUM(end_byte - start_byte + {ROW_BYTES}), 0) AS BIGINT)");
        let total: u64 = sql!(format!("SELECT {weight} AS it FROM output")).single(&self.bulk.readers).await?;
        let mut excess = total.saturating_sub(room);
        while excess > 0 {
            // In small steps, so that running jobs' output is not held up.
            let oldest = sql!(format!(
                "SELECT grant_key, {weight} AS it FROM output GROUP BY grant_key ORDER BY grant_key LIMIT 32"
            ));
            let oldest = oldest
                .all(&self.bulk.readers, |row| Ok((row.get::<GrantKey>("grant_key")?, row.get::<u64>("it")?)))
                .await?;
            let mut through = None;
            for (grant, bytes) in oldest {
                if excess > 0 {
                    (through, excess) = (Some(grant), excess.saturating_sub(bytes));
                }
            }
            let Some(through) = through else { break };
            let mut tx = self.bulk.begin().await?;
            sql!("DELETE FROM output WHERE grant_key <= ?", through).run(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
