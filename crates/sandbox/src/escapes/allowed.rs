//! The allow-list: what draws in the terminal's window, chooses how input is reported, or asks a question whose
//! answer holds no text that the command chose. The names are those of xterm's manual.

use super::parser::{Csi, Token};

/// NUL, BEL, BS, HT, LF, VT, FF, CR, SO and SI. Among the others, ENQ makes the terminal type its answerback text,
/// and CAN and SOH start the file transfers of ZMODEM and Kermit.
const CONTROLS: &[u8] = b"\x00\x07\x08\t\n\x0b\x0c\r\x0e\x0f";

/// For DECSET and DECRST.
#[rustfmt::skip]
const PRIVATE_MODES: &[u32] = &[
    // How keys and pastes are reported.
    1, 66, 67, 1034, 1036, 1039, 2004, 7727,
    // How the mouse and the focus are reported.
    9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016,
    // Reports of a new colour scheme or size.
    2031, 2048,
    // Reverse video, wrapping, the cursor, margins, synchronized output.
    5, 7, 12, 25, 45, 69, 2026, 2027,
    // The alternate screen.
    47, 1047, 1048, 1049,
];

/// For SM and RM: insertion, and screen's cursor visibility.
const MODES: &[u32] = &[4, 34];

/// Of the window operations, only reports of the size, and saving and restoring the title.
const WINDOW_OPERATIONS: &[u32] = &[14, 16, 18, 22, 23];

/// What may pass of `token`. A list of modes loses those that are not allowed.
pub fn part_of<'a>(token: &Token<'a>) -> Option<Token<'a>> {
    let is_allowed = match token {
        Token::Text(_) => true,
        Token::Control(byte) => CONTROLS.contains(byte),
        Token::Escape(body) => allows_escape(body),
        Token::Csi(csi) => match (csi.prefix, csi.command) {
            ("", "h" | "l") => return only_modes(csi, MODES),
            ("?", "h" | "l") => return only_modes(csi, PRIVATE_MODES),
            _ => allows_csi(csi),
        },
        Token::Osc { body, .. } => allows_osc(body),
    };
    if is_allowed {
        Some(token.clone())
    } else {
        None
    }
}

fn only_modes<'a>(csi: &Csi<'a>, allowed: &[u32]) -> Option<Token<'a>> {
    let modes: Vec<_> = csi
        .numbers()
        .filter(|mode| allowed.contains(mode))
        .map(|mode| mode.to_string())
        .collect();
    if modes.is_empty() {
        return None;
    }
    Some(Token::Csi(Csi {
        parameters: modes.join(";").into(),
        ..csi.clone()
    }))
}

fn allows_escape(body: &[u8]) -> bool {
    match body {
        // Save and restore the cursor, index, set a tab stop, the keypad's mode, reset, screen's visual bell.
        [b'7' | b'8' | b'D' | b'E' | b'M' | b'H' | b'=' | b'>' | b'c' | b'g'] => true,
        // ASCII or line drawing, as G0 or G1.
        [b'(' | b')', b'B' | b'0'] => true,
        _ => false,
    }
}

fn allows_csi(csi: &Csi<'_>) -> bool {
    let first = csi.numbers().next().unwrap_or(0);
    match (csi.prefix, csi.command) {
        // Move, save and restore the cursor.
        (
            "",
            "A" | "B" | "C" | "D" | "E" | "F" | "G" | "H" | "I" | "Z" | "`" | "a" | "d" | "e" | "f"
            | "s" | "u",
        ) => true,
        // Insert, delete, erase, repeat, scroll; fill, erase and copy a rectangle.
        ("", "@" | "J" | "K" | "L" | "M" | "P" | "S" | "T" | "X" | "b" | "$x" | "$z" | "$v") => {
            true
        }
        ("?", "J" | "K") => true,
        // Attributes, margins, tab stops, the cursor's shape, soft reset.
        ("", "m" | "r" | "g" | " q" | "!p") => true,
        // xterm's and kitty's extended key reports.
        (">" | "?", "m") | (">", "n") | ("<" | "=" | ">" | "?", "u") => true,
        // Ask for the terminal's kind and version, or for a mode.
        ("" | ">", "c") | (">", "q") | ("" | "?", "$p") => true,
        // Ask for the status, the cursor's position, or the colour scheme.
        ("" | "?", "n") => matches!(first, 5 | 6 | 996),
        ("", "t") => WINDOW_OPERATIONS.contains(&first),
        _ => false,
    }
}

fn allows_osc(body: &[u8]) -> bool {
    let fields: Vec<&[u8]> = body.splitn(3, |&byte| byte == b';').collect();
    match fields[..] {
        // The title, which the command cannot have reported back.
        [b"0" | b"1" | b"2", _, ..] => true,
        // A link to the web, or the end of a link. Other schemes start programs on the host.
        [b"8", _, url] => {
            url.is_empty() || url.starts_with(b"https://") || url.starts_with(b"http://")
        }
        // Ask for a colour. A colour that was set would outlast the command, and could hide text.
        [b"10" | b"11" | b"12", b"?"] => true,
        [b"4", index, b"?"] => index.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}
