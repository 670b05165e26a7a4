//! How Slurm's commands write tables and values.

use crate::link::secret;
use crate::model::ranges::RangeSet;

/// Above Slurm's own limit for an array's index.
const MAX_INDEX: u32 = 4_000_001;

/// Slurm prints names and comments as they are, so only a separator that nobody can predict keeps them in their field.
pub struct Separator(String);

impl Separator {
    pub fn new() -> Self {
        Self(format!(
            "~{}",
            secret::generate().chars().filter(char::is_ascii_alphanumeric).take(11).collect::<String>()
        ))
    }

    /// For `squeue` and `sinfo`.
    pub fn format(&self, fields: &[&str]) -> String {
        fields.iter().map(|field| format!("{field}:{}", self.0)).collect::<Vec<_>>().join(",")
    }

    /// For `sacct`.
    pub fn delimiter(&self) -> String {
        format!("--delimiter={}", self.0)
    }

    /// Each field ends with the separator, and each row with a line break. None if the table is not whole.
    pub fn rows<'a, const N: usize>(&self, text: &'a str) -> Option<Vec<[&'a str; N]>> {
        self.read_rows(text, Some)
    }

    /// Holds only what `read` makes of each row, since the fields of a long queue take more room than its text.
    pub fn read_rows<'a, T, const N: usize>(
        &self,
        text: &'a str,
        read: impl Fn([&'a str; N]) -> Option<T>,
    ) -> Option<Vec<T>> {
        if text.is_empty() {
            return Some(Vec::new());
        }
        let fields = text.strip_suffix('\n')?.strip_suffix(&self.0)?;
        let (mut fields, mut rows) = (fields.split(&self.0), Vec::new());
        while let Some(first) = fields.next() {
            let mut row = [if rows.is_empty() { first } else { first.strip_prefix('\n')? }; N];
            for field in &mut row[1..] {
                *field = fields.next()?;
            }
            rows.push(read(row)?);
        }
        Some(rows)
    }
}

/// Empty for Slurm's ways of saying nothing.
pub fn stated(text: &str) -> &str {
    if matches!(text, "(null)" | "N/A" | "n/a" | "None" | "none" | "None assigned" | "Unknown") { "" } else { text }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    stated(text).split(',').filter(|word| !word.is_empty())
}

/// With commas between them.
pub fn joined(ids: &[i64]) -> String {
    ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

/// Seconds since 1970.
pub fn time(text: &str) -> Option<i64> {
    text.parse().ok().filter(|seconds| (1..1 << 37).contains(seconds))
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS[.FRACTION]`. None for `UNLIMITED` and its like.
pub fn milliseconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, "0"));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let parts = clock.rsplit(':').zip([1, 60, 3600]).map(|(part, scale)| Some(number(part)? * scale));
    let seconds = parts.sum::<Option<u64>>()? + number(days)? * 86400;
    Some(seconds * 1000 + number(&format!("{fraction:0<3.3}"))?)
}

/// `512M` or `1.50G`. A plain number is in bytes.
pub fn kilobytes(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|unit| *unit == &text[number.len()..])?;
    Some((number.parse::<f64>().ok()? * 1024f64.powi(power as i32 - 1)).round() as u64)
}

/// An array's indexes: `1-9:2,15%4`, where `%4` says how many may run at once.
pub fn indexes(text: &str) -> Option<RangeSet> {
    let mut set = RangeSet::default();
    for part in text.trim_matches(['[', ']']).split('%').next()?.split(',') {
        let (span, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let last = last.parse::<u32>().ok().filter(|last| *last <= MAX_INDEX)?;
        let span = first.parse().ok().filter(|first| *first <= last)?..last + 1;
        match step.parse().ok()? {
            0 => return None,
            1 => set.insert(span),
            step => set.extend(span.step_by(step).map(|index| index..index + 1)),
        }
    }
    Some(set)
}

/// What a job asks for or holds, over all its nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Resources {
    pub cores: u32,
    pub memory_kb: u64,
    pub gpus: u32,
}

/// `cpu=2,mem=1G,gres/gpu=1,gres/gpu:a100=1`, which has one GPU.
pub fn resources(text: &str) -> Resources {
    let (mut found, mut typed_gpus) = (Resources::default(), 0u32);
    for (name, amount) in list(text).filter_map(|pair| pair.split_once('=')) {
        let count = amount.parse().unwrap_or(0);
        match name {
            "cpu" => found.cores = count,
            "mem" => found.memory_kb = kilobytes(amount).unwrap_or(0),
            "gres/gpu" => found.gpus = count,
            _ if name.starts_with("gres/gpu:") => typed_gpus = typed_gpus.saturating_add(count),
            _ => {}
        }
    }
    Resources { gpus: found.gpus.max(typed_gpus), ..found }
}

/// The types and counts in `gpu:a100:2(S:0,1),shard:8`, or in a job's `gres:gpu:2` or `gres/gpu`.
pub fn gpus(text: &str) -> Vec<(String, u32)> {
    let plain: String = text.replace("(null)", "").split(['(', ')']).step_by(2).collect();
    let gpus = |entry: &str| {
        let mut parts: Vec<_> = entry.trim_start_matches("gres").trim_start_matches([':', '/']).split(':').collect();
        let count = parts.last()?.parse().ok().inspect(|_| _ = parts.pop()).unwrap_or(1);
        (parts.first() == Some(&"gpu")).then(|| (parts.get(1).copied().unwrap_or_default().to_owned(), count))
    };
    list(&plain).filter_map(gpus).collect()
}

/// A value in a line of `scontrol --oneliner show`.
pub fn value<'a>(line: &'a str, name: &str) -> &'a str {
    line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map_or("", stated)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn values_are_read_as_slurm_writes_them() {
        let times = ["5:00", "1-02:00:01", "00:00.131", "UNLIMITED", "Partition_Limit"].map(milliseconds);
        assert_eq!(times, [Some(300_000), Some(93_601_000), Some(131), None, None]);
        assert_eq!(["512M", "1.50G", "2048", "M"].map(kilobytes), [Some(512 << 10), Some(1536 << 10), Some(2), None]);
        assert_eq!(indexes("[1-7:3,9-11%2]").unwrap().to_string(), "1,4,7,9-11");
        assert_eq!(["N/A", "1-4000000000", "1-5:0", "1-3,..."].map(indexes), [None, None, None, None]);
    }

    #[test]
    fn each_gpu_counts_once() {
        assert_eq!(resources("cpu=2,mem=1G,gres/gpu=1,gres/gpu:a100=1").gpus, 1);
        let mig = "nvidia_h200_nvl_4g.71gb";
        assert_eq!(
            gpus(&format!("gpu:{mig}:2(S:0,2-3),shard:8,gpu:(null):4(IDX:N/A)")),
            [(mig.into(), 2), ("".into(), 4)]
        );
        assert_eq!(
            [gpus("gres/gpu"), gpus("gres:gpu:a100"), gpus("(null)")],
            [vec![("".into(), 1)], vec![("a100".into(), 1)], vec![]]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_text_leaves_its_field(rows in prop::collection::vec(["[0-9]{1,3}", "[a|~\n\u{1f} ]{0,9}"], 0..5), cut in 1..9usize) {
            let separator = Separator::new();
            let text: String = rows.iter().map(|[id, name]| format!("{id}{0}{name}{0}\n", separator.0)).collect();
            let expected: Vec<_> = rows.iter().map(|[id, name]| [id.as_str(), name]).collect();
            prop_assert_eq!(separator.rows(&text), Some(expected));
            prop_assert!(text.is_empty() || separator.rows::<2>(&text[..text.len() - cut]).is_none());
        }

        #[test]
        fn no_value_panics(text in "[0-9:.,%=()KMé-]{0,14}") {
            _ = (milliseconds(&text), kilobytes(&text), indexes(&text), resources(&text), gpus(&text));
        }
    }
}
