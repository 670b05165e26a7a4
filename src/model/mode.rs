//! Permissions, as the chmod command takes them and as `ls -l` shows them.

use std::str::FromStr;

use super::shorten;

const SET_ID: u32 = 0o6000;
const MAX_BYTES: usize = 100;

/// `640`, or clauses such as `u+x,g+rX,o=`. A clause that names nobody is for those whom the umask leaves.
#[derive(Clone, Debug)]
pub struct ModeChange(Vec<Step>);

#[derive(Clone, Copy, Debug)]
struct Step {
    clear: u32,
    set: u32,
    /// `X`: only for folders, and files that someone may already run.
    search: u32,
    /// False for `-`.
    adds: bool,
    names_nobody: bool,
}

impl FromStr for ModeChange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let steps = match text.as_bytes() {
            bytes if bytes.len() > MAX_BYTES => None,
            [b'0'..=b'7', _, _, ..] => u32::from_str_radix(text, 8)
                .ok()
                .filter(|bits| *bits <= 0o7777)
                .map(|set| vec![Step { clear: 0o7777, set, search: 0, adds: true, names_nobody: false }]),
            _ => text.split(',').map(clause).collect::<Option<Vec<_>>>().map(|clauses| clauses.concat()),
        };
        steps
            .map(Self)
            .ok_or_else(|| format!("{:?} is not a mode: write it like 640, u+x or g+rX,o=", shorten(text, 40)))
    }
}

fn clause(text: &str) -> Option<Vec<Step>> {
    const SIGNS: [char; 3] = ['+', '-', '='];
    let bits = |letters: &str, table: &[(char, u32)]| {
        letters.chars().try_fold(0, |bits, c| Some(bits | table.iter().find(|(letter, _)| *letter == c)?.1))
    };
    let mut parts = text.trim().split(SIGNS);
    let who = bits(parts.next()?, &[('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', 0o7777)])?;
    let (names_nobody, who) = (who == 0, if who == 0 { 0o7777 } else { who });
    let steps = text.matches(SIGNS).zip(parts).map(|(sign, letters)| {
        let set = bits(letters, &[('r', 0o444), ('w', 0o222), ('x', 0o111), ('X', 0), ('s', SET_ID), ('t', 0o1000)])?;
        let search = if letters.contains('X') { 0o111 & who } else { 0 };
        Some(Step { clear: if sign == "=" { who } else { 0 }, set: set & who, search, adds: sign != "-", names_nobody })
    });
    steps.collect::<Option<Vec<_>>>().filter(|steps| !steps.is_empty())
}

impl ModeChange {
    /// As with chmod, a folder stays setgid unless `g-s` says otherwise: a project's folders depend on it.
    pub fn apply(&self, mode: u32, is_folder: bool, umask: u32) -> u32 {
        self.0.iter().fold(mode & 0o7777, |mode, step| {
            let bits = step.set | if is_folder || mode & 0o111 != 0 { step.search } else { 0 };
            let bits = if step.names_nobody { bits & !umask } else { bits };
            let clear = if is_folder { step.clear & !SET_ID } else { step.clear };
            if step.adds { mode & !clear | bits } else { mode & !bits }
        })
    }
}

/// `rwxr-s---` for `2750`.
pub fn letters(octal: &str) -> String {
    let mode = u32::from_str_radix(octal, 8).unwrap_or_default();
    let third = |shift: u32, special: u32, marks: [char; 2]| {
        let has = |bit: u32| mode >> shift & bit != 0;
        let run = if mode & special != 0 { marks } else { ['-', 'x'] }[usize::from(has(1))];
        [if has(4) { 'r' } else { '-' }, if has(2) { 'w' } else { '-' }, run]
    };
    [third(6, 0o4000, ['S', 's']), third(3, 0o2000, ['S', 's']), third(0, 0o1000, ['T', 't'])].concat().iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn modes_read_as_in_ls() {
        assert_eq!(["0644", "2750", "1776"].map(letters), ["rw-r--r--", "rwxr-s---", "rwxrwxrwT"]);
    }

    #[test]
    fn what_is_no_mode_is_refused() {
        for text in ["", "7", "888", "17777", "rw", "u+q", "u+x,", "-rw-r--r-- 1"] {
            assert!(text.parse::<ModeChange>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_change_does_what_chmod_does(
            text in "[0-7]{3,4}|[ugoa]{0,2}([-+=][rwxXst]{0,3}){1,2}(,[ugoa][-+=][rwxXs]{0,2})?",
            before in 0..0o10000u32,
            is_folder: bool,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("it");
            if is_folder { std::fs::create_dir(&path) } else { std::fs::write(&path, "") }.unwrap();
            std::fs::set_permissions(&path, PermissionsExt::from_mode(before)).unwrap();
            // It fails, having done its work, where the umask made a difference.
            let chmod = ["-c", "umask 027; chmod -- \"$0\" \"$1\"", &text];
            std::process::Command::new("sh").args(chmod).arg(&path).output().unwrap();
            let after = path.metadata().unwrap().permissions().mode() & 0o7777;
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).unwrap();
            prop_assert_eq!(text.parse::<ModeChange>().unwrap().apply(before, is_folder, 0o027), after);
        }
    }
}
