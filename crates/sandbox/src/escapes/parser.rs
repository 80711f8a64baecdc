//! Splits a terminal's input into text, control characters and sequences, as ECMA-48 defines them.

use std::borrow::Cow;

pub const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
const CAN: u8 = 0x18;
const SUB: u8 = 0x1a;
const DEL: u8 = 0x7f;
/// The C1 form of `ESC \`.
const ST: u8 = 0x9c;

/// A longer sequence is dropped. The longest in use are links, which terminals cut off at about 2,000 bytes.
pub const MAX_SEQUENCE: usize = 4096;

#[derive(Clone, Debug)]
pub enum Token<'a> {
    /// Holds no control character.
    Text(&'a [u8]),
    Control(u8),
    /// What follows `ESC`.
    Escape(&'a [u8]),
    Csi(Csi<'a>),
    /// `body` holds no control character.
    Osc {
        body: &'a [u8],
        ends_with_bell: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Csi<'a> {
    /// One of `<`, `=`, `>` and `?`, or empty.
    pub prefix: &'a str,
    /// Digits, colons and semicolons.
    pub parameters: Cow<'a, str>,
    /// The intermediate bytes and the final one.
    pub command: &'a str,
}

impl<'a> Csi<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        let body = str::from_utf8(body).ok()?;
        let (prefix, rest) = body.split_at(usize::from(body.starts_with(['<', '=', '>', '?'])));
        let (parameters, command) = rest.split_at(rest.find(|c| !matches!(c, '0'..=';'))?);
        Some(Self {
            prefix,
            parameters: parameters.into(),
            command,
        })
    }

    /// An omitted parameter is 0. One that is not a plain number is `u32::MAX`, which means nothing.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.parameters.split(';').map(|text| {
            if text.is_empty() {
                0
            } else {
                text.parse().unwrap_or(u32::MAX)
            }
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ground,
    Escape,
    Csi,
    Osc,
    /// After an `ESC` that may be the first half of the terminator.
    OscEscape,
    /// DCS, SOS, PM, APC, or screen's window title. None is reported.
    OtherString,
}

pub struct Parser {
    reads_utf8: bool,
    /// The start of a UTF-8 character.
    partial: Vec<u8>,
    state: State,
    body: Vec<u8>,
    is_too_long: bool,
}

type Sink<'a> = &'a mut dyn FnMut(Token<'_>);

impl Parser {
    pub fn new(reads_utf8: bool) -> Self {
        Self {
            reads_utf8,
            partial: Vec::new(),
            state: State::Ground,
            body: Vec::new(),
            is_too_long: false,
        }
    }

    /// Drops an unfinished sequence, and returns whether there was one.
    pub fn cancel(&mut self) -> bool {
        let was_inside = self.state != State::Ground;
        self.enter(State::Ground);
        was_inside
    }

    pub fn parse(&mut self, mut input: &[u8], sink: Sink<'_>) {
        while let Some(&byte) = input.first() {
            let mut length = 0;
            if self.state == State::Ground && self.partial.is_empty() {
                length = input
                    .iter()
                    .take_while(|byte| (b' '..DEL).contains(byte))
                    .count();
            }
            if length > 0 {
                sink(Token::Text(&input[..length]));
            } else {
                self.decode(byte, sink);
            }
            input = &input[length.max(1)..];
        }
    }

    /// Tells a byte of a UTF-8 character from a C1 control, which has the same values.
    fn decode(&mut self, byte: u8, sink: Sink<'_>) {
        if self.partial.is_empty() && (byte.is_ascii() || !self.reads_utf8) {
            return self.take_byte(byte, sink);
        }
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.push(byte);
        match str::from_utf8(&bytes) {
            // The character is not complete yet.
            Err(error) if error.error_len().is_none() => {
                self.partial = bytes;
                return;
            }
            // A C1 control, encoded as UTF-8.
            Ok(_) if bytes[0] == 0xc2 && byte < 0xa0 => self.take_byte(byte, sink),
            Ok(_) => self.take_text(&bytes, sink),
            Err(_) if bytes.len() == 1 => self.take_byte(byte, sink),
            Err(_) => {
                for &stray in &bytes[..bytes.len() - 1] {
                    self.take_byte(stray, sink);
                }
                return self.decode(byte, sink);
            }
        }
        // Keeps the allocation.
        bytes.clear();
        self.partial = bytes;
    }

    fn take_byte(&mut self, byte: u8, sink: Sink<'_>) {
        match (self.state, byte) {
            (State::OscEscape, b'\\') | (State::Osc, BEL | ST) => {
                if !self.is_too_long {
                    sink(Token::Osc {
                        body: &self.body,
                        ends_with_bell: byte == BEL,
                    });
                }
                self.enter(State::Ground);
            }
            (State::OscEscape, _) => {
                self.enter(State::Escape);
                self.take_byte(byte, sink);
            }
            (State::Osc, ESC) => self.state = State::OscEscape,
            (_, ESC) => self.enter(State::Escape),
            (_, CAN | SUB) | (State::OtherString, ST) => self.enter(State::Ground),
            // No C1 control starts a sequence here: in text of another encoding, that would hide what follows.
            (_, 0x80..0xa0) => self.take_text(
                if self.reads_utf8 {
                    "\u{fffd}".as_bytes()
                } else {
                    b"?"
                },
                sink,
            ),
            (_, 0xa0..) => self.take_text(&[byte], sink),
            (State::OtherString, _) | (State::Osc, ..b' ') | (_, DEL) => {}
            (_, ..b' ') => sink(Token::Control(byte)),
            (State::Ground, _) => sink(Token::Text(&[byte])),
            (State::Escape, b'[') if self.body.is_empty() => self.enter(State::Csi),
            (State::Escape, b']') if self.body.is_empty() => self.enter(State::Osc),
            (State::Escape, b'P' | b'X' | b'^' | b'_' | b'k') if self.body.is_empty() => {
                self.enter(State::OtherString)
            }
            (State::Escape, ..b'0') | (State::Csi, ..b'@') => self.collect(&[byte]),
            (State::Escape | State::Csi, _) => self.finish(byte, sink),
            (State::Osc, _) => {
                self.collect(&[byte]);
                // The Linux console's two palette commands have no terminator.
                if matches!(self.body[..], [b'R'] | [b'P', _, _, _, _, _, _, _]) {
                    self.enter(State::Ground);
                }
            }
        }
    }

    fn take_text(&mut self, text: &[u8], sink: Sink<'_>) {
        match self.state {
            State::Osc => self.collect(text),
            State::OtherString => {}
            State::Ground | State::Escape | State::Csi | State::OscEscape => {
                self.enter(State::Ground);
                sink(Token::Text(text));
            }
        }
    }

    fn finish(&mut self, last: u8, sink: Sink<'_>) {
        self.collect(&[last]);
        let token = match self.state {
            _ if self.is_too_long => None,
            State::Csi => Csi::parse(&self.body).map(Token::Csi),
            _ => Some(Token::Escape(&self.body)),
        };
        if let Some(token) = token {
            sink(token);
        }
        self.enter(State::Ground);
    }

    fn collect(&mut self, bytes: &[u8]) {
        self.is_too_long |= self.body.len() + bytes.len() > MAX_SEQUENCE;
        if !self.is_too_long {
            self.body.extend_from_slice(bytes);
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.body.clear();
        self.is_too_long = false;
    }
}
