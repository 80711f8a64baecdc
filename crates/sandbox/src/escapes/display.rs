//! What a command has changed in the terminal, so that exactly that can be undone.

use std::collections::BTreeSet;
use std::mem::take;

use super::parser::{Csi, Token};

const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;

/// Private modes that bear on whether text can be read: reverse video, origin, wrapping, the cursor, left and
/// right margins, and synchronized output.
const TEXT_MODES: &[u32] = &[5, 6, 7, 25, 69, 2026];
/// Private modes that make the terminal send what a shell does not expect.
const INPUT_MODES: &[u32] = &[
    1, 9, 66, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2031, 2048, 7727,
];
const ON_BY_DEFAULT: &[u32] = &[7, 25];

/// What the terminal saves and restores along with the cursor.
#[derive(Clone, Copy, Default)]
struct Rendition {
    has_attributes: bool,
    has_other_charset: bool,
    is_shifted: bool,
}

#[derive(Default)]
pub struct Display {
    rendition: Rendition,
    /// All that was ever saved. Terminals differ in which sequences share a slot.
    saved: Rendition,
    /// The private modes that differ from their default.
    modes: BTreeSet<u32>,
    has_margins: bool,
    inserts: bool,
    has_open_link: bool,
    has_other_colours: bool,
    /// The mode by which it was entered.
    alternate_screen: Option<u32>,
    has_application_keypad: bool,
    modifies_other_keys: bool,
    /// The depth of kitty's stack of keyboard flags, on the main and on the alternate screen.
    keyboard_pushes: [u32; 2],
}

impl Rendition {
    fn add(&mut self, other: Self) {
        self.has_attributes |= other.has_attributes;
        self.has_other_charset |= other.has_other_charset;
        self.is_shifted |= other.is_shifted;
    }
}

impl Display {
    pub fn note(&mut self, token: &Token<'_>) {
        match token {
            Token::Control(SHIFT_OUT) | Token::Escape(b"n" | b"o") => {
                self.rendition.is_shifted = true
            }
            Token::Control(SHIFT_IN) => self.rendition.is_shifted = false,
            Token::Escape([b'(', charset @ ..]) => {
                self.rendition.has_other_charset = charset != b"B"
            }
            Token::Escape(b"7") => self.saved.add(self.rendition),
            Token::Escape(b"8") => self.rendition.add(self.saved),
            Token::Escape(b"=") => self.has_application_keypad = true,
            Token::Escape(b">") => self.has_application_keypad = false,
            Token::Csi(csi) => self.note_csi(csi),
            Token::Osc {
                body: [b'8', b';', rest @ ..],
                ..
            } => self.has_open_link = rest != b";",
            Token::Osc { body, .. } => {
                let is_about_colours = [&b"4;"[..], b"10;", b"11;"]
                    .iter()
                    .any(|start| body.starts_with(start));
                self.has_other_colours |= is_about_colours && !body.ends_with(b"?");
            }
            Token::Text(_) | Token::Control(_) | Token::Escape(_) => {}
        }
    }

    fn note_csi(&mut self, csi: &Csi<'_>) {
        let pushes = &mut self.keyboard_pushes[usize::from(self.alternate_screen.is_some())];
        match (csi.prefix, csi.command) {
            ("", "m") => self.rendition.has_attributes = csi.numbers().any(|number| number != 0),
            ("", "r") => self.has_margins = !csi.parameters.is_empty(),
            ("", "s") => self.saved.add(self.rendition),
            ("", "u") => self.rendition.add(self.saved),
            ("", "h" | "l") if csi.numbers().any(|mode| mode == 4) => {
                self.inserts = csi.command == "h"
            }
            ("?", "h" | "l") => {
                for mode in csi.numbers() {
                    self.note_mode(mode, csi.command == "h");
                }
            }
            (">", "m") => {
                self.modifies_other_keys = csi.numbers().nth(1).is_some_and(|level| level != 0)
            }
            (">", "u") => *pushes = pushes.saturating_add(1),
            // Emptying the stack also clears flags that were set without a push.
            ("=", "u") if csi.numbers().next() != Some(0) => *pushes = (*pushes).max(1),
            ("<", "u") => *pushes = pushes.saturating_sub(csi.numbers().next().unwrap_or(0).max(1)),
            _ => {}
        }
    }

    fn note_mode(&mut self, mode: u32, is_on: bool) {
        match mode {
            1048 | 1049 if is_on => self.saved.add(self.rendition),
            1048 | 1049 => self.rendition.add(self.saved),
            _ => {}
        }
        if matches!(mode, 47 | 1047 | 1049) {
            self.alternate_screen = if is_on { Some(mode) } else { None };
        } else if is_on == ON_BY_DEFAULT.contains(&mode) {
            self.modes.remove(&mode);
        } else if TEXT_MODES.contains(&mode) || INPUT_MODES.contains(&mode) {
            self.modes.insert(mode);
        }
    }

    pub fn reset_text(&mut self, output: &mut Vec<u8>) {
        let rendition = take(&mut self.rendition);
        let resets = [
            // New margins move the cursor to the top.
            (take(&mut self.has_margins), "\x1b7\x1b[r\x1b8"),
            (rendition.has_attributes, "\x1b[0m"),
            (rendition.has_other_charset, "\x1b(B"),
            (rendition.is_shifted, "\x0f"),
            (take(&mut self.inserts), "\x1b[4l"),
            (take(&mut self.has_open_link), "\x1b]8;;\x1b\\"),
            (
                take(&mut self.has_other_colours),
                "\x1b]104\x07\x1b]110\x07\x1b]111\x07",
            ),
        ];
        write_needed(&resets, output);
        self.reset_private_modes(TEXT_MODES, output);
    }

    pub fn reset_modes(&mut self, output: &mut Vec<u8>) {
        self.pop_keyboard_flags(output);
        if let Some(mode) = self.alternate_screen {
            output.extend(format!("\x1b[?{mode}l").bytes());
            // That may restore attributes.
            self.note_mode(mode, false);
            self.reset_text(output);
            self.pop_keyboard_flags(output);
        }
        self.reset_private_modes(INPUT_MODES, output);
        let resets = [
            (take(&mut self.has_application_keypad), "\x1b>"),
            (take(&mut self.modifies_other_keys), "\x1b[>4m"),
        ];
        write_needed(&resets, output);
    }

    fn pop_keyboard_flags(&mut self, output: &mut Vec<u8>) {
        let pushes = take(&mut self.keyboard_pushes[usize::from(self.alternate_screen.is_some())]);
        if pushes > 0 {
            output.extend(format!("\x1b[<{pushes}u").bytes());
        }
    }

    fn reset_private_modes(&mut self, modes: &[u32], output: &mut Vec<u8>) {
        for mode in modes {
            if self.modes.remove(mode) {
                let command = if ON_BY_DEFAULT.contains(mode) {
                    'h'
                } else {
                    'l'
                };
                output.extend(format!("\x1b[?{mode}{command}").bytes());
            }
        }
    }
}

fn write_needed(resets: &[(bool, &str)], output: &mut Vec<u8>) {
    for (is_needed, reset) in resets {
        if *is_needed {
            output.extend(reset.bytes());
        }
    }
}
