//! From Slurm's `%` patterns in file names to the placeholders of a task.

use crate::model::batch::ID_IN_ARRAY;

/// What `%a` is outside an array.
pub const NO_INDEX: &str = "4294967294";
const MAX_WIDTH: usize = 10;

pub struct Patterns<'a> {
    pub job_name: &'a str,
    pub user: &'a str,
    pub is_array: bool,
}

impl Patterns<'_> {
    pub fn translate(&self, path: &str) -> String {
        expand(path, |letter, width| {
            let padded = |name| if width > 1 { format!("{{{name}:{width}}}") } else { format!("{{{name}}}") };
            Some(match letter {
                'j' | 'J' if self.is_array => ID_IN_ARRAY.into(),
                'j' | 'J' | 'A' => padded("job"),
                'a' if self.is_array => padded("value"),
                'a' => NO_INDEX.into(),
                'n' | 't' => "0".repeat(width.max(1)),
                'N' => "{node}".into(),
                's' => "batch".into(),
                'u' => self.user.into(),
                'x' => self.job_name.into(),
                _ => return None,
            })
        })
    }
}

/// `meaning` is given each pattern's letter and width.
pub fn expand(path: &str, meaning: impl Fn(char, usize) -> Option<String>) -> String {
    if path.eq_ignore_ascii_case("none") {
        return "/dev/null".into();
    }
    // A backslash anywhere switches the patterns off.
    if path.contains('\\') {
        return path.replace('\\', "");
    }
    let (mut result, mut rest) = (String::new(), path);
    while let Some((before, after)) = rest.split_once('%') {
        let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        let digits = &after[..after.len() - letters.as_str().len()];
        let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(MAX_WIDTH).min(MAX_WIDTH) };
        let meaning = letters.next().and_then(|it| if it == '%' { Some("%".into()) } else { meaning(it, width) });
        rest = if meaning.is_some() { letters.as_str() } else { after };
        result.extend([before, meaning.as_deref().unwrap_or("%")]);
    }
    result + rest
}
