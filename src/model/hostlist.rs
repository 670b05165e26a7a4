//! Host lists such as `node[01-03,07],login`.

use std::collections::BTreeMap;

use super::ranges::RangeSet;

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

#[cfg(test)]
mod tests {
    #[test]
    fn folds_runs_and_keeps_padding() {
        let names = ["node07", "node01", "login", "node02", "node03", "gpu1", "node01"];
        assert_eq!(super::fold(names), "gpu1,login,node[01-03,07]");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn unfolding_gives_the_names_back(names in proptest::collection::btree_set("(a|a-|1-)?[0-9]{1,2}|b", 0..40)) {
            let mut unfolded = super::unfold(&super::fold(names.iter().map(String::as_str)));
            unfolded.sort();
            proptest::prop_assert_eq!(unfolded, Vec::from_iter(names));
        }
    }
}
