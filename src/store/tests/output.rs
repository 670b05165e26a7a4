use super::*;
use crate::model::GrantKey;
use crate::store::output::{Chunk, Kept};

on_each_database! {
    output_that_is_repeated_or_overlaps_reads_as_written,
    a_long_run_keeps_its_end,
    the_oldest_output_makes_room,
}

async fn append(lab: &Lab, grant: i64, start: u64, bytes: &[u8]) -> Result<()> {
    let chunk = Chunk { grant: GrantKey(grant), subtask: 1, start, bytes: bytes.into(), keep: 1000 };
    lab.apply(&Changes { output: vec![chunk], ..Default::default() }).await
}

fn kept(size: u64, offset: u64, bytes: &[u8]) -> Kept {
    Kept { size, offset, bytes: bytes.into() }
}

async fn output_that_is_repeated_or_overlaps_reads_as_written(lab: Lab) -> Result<()> {
    let whole = b"ab\0\xff456789";
    for span in [0..4, 0..4, 4..6, 2..8, 8..8, 8..10] {
        append(&lab, 1, span.start as u64, &whole[span]).await?;
    }
    let read = async |offset, length| lab.kept_output(GrantKey(1), 1, offset, length).await;
    assert_eq!(read(Some(0), u64::MAX).await?, kept(10, 0, whole));
    assert_eq!(read(Some(3), 4).await?, kept(10, 3, &whole[3..7]));
    assert_eq!(read(None, 3).await?, kept(10, 7, b"789"));
    assert_eq!(read(Some(u64::MAX), 3).await?, kept(10, 10, b""));
    assert_eq!(lab.kept_output(GrantKey(1), 2, None, 3).await?, Kept::default());
    Ok(())
}

async fn a_long_run_keeps_its_end(lab: Lab) -> Result<()> {
    for piece in 0..10 {
        append(&lab, 1, piece * 500, &[piece as u8; 500]).await?;
    }
    let read = async || lab.kept_output(GrantKey(1), 1, Some(0), u64::MAX).await;
    assert_eq!(read().await?, kept(5000, 4000, &[[8; 500], [9; 500]].concat()));
    // What the node had to drop leaves a gap, which must not be joined over.
    append(&lab, 1, 5100, b"end").await?;
    assert_eq!(read().await?, kept(5103, 5100, b"end"));
    Ok(())
}

async fn the_oldest_output_makes_room(lab: Lab) -> Result<()> {
    for grant in 1..=40 {
        append(&lab, grant, 0, &[0; 920]).await?;
    }
    for (room, oldest_kept) in [(40_000, 1), (39_999, 2), (3500, 38), (0, 41)] {
        lab.trim_output(room).await?;
        for grant in 1..=40 {
            let is_kept = lab.kept_output(GrantKey(grant), 1, None, 1).await?.size > 0;
            assert_eq!(is_kept, grant >= oldest_kept, "grant {grant} in {room} bytes");
        }
    }
    Ok(())
}
