//! Where a template's tags stand in the bash around them. A quoted value is one word only outside other quotes.

use super::line_at;

/// The tag that `text` begins with, whole.
fn tag(text: &str) -> Option<&str> {
    let kinds = [("{% raw %}", "{% endraw %}"), ("{{#", "#}}"), ("{{", "}}"), ("{%", "%}")];
    let (_, end) = kinds.into_iter().find(|(start, _)| text.starts_with(start))?;
    Some(&text[..text.find(end).map_or(text.len(), |at| at + end.len())])
}

fn prints(tag: &str) -> bool {
    tag.starts_with("{{") && !tag.starts_with("{{#")
}

fn words(tag: &str) -> impl Iterator<Item = &str> {
    tag.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Of the first tag that holds this name.
pub fn line_of(template: &str, name: &str) -> Option<usize> {
    let holds = |tag: &str| words(tag).any(|word| word == name);
    let mut starts = template.match_indices('{').map(|(at, _)| at);
    starts.find(|at| tag(&template[*at..]).is_some_and(holds)).map(|at| line_at(template, at))
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Parentheses,
    Arithmetic,
    Backticks,
    Single,
    /// `$'…'`
    Escaping,
    Double,
    Comment,
}

pub const IN_ARITHMETIC: &str = "in arithmetic";

/// The lines of values that stand where quoting does not hold, each with that place in words. Arithmetic is such a
/// place for the fields in `typed_freely`.
pub fn misplaced(template: &str, typed_freely: &[&str]) -> Vec<(usize, &'static str)> {
    let (mut found, mut open, mut at) = (Vec::new(), Vec::new(), 0);
    let (mut documents, mut previous) = (Vec::<&str>::new(), '\n');
    while let Some(c) = template[at..].chars().next() {
        let (rest, within) = (&template[at..], open.last().copied());
        if let Some(tag) = tag(rest) {
            let place = match within {
                Some(Within::Single | Within::Escaping | Within::Double) => Some("inside quotes"),
                Some(Within::Backticks) => Some("inside backticks"),
                Some(Within::Arithmetic) if words(tag).any(|word| typed_freely.contains(&word)) => Some(IN_ARITHMETIC),
                _ => None,
            };
            found.extend(place.filter(|_| prints(tag)).map(|place| (line_at(template, at), place)));
            (at, previous) = (at + tag.len(), if prints(tag) { 'x' } else { previous });
            continue;
        }
        let is_code = matches!(within, None | Some(Within::Parentheses));
        let mut length = c.len_utf8();
        match (within, c) {
            (Some(Within::Comment), '\n') => (_, length) = (open.pop(), 0),
            (Some(Within::Single | Within::Escaping), '\'') | (Some(Within::Double), '"') => _ = open.pop(),
            (Some(Within::Backticks), '`') | (Some(Within::Parentheses | Within::Arithmetic), ')') => _ = open.pop(),
            (Some(Within::Comment | Within::Single), _) => {}
            (_, '\\') if tag(&rest[1..]).is_none() => length += rest[1..].chars().next().map_or(0, char::len_utf8),
            (Some(Within::Escaping | Within::Backticks), _) => {}
            (_, '`') => open.push(Within::Backticks),
            (Some(Within::Arithmetic), '(') => open.push(Within::Arithmetic),
            (_, '(') if is_code || previous == '$' => {
                open.push(if rest.starts_with("((") { Within::Arithmetic } else { Within::Parentheses });
            }
            _ if !is_code => {}
            (_, '\'') => open.push(if previous == '$' { Within::Escaping } else { Within::Single }),
            (_, '"') => open.push(Within::Double),
            (_, '#') if previous.is_whitespace() || ";&|(".contains(previous) => open.push(Within::Comment),
            (_, '<') if rest.starts_with("<<<") => length = 3,
            (_, '<') if rest.starts_with("<<") => {
                let word = rest[2..].trim_start_matches(['-', ' ', '\t', '\'', '"', '\\']);
                documents.extend(word.split(|c: char| c.is_whitespace() || "'\";&|<>)".contains(c)).next());
                length = 2;
            }
            (_, '\n') => {
                for end in std::mem::take(&mut documents) {
                    for line in rest[length..].split_inclusive('\n') {
                        if line.match_indices("{{").any(|(start, _)| prints(&line[start..])) {
                            found.push((line_at(template, at + length), "in a here-document"));
                        }
                        length += line.len();
                        if line.trim() == end {
                            break;
                        }
                    }
                }
            }
            _ => {}
        }
        (at, previous) = (at + length, c);
    }
    found.dedup();
    found
}
