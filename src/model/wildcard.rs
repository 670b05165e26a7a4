//! Patterns in which `*` stands for anything.

pub fn is_like(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_minds_case_and_order() {
        let names = ["a.log", "A.LOG", "ab", "a", "aba", "b.log.1"];
        let like = |pattern| Vec::from_iter(names.into_iter().filter(|name| super::is_like(pattern, name))).join(" ");
        assert_eq!(
            ["*.log", "a*a", "*l*g*", "*g*l*", "a", ""].map(like),
            ["a.log", "aba", "a.log b.log.1", "", "a", ""]
        );
    }
}
