//! Each type that is read from the link, a spool, a journal, the store or a settings file, as its source declares it.

use std::path::{Path, PathBuf};

fn sources(path: PathBuf) -> Vec<String> {
    match path.read_dir() {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()],
    }
}

/// One line each, without what no reader of the data could notice. rustfmt ends an item in the first column.
fn declarations(source: &str) -> Vec<String> {
    let begins = |line: &&str| line.starts_with("#[derive(") && line.contains("Deserialize") || *line == "words! {";
    let (mut lines, mut found) = (source.lines(), Vec::new());
    while lines.any(|line| begins(&line)) {
        let mut words = Vec::new();
        for line in lines.by_ref() {
            if !["//", "#[schema", "#[param", "#[arg", "#[into_params", "#[derive"]
                .iter()
                .any(|it| line.trim().starts_with(it))
            {
                words.extend(line.split_whitespace().filter(|word| *word != "pub" && !word.starts_with("pub(")));
            }
            if !line.starts_with([' ', '#', '/']) && line.ends_with(['}', ';']) {
                break;
            }
        }
        found.push(words.join(" ").replace(", }", " }"));
    }
    found
}

#[test]
fn what_is_sent_and_stored_has_the_shapes_that_it_had() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (name, folders) in [("link", "link agent"), ("model", "model store backend service"), ("settings", "config")] {
        let files = folders.split(' ').flat_map(|folder| sources(source.join(folder)));
        let mut lines = Vec::from_iter(files.flat_map(|file| declarations(&file)));
        lines.sort();
        insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!(name, lines.join("\n")) });
    }
}
