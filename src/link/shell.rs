//! Shells. Each request has a stream of its own, and one `Result<_, Fault>` frame in answer.
//! After an `Attach`, the stream carries [`Packet`]s both ways.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::model::AllocationKey;
use crate::model::shell::Size;

/// Output that may be on its way to a viewer. It is what Ctrl-C has to wait for.
pub const WINDOW_BYTES: u64 = 128 << 10;
/// Of one packet's body.
pub const PACKET_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShellRequest {
    Open(Opening),
    /// Takes the shell from any other viewer. Output begins with the scrollback and the screen.
    Attach {
        id: String,
        size: Option<Size>,
    },
    /// Hangs the terminal up. Safe to repeat.
    Close {
        id: String,
    },
    /// Answered by the ids of the shells that are there.
    List,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    /// Letters and digits.
    pub id: String,
    pub account: String,
    /// From the account's home; see [`crate::model::os_text`].
    pub folder: String,
    pub size: Size,
    /// The shell runs within its limits, and ends with it.
    pub allocation: Option<AllocationKey>,
    /// A program and its arguments, which run the login shell somewhere else.
    pub through: Vec<String>,
    /// Where the person is, for PAM.
    pub remote_host: String,
    /// The shell ends after this long with no viewer and no output.
    pub unattended_seconds: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToTerminal {
    Resize(Size),
    /// This many more bytes of output were shown, which makes room in the window.
    Shown(u64),
}

/// The last packet of a stream.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromTerminal {
    /// A signal counts as 128 plus its number.
    Exited(i32),
    /// Another viewer has attached.
    Displaced,
}

/// One byte of kind, two of length, big-endian, then the terminal's bytes (kind 0) or JSON (kind 1).
#[derive(Debug, PartialEq)]
pub enum Packet<C> {
    Bytes(Bytes),
    Control(C),
}

pub fn put_bytes(buffer: &mut BytesMut, bytes: &[u8]) {
    bytes.chunks(PACKET_BYTES).for_each(|body| put(buffer, 0, body));
}

pub fn put_control(buffer: &mut BytesMut, control: &impl Serialize) {
    put(buffer, 1, &serde_json::to_vec(control).expect("messages are plain data"));
}

fn put(buffer: &mut BytesMut, kind: u8, body: &[u8]) {
    buffer.put_u8(kind);
    buffer.put_u16(body.len() as u16);
    buffer.put_slice(body);
}

/// Takes one packet off the front of `buffer`, if it is there whole.
pub fn take<C: DeserializeOwned>(buffer: &mut BytesMut) -> io::Result<Option<Packet<C>>> {
    let Some(&[kind, high, low]) = buffer.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let length = usize::from(u16::from_be_bytes([high, low]));
    if buffer.len() < HEADER_BYTES + length {
        return Ok(None);
    }
    buffer.advance(HEADER_BYTES);
    let body = buffer.split_to(length).freeze();
    Ok(Some(if kind == 0 { Packet::Bytes(body) } else { Packet::Control(serde_json::from_slice(&body)?) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn packets_arrive_whole_however_the_stream_is_cut(length in 0..3 * PACKET_BYTES, cut in 1..70_000usize) {
            let bytes: Vec<u8> = (0..length).map(|it| it as u8).collect();
            let (mut sent, mut buffer, mut arrived, mut controls) = (BytesMut::new(), BytesMut::new(), vec![], vec![]);
            put_bytes(&mut sent, &bytes);
            put_control(&mut sent, &ToTerminal::Shown(7));
            for part in sent.chunks(cut) {
                buffer.extend_from_slice(part);
                while let Some(packet) = take::<ToTerminal>(&mut buffer).unwrap() {
                    match packet {
                        Packet::Bytes(body) => arrived.extend_from_slice(&body),
                        Packet::Control(control) => controls.push(control),
                    }
                }
            }
            prop_assert_eq!((arrived, controls), (bytes, vec![ToTerminal::Shown(7)]));
        }
    }
}
