//! Host lists such as `node[01-03,07],login`.

use std::collections::{BTreeMap, HashSet};

use super::ranges::RangeSet;
use super::wildcard::is_like;
use super::{Invalid, check_name, shorten, units};

/// Folds names that differ only in a trailing number.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    // Keyed by stem and number of digits, so that padding is kept.
    let mut series = BTreeMap::<(&str, usize), RangeSet>::new();
    for name in names {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match name[stem.len()..].parse::<u32>() {
            Ok(number) if number < u32::MAX && !stem.is_empty() => {
                series.entry((stem, name.len() - stem.len())).or_default().insert(number..number + 1);
            }
            _ => _ = series.entry((name, 0)).or_default(),
        }
    }
    let folded = series.iter().map(|(&(stem, width), numbers)| {
        let spans = numbers.ranges().map(|span| match span.len() {
            1 => format!("{:0width$}", span.start),
            _ => format!("{:0width$}-{:0width$}", span.start, span.end - 1),
        });
        let spans = spans.collect::<Vec<_>>().join(",");
        if numbers.len() > 1 { format!("{stem}[{spans}]") } else { format!("{stem}{spans}") }
    });
    folded.collect::<Vec<_>>().join(",")
}

/// Like [`fold`], for names whose order matters.
pub fn fold_in_order<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let split = |name: &'a str| match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        stem if !stem.is_empty() && name[stem.len()..].parse::<u32>().is_ok() => name.split_at(stem.len()),
        _ => (name, ""),
    };
    let names = Vec::from_iter(names.into_iter().map(split));
    let number = |digits: &str| digits.parse::<u64>().ok();
    let series = names.chunk_by(|one, next| one.0 == next.0 && !one.1.is_empty() && !next.1.is_empty()).map(|alike| {
        let spans =
            alike.chunk_by(|one, next| one.1.len() == next.1.len() && number(one.1).map(|it| it + 1) == number(next.1));
        let spans =
            spans.map(
                |span| if let [first, .., last] = span { format!("{}-{}", first.1, last.1) } else { span[0].1.into() },
            );
        let (stem, spans) = (alike[0].0, Vec::from_iter(spans).join(","));
        if alike.len() > 1 { format!("{stem}[{spans}]") } else { format!("{stem}{spans}") }
    });
    Vec::from_iter(series).join(",")
}

const MAX_SPAN: u32 = 1_000_000;

/// The names in a list such as [`fold`] writes. What is no range stays as it is.
pub fn unfold(list: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut stem = "";
    for mut part in list.split_terminator(',') {
        if let Some(opened) = part.split_once('[') {
            (stem, part) = opened;
        }
        let span = part.trim_end_matches(']');
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(from), Ok(to)) if !stem.is_empty() && to.checked_sub(from).is_some_and(|more| more < MAX_SPAN) => {
                names.extend((from..=to).map(|n| format!("{stem}{n:0width$}", width = first.len())))
            }
            _ => names.push(part.to_owned()),
        }
        if part.ends_with(']') {
            stem = "";
        }
    }
    names
}

const MAX_TYPED_NAMES: usize = 20_000;
const MAX_PATTERNS: usize = 100;

/// A list that chooses among the nodes that there are, such as `cn[01-16] gpu*`. All is in lower case.
pub struct HostList {
    pub names: Vec<String>,
    /// With `*` for any text.
    pub patterns: Vec<String>,
}

impl HostList {
    /// Whether this is more than part of one name.
    pub fn is_meant(text: &str) -> bool {
        text.trim().contains(|c: char| "[,;*".contains(c) || c.is_whitespace())
    }

    pub fn parse(field: &str, list: &str) -> Result<Self, Invalid> {
        let all = read(list, |name| check_name("", &name.replace('*', "x")).or_else(|_| check_name("", name)));
        let all = all.map_err(|why| Invalid::new(field, why))?;
        let (patterns, names): (Vec<_>, _) = all.into_iter().partition(|name| name.contains('*'));
        if patterns.len() > MAX_PATTERNS {
            return Err(Invalid::new(field, format!("A host list has at most {MAX_PATTERNS} names with a *.")));
        }
        Ok(Self { names, patterns })
    }

    /// A test of whether a name, in lower case, is one of these.
    pub fn into_test(self) -> impl Fn(&str) -> bool {
        let names: HashSet<_> = self.names.into_iter().collect();
        move |name| names.contains(name) || self.patterns.iter().any(|pattern| is_like(pattern, name))
    }
}

/// The names in a list that someone typed, such as `rack[1-2]n[01-16], login`, each once and in lower case.
pub fn parse(list: &str) -> Result<Vec<String>, String> {
    read(list, |name| check_name("", name))
}

/// With their letter case and any repeats.
pub fn parse_as_written(list: &str) -> Result<Vec<String>, String> {
    read_all(list, |name| check_name("", name))
}

fn read(list: &str, check: fn(&str) -> Result<(), Invalid>) -> Result<Vec<String>, String> {
    let (mut names, mut seen) = (read_all(&list.to_ascii_lowercase(), check)?, HashSet::new());
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

fn read_all(list: &str, check: fn(&str) -> Result<(), Invalid>) -> Result<Vec<String>, String> {
    let mut is_inside = false;
    let is_between = |c: char| {
        is_inside = c == '[' || is_inside && c != ']';
        !is_inside && (c == ',' || c == ';' || c.is_whitespace())
    };
    let mut names = Vec::new();
    for pattern in list.split(is_between).filter(|pattern| !pattern.is_empty()) {
        let found = expand(pattern, MAX_TYPED_NAMES - names.len())?;
        found.iter().try_for_each(|name| check(name)).map_err(|fault| fault.message)?;
        names.extend(found);
    }
    Ok(names)
}

fn expand(pattern: &str, most: usize) -> Result<Vec<String>, String> {
    let unclear = || format!("{:?} is not a host list. Write it as node[01-32,40].", shorten(pattern, 70));
    let too_many = || format!("A host list names at most {} nodes.", units::grouped(MAX_TYPED_NAMES as u64));
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((stem, opened)) = rest.split_once('[') {
        let spans;
        (spans, rest) = opened.split_once(']').ok_or_else(unclear)?;
        let mut numbers = Vec::new();
        for span in spans.split(',') {
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let ends = first.trim().parse::<u32>().ok().zip(last.trim().parse::<u32>().ok());
            let (from, to) =
                ends.filter(|(from, to)| from <= to && stem.len() + first.len() <= 64).ok_or_else(unclear)?;
            if (numbers.len() + (to - from) as usize + 1) * names.len() > most {
                return Err(too_many());
            }
            numbers.extend((from..=to).map(|number| format!("{stem}{number:0width$}", width = first.trim().len())));
        }
        names = names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}"))).collect();
        check_name("", &names[0].replace('*', "x")).map_err(|fault| fault.message)?;
    }
    let rest = shorten(rest, 70);
    if names.len() > most { Err(too_many()) } else { Ok(names.into_iter().map(|name| name + &rest).collect()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_typed_list_is_read_or_refused_with_its_cause() {
        assert_eq!(
            super::parse(" R[1-2]n[08, 9]x,login r1n9x").unwrap(),
            ["r1n08x", "r1n9x", "r2n08x", "r2n9x", "login"]
        );
        for (list, cause) in
            [("n[1-", "not a host"), ("n[3-1]", "not a host"), ("n]", "usable"), ("n[1-999][1-99]", "20,000")]
        {
            assert!(super::parse(list).unwrap_err().contains(cause), "{list}");
        }
    }

    #[test]
    fn folds_runs_and_keeps_padding() {
        let names = ["node07", "node01", "login", "node02", "node03", "gpu1", "node01"];
        assert_eq!(super::fold(names), "gpu1,login,node[01-03,07]");
        assert_eq!(super::fold_in_order(names), "node[07,01],login,node[02-03],gpu1,node01");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn unfolding_gives_the_names_back(names in proptest::collection::btree_set("(a|a-|1-)?[0-9]{1,2}|b", 0..40)) {
            let reversed = Vec::from_iter(names.iter().rev().chain(&names).map(String::as_str));
            proptest::prop_assert_eq!(super::unfold(&super::fold_in_order(reversed.clone())), reversed);
            let mut unfolded = super::unfold(&super::fold(names.iter().map(String::as_str)));
            unfolded.sort();
            proptest::prop_assert_eq!(unfolded, Vec::from_iter(names));
        }
    }
}
