//! Reading the files that a command is given. `-` is standard input, and none is larger than the portal would take.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::model::os_text;
use crate::web::request::MAX_BODY_BYTES;

pub fn read_text(file: &Path) -> Result<String> {
    as_text(file, read_bytes(file)?)
}

pub fn read_bytes(file: &Path) -> Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), file.display());
    let read = match file.as_os_str() == "-" {
        true => std::io::stdin().take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut bytes),
        false => std::fs::File::open(file).and_then(|it| it.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() <= MAX_BODY_BYTES, "{shown} is larger than {} MiB", MAX_BODY_BYTES >> 20);
    ensure!(!bytes.is_empty(), "{shown} is empty");
    Ok(bytes)
}

pub fn as_text(file: &Path, bytes: Vec<u8>) -> Result<String> {
    if bytes.contains(&0) {
        bail!("{} is not plain text: it is a program, or was saved as UTF-16. Save it as UTF-8", file.display());
    }
    Ok(os_text::encode(OsString::from_vec(bytes)))
}
