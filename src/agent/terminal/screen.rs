//! What a terminal shows, kept so that a new viewer can be brought to the same state.
//!
//! Replaying raw output would not do: it would begin in the middle of some state, repeat questions that
//! the viewer then answers again, and lose the scrollback to an hour of `htop`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use avt::ansi::{EdScope, Function, ParserState};
use avt::{Color, Observation, Observer, Parser, Pen, Row};

use crate::model::shell::Size;

/// When the scrollback outgrows this, its oldest quarter goes.
const SCROLLBACK_BYTES: usize = 1 << 20;
/// Of an escape sequence that has not ended yet.
const MAX_SEQUENCE_BYTES: usize = 4096;
/// The emulator has no use for these, but they change what a viewer sends. Mouse tracking has one mode at a time.
const MOUSE_MODES: [u16; 4] = [9, 1000, 1002, 1003];
const OTHER_INPUT_MODES: [u16; 3] = [KEYPAD_MODE, 1004, 1006];
const KEYPAD_MODE: u16 = 66;

pub struct Screen {
    parser: Parser,
    emulator: avt::Terminal,
    scrollback: Scrollback,
    input_modes: BTreeSet<u16>,
    /// Output may be cut anywhere: within an escape sequence, and within a character.
    unfinished_sequence: String,
    unfinished_character: Vec<u8>,
}

/// Rows as text with its colours, which takes a fraction of the room of cells, and wraps anew at any width.
struct Scrollback(String);

impl Screen {
    pub fn new(size: Size) -> Self {
        Self {
            parser: Parser::new(),
            emulator: blank((size.columns.into(), size.rows.into())),
            scrollback: Scrollback(String::new()),
            input_modes: BTreeSet::new(),
            unfinished_sequence: String::new(),
            unfinished_character: Vec::new(),
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.guarded(|it| it.emulator.resize_with(size.columns.into(), size.rows.into(), &mut it.scrollback));
    }

    pub fn feed(&mut self, output: &[u8]) {
        let mut bytes = std::mem::take(&mut self.unfinished_character);
        bytes.extend_from_slice(output);
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished_character = bytes.split_off(bytes.len() - tail.len());
        }
        // A viewer skips bytes that are not UTF-8.
        let text: String = bytes.utf8_chunks().map(|chunk| chunk.valid()).collect();
        self.guarded(|it| before_escapes(&text).for_each(|piece| it.feed_piece(piece)));
    }

    /// A fault in the emulator may cost the picture, but not the shell.
    fn guarded(&mut self, change: impl FnOnce(&mut Self)) {
        let size = self.emulator.size();
        if catch_unwind(AssertUnwindSafe(|| change(self))).is_err() {
            self.emulator = blank(size);
        }
    }

    fn feed_piece(&mut self, piece: &str) {
        for function in self.parser.feed(piece) {
            if matches!(function, Function::Ris | Function::Ed(EdScope::SavedLines)) {
                self.scrollback.0.clear();
            }
            self.emulator.execute_with(function, &mut self.scrollback);
        }
        let mut sequence = std::mem::take(&mut self.unfinished_sequence);
        if piece.starts_with('\x1b') {
            sequence.clear();
        } else if sequence.is_empty() {
            return;
        }
        sequence.push_str(&piece[..piece.floor_char_boundary(MAX_SEQUENCE_BYTES - sequence.len())]);
        match self.parser.state {
            ParserState::Ground => self.note_input_modes(&sequence[1..]),
            _ => self.unfinished_sequence = sequence,
        }
    }

    /// `sequence` is what follows an ESC.
    fn note_input_modes(&mut self, sequence: &str) {
        let (numbers, is_set) = match (sequence.as_bytes().first(), sequence.strip_prefix("[?").map(parameters)) {
            (Some(b'c'), _) => return self.input_modes.clear(),
            (Some(sign @ (b'=' | b'>')), _) => (vec![KEYPAD_MODE], *sign == b'='),
            (_, Some((numbers, rest))) if rest.starts_with(['h', 'l']) => {
                (numbers.split(';').filter_map(|number| number.parse().ok()).collect(), rest.starts_with('h'))
            }
            _ => return,
        };
        for mode in numbers {
            let is_mouse = MOUSE_MODES.contains(&mode);
            self.input_modes.retain(|other| *other != mode && !(is_mouse && MOUSE_MODES.contains(other)));
            if is_set && (is_mouse || OTHER_INPUT_MODES.contains(&mode)) {
                self.input_modes.insert(mode);
            }
        }
    }

    /// Gives the output that brings a new terminal of the same size to this state.
    pub fn replay(&self, mut put: impl FnMut(&[u8])) {
        let mut rest = String::new();
        if !self.scrollback.0.is_empty() {
            put(self.scrollback.0.as_bytes());
            let rows = self.emulator.size().1 - usize::from(self.scrollback.0.ends_with('\n'));
            rest = "\r\n".repeat(rows) + "\x1b[H";
        }
        rest.push_str(&self.without_padding(&in_common_terms(&self.emulator.dump())));
        rest.extend(self.input_modes.iter().map(|mode| format!("\x1b[?{mode}h")));
        rest.push_str(&self.unfinished_sequence);
        put(&[rest.as_bytes(), &self.unfinished_character].concat());
    }

    /// A dump fills each row with spaces, which a viewer would copy, and wrap when it narrows. This erases them.
    fn without_padding(&self, dump: &str) -> String {
        let (mut viewer, mut output) = (blank(self.emulator.size()), String::new());
        // The last row is followed by a plain pen.
        let mut ends: Vec<_> =
            dump.match_indices("\r\n").chain(dump.match_indices("\x1b[0m")).map(|(at, _)| at).collect();
        ends.sort_unstable();
        let mut start = 0;
        for end in ends {
            viewer.feed(&dump[start..end]);
            output.push_str(&dump[std::mem::replace(&mut start, end)..end]);
            let (cursor, columns) = (viewer.cursor(), viewer.size().0);
            let used = viewer.screen().row(cursor.row).map_or(columns, used_cells);
            if cursor.col >= columns && used < columns {
                let _ = write!(output, "\x1b[{}G\x1b[K", used + 1);
            }
        }
        output + &dump[start..]
    }
}

fn blank((columns, rows): (usize, usize)) -> avt::Terminal {
    avt::Terminal::new(columns, rows).expect("a size is never zero")
}

/// Pieces of which only the first character can be an ESC.
fn before_escapes(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?.len_utf8();
        let (piece, rest) = text.split_at(text[first..].find('\x1b').map_or(text.len(), |at| first + at));
        text = rest;
        Some(piece)
    })
}

/// Splits what follows a CSI into its numbers and the rest.
fn parameters(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !matches!(c, '0'..=';')).unwrap_or(text.len()))
}

/// The emulator places the cursor with DECRSPS and writes colours with colons, in a way that only it reads.
fn in_common_terms(dump: &str) -> String {
    let mut common = String::new();
    for piece in before_escapes(&dump.replace("\u{90}1$t", "\x1bP")) {
        if let Some((report, rest)) = piece.strip_prefix("\x1bP").and_then(|it| it.split_once('\u{9c}')) {
            let place: Vec<_> = report.split(';').take(2).collect();
            let _ = write!(common, "\x1b[{}H{rest}", place.join(";"));
        } else if let Some((numbers, rest)) = piece.strip_prefix("\x1b[").map(parameters) {
            let _ = write!(common, "\x1b[{}{rest}", numbers.replace(':', ";"));
        } else {
            common.push_str(piece);
        }
    }
    common
}

impl Observer for Scrollback {
    type Output = ();

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        let text = &mut self.0;
        for run in row.cells()[..used_cells(row)].chunk_by(|a, b| a.pen() == b.pen()) {
            let pen = Some(run[0].pen()).filter(|pen| !pen.is_default());
            text.extend(pen.map(graphic_rendition));
            text.extend(run.iter().filter(|cell| cell.width() > 0).map(avt::Cell::char));
            text.extend(pen.map(|_| "\x1b[m"));
        }
        if !row.wraps_to_next() {
            text.push_str("\r\n");
        }
        if text.len() > SCROLLBACK_BYTES {
            let cut = text.floor_char_boundary(SCROLLBACK_BYTES / 4);
            text.drain(..text[cut..].find('\n').map_or(cut, |end| cut + end + 1));
        }
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

fn used_cells(row: &Row) -> usize {
    row.cells().iter().rposition(|cell| row.wraps_to_next() || *cell != avt::Cell::default()).map_or(0, |last| last + 1)
}

fn graphic_rendition(pen: &Pen) -> String {
    let styles = [
        (pen.is_bold(), 1),
        (pen.is_faint(), 2),
        (pen.is_italic(), 3),
        (pen.is_underline(), 4),
        (pen.is_blink(), 5),
        (pen.is_inverse(), 7),
        (pen.is_strikethrough(), 9),
    ];
    let styles = styles.into_iter().filter(|(is_on, _)| *is_on).map(|(_, number)| number.to_string());
    let colours = [(pen.foreground(), 30), (pen.background(), 40)].into_iter().filter_map(|(colour, base)| {
        Some(match colour? {
            Color::Indexed(index @ ..8) => (base + index).to_string(),
            Color::Indexed(index) => format!("{};5;{index}", base + 8),
            Color::RGB(it) => format!("{};2;{};{};{}", base + 8, it.r, it.g, it.b),
        })
    });
    format!("\x1b[{}m", styles.chain(colours).collect::<Vec<_>>().join(";"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SIZE: Size = Size { columns: 20, rows: 4 };

    fn fed(output: &[u8]) -> Screen {
        let mut screen = Screen::new(SIZE);
        screen.feed(output);
        screen
    }

    fn replayed(screen: &Screen) -> Vec<u8> {
        let mut output = Vec::new();
        screen.replay(|part| output.extend(part));
        output
    }

    fn replay_of(output: &str) -> String {
        String::from_utf8(replayed(&fed(output.as_bytes()))).unwrap()
    }

    #[test]
    fn the_scrollback_outlasts_a_full_screen_program_and_stays_bounded() {
        let lines: String = (0..100_000).map(|number| format!("line number {number}\r\n")).collect();
        let replay = replay_of(&format!("{lines}\x1b[?1049h{}", "\x1b[Hbusy\r\n\n\n\n\n".repeat(1000)));
        assert!(replay.starts_with("line number ") && replay.contains("line number 60000\r\n"));
        assert!(replay.len() < SCROLLBACK_BYTES + 1000 && !replay.contains("busy"));
        assert!(replay_of(&"long".repeat(SCROLLBACK_BYTES / 2)).len() < SCROLLBACK_BYTES + 1000);
    }

    #[test]
    fn rows_end_where_their_text_ends() {
        let replay = replay_of("one \\\r\n\x1b[31mtwo\x1b[m\r\n\r\n$");
        let erased: Vec<_> = replay.split("G\x1b[K").filter_map(|row| row.rsplit('[').next()).take(4).collect();
        assert_eq!(erased, ["6", "4", "1", "2"], "{replay:?}");
    }

    #[test]
    fn what_was_cleared_stays_gone() {
        assert!(!replay_of("secret\r\n\n\n\n\nsecret\x1b[H\x1b[2J\x1b[3J").contains("secret"));
    }

    #[test]
    fn questions_are_not_asked_again() {
        assert_eq!(replay_of("a\x1b[6n\x1b[c\x1b]11;?\x07\x07"), replay_of("a"));
    }

    #[test]
    fn the_mouse_and_the_keypad_stay_as_the_program_set_them() {
        assert!(replay_of("\x1b=\x1b[?1006;1003h\x1b[?1002h").ends_with("\x1b[?66h\x1b[?1002h\x1b[?1006h"));
        assert_eq!(replay_of("\x1b=\x1b[?1006;1002h\x1b[?1000;1006l\x1b>"), replay_of(""));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_viewer_who_comes_at_any_byte_ends_up_seeing_the_same(
            lines in prop::collection::vec("(\x1b\\[1;31m|\x1b\\[38;2;1;2;3m|\x1b\\[m|\x1b\\[\\?1000h|[a-c:한]){0,9}", 1..12),
            at: prop::sample::Index,
        ) {
            let output = lines.join("\r\n").into_bytes();
            let (before, after) = output.split_at(at.index(output.len() + 1));
            let mut viewer = fed(&replayed(&fed(before)));
            viewer.feed(after);
            prop_assert_eq!(replayed(&viewer), replayed(&fed(&output)));
        }

        #[test]
        fn any_output_can_be_replayed(output in prop::collection::vec(prop_oneof![Just(0x1b), Just(b'['), any::<u8>()], 0..200)) {
            let screen = fed(&output);
            prop_assert_eq!(fed(&replayed(&screen)).input_modes, screen.input_modes);
        }
    }
}
