//! Memory, time and counts, as people type and read them.

/// Reads `512`, `512M`, `4 GB` or `1.5GiB` as megabytes. Units are binary.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = match &lower[number.len()..] {
        "" | "m" | "mb" | "mib" => Some(1.0),
        "g" | "gb" | "gib" => Some(1024.0),
        "t" | "tb" | "tib" => Some(1024.0 * 1024.0),
        _ => None,
    };
    let megabytes = scale.zip(decimal(number)).map(|(scale, number)| (scale * number).ceil() as u64);
    megabytes.ok_or_else(|| format!("\"{text}\" is not an amount of memory: write it like 512 MB or 1.5 GB"))
}

/// Reads `90` (minutes), `45s`, `2 h 30 min`, `1.5h`, `3d`, `1:30:00` or `2-12:00:00` as seconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    if lower.matches(':').count() == 1 {
        return Err(format!("\"{text}\" could mean hours or minutes: write it like 1h 30m, or as 1:30:00"));
    }
    let seconds =
        decimal(&lower).map(|minutes| minutes * 60.0).or_else(|| clock(&lower)).or_else(|| with_units(&lower));
    let seconds = seconds.map(|seconds| seconds.ceil() as u64);
    seconds.ok_or_else(|| format!("\"{text}\" is not a length of time: write it like 45m, 2h 30m or 3d"))
}

/// A price, with no currency.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    decimal(text).ok_or_else(|| format!("\"{text}\" is not a rate: write it like 2.50, with a point and no currency"))
}

/// With two decimals, or as many as it needs.
pub fn rate(rate: f64) -> String {
    Some(format!("{rate:.2}")).filter(|short| short.parse() == Ok(rate)).unwrap_or_else(|| rate.to_string())
}

fn decimal(text: &str) -> Option<f64> {
    let text = text.trim();
    text.chars().all(|c| c.is_ascii_digit() || c == '.').then(|| text.parse().ok())?
}

fn clock(text: &str) -> Option<f64> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let [hours, minutes, seconds] = time.split(':').collect::<Vec<_>>()[..] else { return None };
    Some(((decimal(days)? * 24.0 + decimal(hours)?) * 60.0 + decimal(minutes)?) * 60.0 + decimal(seconds)?)
}

fn with_units(mut text: &str) -> Option<f64> {
    let mut seconds = None;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        text = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let scale = match &rest[..rest.len() - text.len()] {
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86400.0,
            _ => return None,
        };
        *seconds.get_or_insert(0.0) += decimal(number)? * scale;
    }
    seconds
}

/// `512 MB`, `4 GB` or, rounded, `23.5 GB`.
pub fn memory(megabytes: u64) -> String {
    let (amount, unit) = match megabytes {
        ..1024 => return format!("{megabytes} MB"),
        1024..1_048_576 => (megabytes as f64 / 1024.0, "GB"),
        _ => (megabytes as f64 / 1_048_576.0, "TB"),
    };
    format!("{} {unit}", format!("{amount:.1}").trim_end_matches(".0"))
}

/// `0 B`, `1.5 KB` or `10 GB`. Units are binary.
pub fn bytes(bytes: u64) -> String {
    let power = (bytes.saturating_add(bytes >> 14).max(1).ilog2() / 10).min(5);
    let amount = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", amount.trim_end_matches(".0"), ["B", "KB", "MB", "GB", "TB", "PB"][power as usize])
}

/// The two largest units: `45 s`, `42 min`, `1 h 12 min`, `3 d 4 h`.
pub fn duration(seconds: u64) -> String {
    duration_in_parts(seconds, 2)
}

/// Every unit that is needed, so that [`parse_duration`] reads back the same value.
pub fn exact_duration(seconds: u64) -> String {
    duration_in_parts(seconds, 4)
}

fn duration_in_parts(seconds: u64, most: usize) -> String {
    let parts = [(seconds / 86400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
    let shown = parts.iter().skip_while(|(amount, _)| *amount == 0).take(most).filter(|(amount, _)| *amount > 0);
    let text = shown.map(|(amount, unit)| format!("{amount} {unit}")).collect::<Vec<_>>().join(" ");
    if text.is_empty() { "0 s".into() } else { text }
}

/// `1,204,118`.
pub fn grouped(number: impl Into<u64>) -> String {
    match number.into() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped(large / 1000), large % 1000),
    }
}

/// `1 core`, `2,976 cores`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn memory_is_read_as_people_type_it() {
        for (text, megabytes) in [("512", 512), (" 4 GB ", 4096), ("1.5gib", 1536), ("1T", 1 << 20)] {
            assert_eq!(parse_memory(text), Ok(megabytes), "{text}");
        }
        for text in ["", "-1", "1,5 GB", "4 GHz", "1e3", "inf"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn time_is_read_as_people_type_it() {
        let cases = [("90", 5400), ("45s", 45), ("2 H 30 min", 9000), ("1.5h", 5400), ("2-12:00:01", 216_001)];
        for (text, seconds) in cases {
            assert_eq!(parse_duration(text), Ok(seconds), "{text}");
        }
        assert!(parse_duration("1:30").unwrap_err().contains("hours or minutes"));
        for text in ["", "-5m", "1h 30", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_are_short() {
        assert_eq!([memory(512), memory(4096), memory(24_064)], ["512 MB", "4 GB", "23.5 GB"]);
        assert_eq!([0, 1023, 1536, (1 << 20) - 1, 10 << 30].map(bytes), ["0 B", "1023 B", "1.5 KB", "1 MB", "10 GB"]);
        assert_eq!([duration(0), duration(4325), duration(7200)], ["0 s", "1 h 12 min", "2 h"]);
        assert_eq!([count(1u32, "core"), count(1_002_976u32, "core")], ["1 core", "1,002,976 cores"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_exact_duration_reads_back(seconds in 0..100_000_000u64) {
            prop_assert_eq!(parse_duration(&exact_duration(seconds)), Ok(seconds));
        }

        #[test]
        fn a_refusal_quotes_the_text(text in "[0-9:. dhmsgé-]{0,12}") {
            for refusal in [parse_duration(&text).err(), parse_memory(&text).err()].into_iter().flatten() {
                prop_assert!(refusal.contains(&text));
            }
        }
    }
}
