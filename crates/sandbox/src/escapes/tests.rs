use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::parser::MAX_SEQUENCE;
use super::*;

fn new_filter(reads_utf8: bool, allows_all: bool) -> EscapeFilter {
    EscapeFilter {
        parser: Parser::new(reads_utf8),
        display: Display::default(),
        allows_all,
    }
}

fn filtered(input: impl AsRef<[u8]>) -> Vec<u8> {
    new_filter(true, false).filter(input.as_ref())
}

fn reset_after(input: &str, allows_all: bool) -> String {
    let mut filter = new_filter(true, allows_all);
    filter.filter(input.as_bytes());
    let reset = String::from_utf8(filter.reset_all()).unwrap();
    assert!(filter.reset_all().is_empty(), "{input:?}");
    reset
}

#[test]
fn a_list_of_modes_loses_only_those_that_are_not_allowed() {
    assert_eq!(
        filtered("\x1b[?1049;3;1042;01006h\x1b[2;4h"),
        b"\x1b[?1049;1006h\x1b[4h"
    );
}

#[test]
fn a_number_cannot_be_disguised() {
    for input in [
        "\x1b[021t",
        "\x1b[4294967310t",
        "\x1b[14:21t",
        "\x1b[;21t",
        "\x1b[1?t",
        "\x1b]052;c;eA==\x07",
    ] {
        assert_eq!(filtered(input), b"", "{input:?}");
    }
}

#[test]
fn a_sequence_has_a_greatest_length() {
    let title = |length| format!("\x1b]0;{}\x07", "x".repeat(length - 2));
    assert_eq!(
        filtered(title(MAX_SEQUENCE)),
        title(MAX_SEQUENCE).as_bytes()
    );
    assert_eq!(filtered(title(MAX_SEQUENCE + 1) + "next"), b"next");
    assert_eq!(
        filtered(format!("\x1b[{}mnext", "1;".repeat(MAX_SEQUENCE))),
        b"next"
    );
}

#[test]
fn a_byte_of_a_character_is_a_control_only_in_another_encoding() {
    assert_eq!(filtered("Ý52;c;"), "Ý52;c;".as_bytes());
    assert_eq!(
        new_filter(false, false).filter("Ý52;c;".as_bytes()),
        b"\xc3?52;c;"
    );
    assert_eq!(filtered(b"caf\xe9 \xe9\xe8!"), b"caf\xe9 \xe9\xe8!");
}

#[test]
fn the_consoles_palette_commands_hide_nothing_after_them() {
    assert_eq!(filtered("\x1b]Rone \x1b]P1ff0000two"), b"one two");
}

#[test]
fn only_what_is_left_changed_is_reset() {
    for (input, reset) in [
        ("plain\r\n", ""),
        (
            "\x1b[31mred\x1b[m\x1b[?1049h\x1b[?25l\x1b[>1u\x1b[<u\x1b[?25h\x1b[?1049l",
            "",
        ),
        ("\x1b[38;5;0m", "\x1b[0m"),
        ("\x1b[8m\x1b7\x1b[m\x1b8", "\x1b[0m"),
        ("\x1b[8m\x1b[?1049h\x1b[m", "\x1b[?1049l\x1b[0m"),
        (
            "\x1b[>1u\x1b[?1049h\x1b[>1u\x1b[>3u",
            "\x1b[<2u\x1b[?1049l\x1b[<1u",
        ),
        (
            "\x1b[?1003;2026h\x1b[?7l\x1b=",
            "\x1b[?7h\x1b[?2026l\x1b[?1003l\x1b>",
        ),
        ("\x1b]8;;https://example.com/;\x07", "\x1b]8;;\x1b\\"),
        ("\x1b]10;black\x07\x1b]0;unfinished", ""),
    ] {
        assert_eq!(reset_after(input, false), reset, "{input:?}");
    }
    assert_eq!(
        reset_after("\x1b]10;black\x07\x1bP", true),
        "\x18\x1b\\\x1b]104\x07\x1b]110\x07\x1b]111\x07"
    );
}

#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"\x1b", b"\x1b", b"\x1b[", b"\x1b]", b"\x1b]0;", b"\x1b\\", b"[", b"]", b"P", b"_", b"\\", b"\x07", b"\x18", b"\n",
    b"\0", b"\x7f", b"52;c;", b"21", b"?", b";", b"t", b"m", b"h", b"7", b"(", b"\xc2", b"\x9b", b"\x9c", b"\x9d",
    b"\xe0", b"\x82", b"\xa0", b"\xf0",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 3000, ..Default::default() })]

    #[test]
    fn the_output_is_clean_however_the_input_is_cut(pieces in prop::collection::vec(select(PIECES), 0..24)) {
        let input = pieces.concat();
        let output = filtered(&input);
        let mut filter = new_filter(true, false);
        let bytewise: Vec<u8> = input.iter().flat_map(|&byte| filter.filter(&[byte])).collect();
        prop_assert_eq!(&bytewise, &output);

        for chunk in output.utf8_chunks() {
            let has_control = chunk.valid().contains(|c| matches!(c, '\x18' | '\u{80}'..='\u{9f}'));
            prop_assert!(!has_control);
            prop_assert!(chunk.invalid().iter().all(|&byte| byte >= 0xa0));
        }
        for sequence in output.split(|&byte| byte == parser::ESC).skip(1) {
            let starts = [&b"]52"[..], b"[21t", b"P", b"_"];
            prop_assert!(!sequence.is_empty() && !starts.iter().any(|start| sequence.starts_with(start)));
        }
        // What follows the output is read as text, and a second pass finds nothing to drop.
        let followed = [&output[..], b"x"].concat();
        prop_assert_eq!(filtered(&followed), followed);
    }
}
