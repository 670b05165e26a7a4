//! `hpcfile`.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use reqwest::Method;

use super::arguments::{Arguments, Verb};
use crate::cli::clients::Session;
use crate::cli::clients::hpcfile::{Remote, parent};
use crate::cli::clients::screen::{harmless, print, warn};
use crate::formats::hpc_pack::values;
use crate::model::files::{FileKind, join, name_of, shown};
use crate::model::os_text;
use crate::model::wildcard::is_like;

const PARTS: &str = "targetnode file destfile head tail lines encoding quiet";
const CHUNK_BYTES: u64 = 1 << 20;

pub const VERBS: &[Verb] = &[
    Verb { name: "put", operands: &[], options: &[PARTS, "nofoldercreation"] },
    Verb { name: "get", operands: &[], options: &[PARTS, "stdout"] },
    Verb { name: "del", operands: &[], options: &["targetnode file quiet"] },
    Verb { name: "dir", operands: &[], options: &["targetnode dir subdirectories s"] },
];

pub async fn run(session: &Session, verb: &str, given: &Arguments) -> Result<()> {
    let needed = |name| given.get(name).filter(|it| !it.is_empty()).with_context(|| format!("/{name} is missing"));
    let node = Remote { session, node: needed("targetnode")?, root: false, is_alone: true };
    if given.get("encoding").is_some() {
        warn("/encoding has no effect: bytes are copied as they are.");
    }
    let done = match verb {
        "dir" => return dir(&node, given).await,
        "put" => put(&node, needed("file")?, given).await?,
        "get" => get(&node, needed("file")?, given).await?,
        _ => node.del(needed("file")?, false).await?.into_iter().map(|it| it.path).collect(),
    };
    let deed = if verb == "del" { "Deleted" } else { "Copied" };
    let is_quiet = given.flag("quiet")? || given.flag("stdout")?;
    done.iter().filter(|_| !is_quiet).try_for_each(|path| print(format!("{deed} {}\n", shown(path))))
}

/// The start or the end of a file, in bytes or in lines.
#[derive(Clone, Copy)]
struct Excerpt {
    count: usize,
    is_head: bool,
    in_lines: bool,
}

impl Excerpt {
    fn of(given: &Arguments) -> Result<Option<Self>> {
        let (head, tail) = (given.parsed("head", values::count)?, given.parsed("tail", values::count)?);
        ensure!(head.is_none() || tail.is_none(), "give either /head or /tail");
        let in_lines = given.flag("lines")?;
        Ok(head.or(tail).map(|count| Self { count: count as usize, is_head: head.is_some(), in_lines }))
    }

    /// Adds more of the file to what is kept of it. Says whether the rest matters.
    fn take(self, kept: &mut Vec<u8>, more: &[u8]) -> bool {
        kept.extend(more);
        let lines = kept.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::len);
        let length = match (self.in_lines, self.is_head) {
            (false, _) => self.count.min(kept.len()),
            (true, true) => lines.take(self.count).sum(),
            (true, false) => lines.rev().take(self.count).sum(),
        };
        let spare = kept.len() - length;
        kept.drain(if self.is_head { length..kept.len() } else { 0..spare });
        !self.is_head || spare == 0
    }
}

async fn put(node: &Remote<'_>, pattern: &str, given: &Arguments) -> Result<Vec<String>> {
    let mut files = vec![pattern.to_owned()];
    if name_of(pattern).contains('*') {
        let (folder, pattern) = pattern.split_at(pattern.len() - name_of(pattern).len());
        let entries =
            fs::read_dir(os_text::decode(&format!("{folder}."))).with_context(|| format!("cannot read {folder}"))?;
        let names = entries.flatten().filter(|it| it.path().is_file()).map(|it| os_text::encode(it.file_name()));
        let is_meant = |name: &String| is_like(pattern, name) && name.starts_with('.') == pattern.starts_with('.');
        files = names.filter(is_meant).map(|name| format!("{folder}{name}")).collect();
        files.sort();
        ensure!(!files.is_empty(), "no file matches {folder}{pattern}");
    }
    let to = given.get("destfile").unwrap_or("~/");
    let is_folder = to.ends_with('/') || pattern.contains('*') || node.has_folder(to).await;
    if given.flag("nofoldercreation")? && !node.has_folder(if is_folder { to } else { parent(to) }).await {
        bail!("{} has no folder for {to}", node.node);
    }
    for name in &files {
        let (file, to) = (os_text::decode(name), if is_folder { join(to, name_of(name)) } else { to.into() });
        let unreadable = || format!("cannot read {name}");
        let facts = fs::metadata(&file).with_context(unreadable)?;
        ensure!(facts.is_file(), "{name} is not a file");
        let Some(excerpt) = Excerpt::of(given)? else {
            node.put(Path::new(&file), &facts, &to).await?;
            continue;
        };
        let (source, mut kept) = (fs::File::open(&file).with_context(unreadable)?, Vec::new());
        loop {
            let mut chunk = Vec::new();
            (&source).take(CHUNK_BYTES).read_to_end(&mut chunk).with_context(unreadable)?;
            if chunk.is_empty() || !excerpt.take(&mut kept, &chunk) {
                break;
            }
        }
        let request = node.request(Method::PUT, &["files", "content"], &to).header("content-length", kept.len());
        node.session.api.send(request.body(kept)).await?;
    }
    Ok(files)
}

async fn get(node: &Remote<'_>, pattern: &str, given: &Arguments) -> Result<Vec<String>> {
    let to = os_text::decode(given.get("destfile").unwrap_or("."));
    let to = (!given.flag("stdout")?).then_some(Path::new(&to));
    let Some(excerpt) = Excerpt::of(given)? else {
        return Ok(node.get(pattern, to).await?.into_iter().map(|it| it.path).collect());
    };
    let (api, paths) = (&node.session.api, node.matches(pattern, |entry| entry.kind != FileKind::Folder).await?);
    for path in &paths {
        let (mut response, mut kept) =
            (api.send(node.request(Method::GET, &["files", "content"], path)).await?, Vec::new());
        while response.chunk().await.map_err(|error| api.explain(error))?.is_some_and(|it| excerpt.take(&mut kept, &it))
        {
        }
        match to.map(|to| node.target(pattern, path, to)).transpose()? {
            Some(target) => fs::write(&target, kept).with_context(|| format!("cannot write {}", target.display()))?,
            None => print(kept)?,
        }
    }
    Ok(paths)
}

async fn dir(node: &Remote<'_>, given: &Arguments) -> Result<()> {
    let (mut open, descends) =
        (vec![given.get("dir").unwrap_or("~").to_owned()], given.flag("subdirectories")? || given.flag("s")?);
    while let Some(path) = open.pop() {
        let (entries, folder) =
            (node.entries(&path).await?, if name_of(&path).contains('*') { parent(&path) } else { &path });
        let mut text = format!("Directory of {}\n\n", shown(folder));
        for entry in &entries {
            let (facts, is_folder) = (entry.facts.as_ref(), entry.kind == FileKind::Folder);
            let size = if is_folder { "<DIR>".into() } else { facts.map_or(String::new(), |it| it.size.to_string()) };
            let time = values::write_date(facts.map(|it| it.modified_at), TimeZone::system());
            text += &format!("{time:22} {size:>14} {}\n", shown(&entry.name));
        }
        print(harmless(&text) + "\n")?;
        let folders = entries.iter().rev().filter(|it| descends && it.kind == FileKind::Folder && it.target.is_none());
        open.extend(
            folders.map(|it| format!("{}/", if folder.is_empty() { it.name.clone() } else { join(folder, &it.name) })),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_the_same_however_the_file_arrives() {
        let cases = [(true, false, "a\n"), (false, false, "\nd"), (true, true, "a\nbb\n"), (false, true, "c\nd")];
        for ((is_head, in_lines, wanted), size) in
            cases.into_iter().flat_map(|case| (1..9).map(move |size| (case, size)))
        {
            let (excerpt, mut kept) = (Excerpt { count: 2, is_head, in_lines }, Vec::new());
            _ = b"a\nbb\nc\nd".chunks(size).all(|chunk| excerpt.take(&mut kept, chunk));
            assert_eq!(kept, wanted.as_bytes());
        }
    }
}
