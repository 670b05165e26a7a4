//! Writing text into bash scripts.

use std::fmt::Write;

/// One word that stands for exactly this text. It stays on one line, so that it cannot end a comment.
pub fn word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_:./+@%".contains(c)) {
        return text.into();
    }
    if !text.contains(|c: char| c.is_ascii_control()) {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    let escaped = text.chars().fold(String::new(), |mut all, c| {
        match c {
            '\n' => all.push_str(r"\n"),
            '\'' | '\\' => all.extend(['\\', c]),
            _ if c.is_ascii_control() => _ = write!(all, r"\x{:02x}", u32::from(c)),
            _ => all.push(c),
        }
        all
    });
    format!("$'{escaped}'")
}

/// Like [`word`], but a leading `~` is the home.
pub fn path(text: &str) -> String {
    match text.strip_prefix('~') {
        Some("") => "\"$HOME\"".into(),
        Some(rest) if rest.starts_with('/') => format!("\"$HOME\"{}", word(rest)),
        _ => word(text),
    }
}

/// The comments before the first command, where `#!` and `#SBATCH` count, and the rest.
pub fn split_header(script: &str) -> (&str, &str) {
    let is_comment =
        |line: &&str| line.ends_with('\n') && (line.trim().is_empty() || line.trim_start().starts_with('#'));
    script.split_at(script.split_inclusive('\n').take_while(is_comment).map(str::len).sum())
}

/// Whether bash is what runs it.
pub fn is_bash(script: &str) -> bool {
    let first = script.lines().next().unwrap_or_default();
    first.strip_prefix("#!").is_none_or(|line| line.split([' ', '\t', '/']).any(|word| word == "bash"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 8, ..crate::seeded() })]
        #[test]
        fn bash_reads_each_word_back(texts in prop::collection::vec("[a~=,{}*?$`!#;&|<>() '\"\\\\\n\t\r\x01한-]{0,8}", 100)) {
            let words = Vec::from_iter(texts.iter().map(|text| word(text))).join(" ");
            let script = format!("# {words}\nprintf '%s\\0' {words}");
            let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(printed).unwrap(), texts.join("\0") + "\0");
        }
    }
}
