//! Finding a script's `#SBATCH` lines, and cutting them into words.

use crate::model::shorten;

/// sbatch still takes the second, older spelling.
const MARKS: [&str; 2] = ["#SBATCH", "#SLURM"];

/// In place of the number of a line.
pub const COMMAND_LINE: u32 = 0;

pub fn place(line: u32) -> String {
    if line == COMMAND_LINE { "Command line".into() } else { format!("Line {line}") }
}

pub struct Word {
    pub line: u32,
    pub text: String,
}

/// The comments before a script's first command.
#[derive(Default)]
pub struct Header {
    /// Of all its directives together, as if they stood on one command line.
    pub words: Vec<Word>,
    /// The line on which a heterogeneous job's second part begins. The words end there.
    pub second_part: Option<u32>,
    pub warnings: Vec<String>,
    pub fault: Option<String>,
}

impl Header {
    pub fn of(script: &str) -> Self {
        let mut header = Self::default();
        let (mut first_command, mut late, mut disguised, mut foreign) = (None, Vec::new(), Vec::new(), Vec::new());
        for (line, text) in (1..).zip(script.lines()) {
            let directive = MARKS.iter().find_map(|mark| text.strip_prefix(mark));
            let trimmed = text.trim_start_matches(is_space);
            let is_like_one = trimmed.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("#SBATCH"));
            match (first_command, directive) {
                (None, Some(rest)) => header.add(line, rest),
                (None, None) if is_like_one => disguised.push(line),
                (None, None) if ["#PBS ", "#BSUB "].iter().any(|mark| text.starts_with(mark)) => foreign.push(line),
                (None, None) if !trimmed.is_empty() && !trimmed.starts_with('#') => first_command = Some(line),
                (Some(_), _) if is_like_one => late.push(line),
                _ => {}
            }
        }
        let command = first_command.unwrap_or_default();
        let remarks = [
            (late, format!("#SBATCH is ignored after the first command, which is on line {command}. Move it up.")),
            (disguised, "#SBATCH is ignored unless it is in capitals and at the very start of its line.".into()),
            (foreign, "#PBS and #BSUB are not read here; only Slurm itself translates them. Use #SBATCH.".into()),
        ];
        let remarks = remarks.into_iter().filter(|(lines, _)| !lines.is_empty());
        header.warnings.extend(remarks.map(|(lines, remark)| format!("{}: {remark}", listed(&lines))));
        if !header.words.is_empty() && !script.trim_start().starts_with("#!") {
            header
                .warnings
                .push("Line 1: Slurm refuses a script that does not begin with #!, as in #!/bin/bash.".into());
        }
        header
    }

    fn add(&mut self, line: u32, text: &str) {
        let mut words = Vec::new();
        if let Err(quote) = split(text, &mut words) {
            let text = shorten(text.trim(), 70);
            self.fault.get_or_insert(format!("Line {line}: the {quote} in {text} is never closed."));
        }
        for text in words {
            if ["hetjob", "packjob"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
                self.second_part.get_or_insert(line);
            }
            if self.second_part.is_none() {
                self.words.push(Word { line, text });
            }
        }
    }
}

/// As C has it. A no-break space, as web pages have them, is none.
fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// Unlike in a shell, `#` begins a comment even within a word, a backslash works within single quotes
/// but protects no space, and an empty word ends the line. An error is the quote that stays open.
fn split(text: &str, words: &mut Vec<String>) -> Result<(), char> {
    let mut chars = text.chars().peekable();
    loop {
        while chars.next_if(|c| is_space(*c)).is_some() {}
        let (mut word, mut quote, mut is_escaped) = (String::new(), None, false);
        while let Some(c) = chars.next_if(|c| quote.is_some() || !(is_space(*c) || (*c == '#' && !is_escaped))) {
            match c {
                _ if std::mem::take(&mut is_escaped) => word.push(c),
                '\\' => is_escaped = true,
                _ if quote == Some(c) => quote = None,
                '"' | '\'' if quote.is_none() => quote = Some(c),
                _ => word.push(c),
            }
        }
        match quote {
            Some(quote) => return Err(quote),
            None if word.is_empty() => return Ok(()),
            None => words.push(word),
        }
    }
}

/// `Line 4`, `Lines 4, 9` or `Lines 4, 5, 6 and 20 more`.
fn listed(lines: &[u32]) -> String {
    let shown = lines.iter().take(3).map(u32::to_string).collect::<Vec<_>>().join(", ");
    match lines.len() {
        1 => format!("Line {shown}"),
        2 | 3 => format!("Lines {shown}"),
        all => format!("Lines {shown} and {} more", all - 3),
    }
}
