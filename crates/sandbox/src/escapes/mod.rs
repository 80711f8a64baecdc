//! Filters what a command sends to the user's terminal.
//!
//! Terminals disagree on where a malformed sequence ends. So no control reaches one as it arrives: each
//! sequence is parsed whole, judged by the allow-list in `allowed`, and written anew. The terminal is therefore
//! never inside a sequence between two writes, and dropping one sequence cannot complete another.

mod allowed;
mod display;
mod parser;
#[cfg(test)]
mod tests;

use ringfence_policy::Policy;

use self::display::Display;
use self::parser::{Parser, Token};

pub struct EscapeFilter {
    parser: Parser,
    display: Display,
    /// The output is then only watched, so that the display can still be reset.
    allows_all: bool,
}

impl EscapeFilter {
    pub fn new(policy: &Policy) -> Self {
        let allows_all = policy.terminal_escapes.is_some() || policy.is_unconfined();
        Self {
            parser: Parser::new(terminal_reads_utf8()),
            display: Display::default(),
            allows_all,
        }
    }

    /// What to show for the next piece of output. An unfinished sequence is held back.
    pub fn filter(&mut self, input: &[u8]) -> Vec<u8> {
        let mut output = Vec::with_capacity(input.len());
        self.parser.parse(input, &mut |token| {
            let allowed = allowed::part_of(&token);
            if self.allows_all {
                self.display.note(&token);
            } else if let Some(allowed) = allowed {
                self.display.note(&allowed);
                allowed.write_to(&mut output);
            }
        });
        if self.allows_all {
            input.to_vec()
        } else {
            output
        }
    }

    /// Undoes whatever would hide or garble the next lines. Empty if there is nothing to undo.
    pub fn reset_text(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        let was_inside_sequence = self.parser.cancel();
        if self.allows_all && was_inside_sequence {
            // CAN cancels a sequence, and ST ends a string where the terminal ignores CAN.
            output.extend(b"\x18\x1b\\");
        }
        self.display.reset_text(&mut output);
        output
    }

    /// For the end of the command: also leaves the alternate screen, and turns mouse and key reports off.
    pub fn reset_all(&mut self) -> Vec<u8> {
        let mut output = self.reset_text();
        self.display.reset_modes(&mut output);
        output
    }
}

/// Only a locale that names another encoding counts. Containers often have no locale, on a UTF-8 terminal.
fn terminal_reads_utf8() -> bool {
    let mut values = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let locale = values
        .find(|value| !value.is_empty())
        .unwrap_or_default()
        .to_ascii_lowercase();
    locale
        .split_once('.')
        .is_none_or(|(_, encoding)| encoding.starts_with("utf"))
}

impl Token<'_> {
    fn write_to(&self, output: &mut Vec<u8>) {
        match self {
            Self::Text(text) => output.extend_from_slice(text),
            Self::Control(byte) => output.push(*byte),
            Self::Escape(body) => {
                output.push(parser::ESC);
                output.extend_from_slice(body);
            }
            Self::Csi(csi) => {
                output.extend(b"\x1b[");
                output.extend(
                    csi.prefix
                        .bytes()
                        .chain(csi.parameters.bytes())
                        .chain(csi.command.bytes()),
                );
            }
            Self::Osc {
                body,
                ends_with_bell,
            } => {
                output.extend(b"\x1b]");
                output.extend_from_slice(body);
                output.extend(if *ends_with_bell {
                    &b"\x07"[..]
                } else {
                    b"\x1b\\"
                });
            }
        }
    }
}
