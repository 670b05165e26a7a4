//! Messages on a byte stream: four bytes of length, big-endian, then that much JSON.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest frame on the control stream.
pub const MAX_BYTES: usize = 8 << 20;
/// The largest frame from a peer that is not known yet, or that has only small things to say.
pub const SMALL_BYTES: usize = 64 << 10;
/// Of frames that are written together.
const BATCH_BYTES: usize = 256 << 10;

/// Appends one frame to `buffer`.
pub fn encode(buffer: &mut Vec<u8>, message: &impl Serialize) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    serde_json::to_writer(&mut *buffer, message).expect("messages are plain data");
    let length = u32::try_from(buffer.len() - start - 4).expect("messages are bounded");
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn encoded(message: &impl Serialize) -> Vec<u8> {
    let mut buffer = Vec::new();
    encode(&mut buffer, message);
    buffer
}

/// `first` and those that wait behind it, for one write.
pub fn batch<T: Serialize>(first: T, mut waiting: impl FnMut() -> Option<T>) -> Vec<u8> {
    let mut batch = encoded(&first);
    while batch.len() < BATCH_BYTES
        && let Some(message) = waiting()
    {
        encode(&mut batch, &message);
    }
    batch
}

pub async fn write(output: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let frame = encoded(message);
    output.write_all(&frame).await?;
    output.flush().await
}

/// Also ends the writing half.
pub async fn write_last(output: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    write(output, message).await?;
    output.shutdown().await
}

/// Reads one frame and nothing beyond it, so raw bytes may follow. Not safe to cancel.
/// The end of the stream is `UnexpectedEof`.
pub async fn read<T: DeserializeOwned>(input: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    let mut body = vec![0; checked_length(input.read_u32().await?, limit)?];
    input.read_exact(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}

pub fn read_blocking<T: DeserializeOwned>(input: &mut impl io::Read, limit: usize) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut body = vec![0; checked_length(u32::from_be_bytes(length), limit)?];
    input.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

/// Takes one frame off the front of `bytes`, if it is there whole.
pub fn decode<T: DeserializeOwned>(bytes: &mut &[u8], limit: usize) -> io::Result<Option<T>> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let length = checked_length(u32::from_be_bytes(*length), limit)?;
    let Some((body, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *bytes = rest;
    Ok(Some(serde_json::from_slice(body)?))
}

fn checked_length(length: u32, limit: usize) -> io::Result<usize> {
    Some(length as usize).filter(|length| *length <= limit).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, format!("a message of {length} bytes is over the limit of {limit}"))
    })
}
