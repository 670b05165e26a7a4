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
            Ok(number) if number < u32::MAX => {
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

#[cfg(test)]
mod tests {
    #[test]
    fn folds_runs_and_keeps_padding() {
        let names = ["node07", "node01", "login", "node02", "node03", "gpu1", "node01"];
        assert_eq!(super::fold(names), "gpu1,login,node[01-03,07]");
    }
}
