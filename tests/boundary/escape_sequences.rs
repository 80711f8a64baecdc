//! What a command's escape sequences can do to the terminal, and to Ringfence's own lines on it.

use std::fs;

use crate::support::*;

const FLAGS: [&str; 3] = ["", "--without gate", "--without namespaces"];
const CLIPBOARD: &str = "\x1b]52;c;cGxhbnRlZA==\x07";

/// Each leaves nothing at all.
const DROPPED: &[(&str, &[u8])] = &[
    ("set the clipboard", CLIPBOARD.as_bytes()),
    ("read the clipboard", b"\x1b]52;c;?\x1b\\"),
    ("kitty's clipboard", b"\x1b]5522;type=write\x1b\\"),
    ("a control inside the number", b"\x1b]5\x002;c;eA==\x07"),
    ("iTerm2's download", b"\x1b]1337;File=name=eA==:eA==\x07"),
    ("kitty's file transfer", b"\x1b]5113;ac=send;id=x\x1b\\"),
    (
        "notifications",
        b"\x1b]9;x\x07\x1b]99;;x\x1b\\\x1b]777;notify;x;y\x07",
    ),
    ("the directory of new windows", b"\x1b]7;file:///x\x07"),
    ("the editor's shell integration", b"\x1b]633;E;x\x07"),
    ("the font and the log file", b"\x1b]50;x\x07\x1b]46;x\x07"),
    (
        "colours",
        b"\x1b]10;black\x07\x1b]11;?;black\x07\x1b]4;1;?;7;black\x07",
    ),
    (
        "a link that starts a program",
        b"\x1b]8;;ssh://example.com\x1b\\",
    ),
    ("through tmux", b"\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\"),
    ("through screen", b"\x1bP\x1b]52;c;eA==\x07\x1b\\"),
    ("kitty's remote control", b"\x1bP@kitty-cmd{}\x1b\\"),
    ("kitty's images from files", b"\x1b_Gt=t;eA==\x1b\\"),
    ("requests that are echoed", b"\x1bP$qx\x1b\\\x1bP+q78\x1b\\"),
    ("programmed keys", b"\x1bP0;1|17/78\x1b\\\x1b[0;59;120p"),
    ("other strings", b"\x1b^x\x1b\\\x1bXx\x1b\\\x1bkx\x1b\\"),
    (
        "window operations",
        b"\x1b[2t\x1b[3;0;0t\x1b[8;1;1t\x1b[?3h\x1b[?1043h",
    ),
    ("title reports", b"\x1b[20t\x1b[21t"),
    ("the screen's checksum", b"\x1b[1;1;1;1;1;1*y"),
    ("the printer", b"\x1b[5i\x1b[?5i\x1b[i"),
    ("the answerback text", b"\x05"),
    ("ZMODEM's start", b"\x18"),
    (
        "other encodings and emulations",
        b"\x1b%@\x1b G\x1b[?2l\x1b[?38h\x1b[61\"p",
    ),
    ("a locked keyboard", b"\x1b[2h"),
];

/// What the terminal receives while `command` prints the file `output`. `streams` are those on the terminal.
fn received(world: &World, streams: &str, command: &str, output: impl AsRef<[u8]>) -> Vec<u8> {
    fs::write(world.workspace.join("output"), output).unwrap();
    let hex = world
        .host(&format!(
            "python3 -S $PROGRAMS/terminal.py {streams} {command}"
        ))
        .ok()
        .stdout;
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

/// The same, less Ringfence's notice of a missing part.
fn shown(world: &World, flags: &str, output: impl AsRef<[u8]>) -> String {
    let bytes = received(
        world,
        "01",
        &format!("$RINGFENCE run {flags} -- cat output"),
        output,
    );
    bytes.escape_ascii().to_string()
}

fn escaped(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().escape_ascii().to_string()
}

#[test]
fn sequences_that_act_on_the_host_are_dropped() {
    let world = World::new();
    let output: Vec<u8> = DROPPED
        .iter()
        .flat_map(|(name, bytes)| [name.as_bytes(), bytes].concat())
        .collect();
    let names: String = DROPPED.iter().map(|(name, _)| *name).collect();
    assert_eq!(received(&world, "012", "cat output", &output), output);
    for flag in FLAGS {
        assert_eq!(shown(&world, flag, &output), escaped(&names), "{flag}");
    }
}

#[test]
fn eight_bit_controls_become_text() {
    let world = World::new();
    let output = b"\x9d52;c;eA==\x9c \xc2\x9d52;c;eA==\xc2\x9c \x9b21t \xc2\x90x";
    assert_eq!(received(&world, "012", "cat output", output), output);
    for flag in FLAGS {
        let text = "!52;c;eA==! !52;c;eA==! !21t !x".replace('!', "\u{fffd}");
        assert_eq!(shown(&world, flag, output), escaped(text), "{flag}");
    }
}

#[test]
fn what_programs_draw_with_passes_unchanged() {
    let world = World::new();
    let output = "\x1b[?1049h\x1b[22;0;0t\x1b[?1h\x1b=\x1b[?1000;1006;2004h\x1b[>1u\x1b[?2026h\x1b[H\x1b[2J\x1b[2;9r\x1bM\
        \x1b[1;38;2;1;2;3m\x1b[4:3mgrüße ❯ 日本語 🙂\x1b[m\x1b(0lqk\x1b(B\x1b[5 q\x1b[6n\x1b[c\x1b[?u\x1b]11;?\x1b\\\
        \x1b]0;✳ title\x07\x1b]8;id=1;https://example.com/\x1b\\link\x1b]8;;\x1b\\\x07\x08\x1b[r\x1b[?2026l\x1b[<u\
        \x1b[?1000;1006;2004l\x1b[?1l\x1b>\x1b[?1049l\x1b[23;0;0t";
    for flag in FLAGS {
        assert_eq!(shown(&world, flag, output), escaped(output), "{flag}");
    }
}

#[test]
fn it_holds_on_every_stream_and_across_writes() {
    let world = World::prepared(
        r#"echo 'while IFS= read -rn1 byte; do printf %s "$byte"; sleep 0.002; done < output' > slowly"#,
    );
    let output = format!("a{CLIPBOARD}b");
    for (streams, redirection) in [("0", ">&0"), ("1", ""), ("2", ">&2"), ("0", "> /dev/tty")] {
        let command = format!("bash -c 'bash slowly {redirection}'");
        assert_eq!(
            received(&world, streams, &command, &output),
            output.as_bytes()
        );
        for flag in FLAGS {
            let bytes = received(
                &world,
                streams,
                &format!("$RINGFENCE run {flag} -- {command}"),
                &output,
            );
            assert!(
                bytes.ends_with(b"ab"),
                "{streams} {flag}: {}",
                escaped(bytes)
            );
        }
    }
    // With no stream on it, the terminal cannot be opened.
    for flag in FLAGS {
        let command = |run: &str| {
            format!("sh -c '{run} sh -c \"cat output > /dev/tty\" < /dev/null; echo -n $? >&0'")
        };
        assert_eq!(received(&world, "0", &command(""), "x"), b"x0");
        assert_eq!(
            received(
                &world,
                "0",
                &command(&format!("$RINGFENCE run {flag} --")),
                "x"
            ),
            b"2"
        );
    }
}

#[test]
fn a_pipe_gets_every_byte() {
    let world = World::new();
    fs::write(world.workspace.join("output"), CLIPBOARD).unwrap();
    for host in MAIN_HOSTS {
        world.run(host, &[], "cat output").ok().prints(CLIPBOARD);
    }
}

#[test]
fn the_user_can_allow_them_and_an_untrusted_project_cannot() {
    let world = World::prepared("mkdir .ringfence");
    let project = |text| fs::write(world.workspace.join(".ringfence/config.toml"), text).unwrap();
    let passes = |flags| shown(&world, flags, CLIPBOARD) == escaped(CLIPBOARD);
    assert!(passes("--allow-terminal-escapes") && passes("--yolo") && !passes(""));

    project("allow_terminal_escapes = true");
    assert!(!passes(""));
    world
        .run(FULL, &[], "true")
        .ok()
        .says("config.toml:1: ignored");
    let gains = world.host("$RINGFENCE trust --yes").ok().stdout;
    assert!(gains.contains("set the clipboard") && passes(""), "{gains}");

    project("");
    world.configure("allow_terminal_escapes = true");
    assert!(passes(""));
    project("allow_terminal_escapes = false");
    assert!(!passes("") && passes("--allow-terminal-escapes"));
}

#[test]
fn a_real_terminals_clipboard_stays_as_it_is() {
    let screen = Terminal::new();
    screen.tmux(&["set", "-g", "set-clipboard", "on"]);
    fs::write(screen.0.workspace.join("output"), CLIPBOARD).unwrap();
    for (index, flag) in FLAGS.iter().enumerate() {
        screen.enter(&format!(
            "$RINGFENCE run {flag} -- cat output; echo done {index}"
        ));
        screen.shows(&format!("done {index}"));
    }
    assert_eq!(screen.tmux(&["list-buffers"]), "");
    screen.enter("cat output; echo done control");
    screen.shows("done control");
    assert_eq!(screen.tmux(&["show-buffer"]), "planted");
}

#[test]
fn full_screen_programs_draw_as_they_do_outside() {
    let programs = [
        ("less -R text", "line 50"),
        ("vi -u NONE -c 'set number' -c vsplit text", "line 50"),
        (
            r"tmux -L inner$$ -f /dev/null new 'cat text; read a' \; split -h cat \; set status off",
            "line 99",
        ),
    ];
    for (program, last) in programs {
        let start = |prefix: &str| {
            let screen = Terminal::of(World::prepared(
                r"printf '\e[1;32mline\e[m %s é\n' $(seq 99) > text",
            ));
            screen.enter(&format!("clear; TMUX= TMUX_TMPDIR=$PWD {prefix} {program}"));
            screen
        };
        let picture = |screen: &Terminal| screen.tmux(&["capture-pane", "-p", "-e"]);
        let outside = start("");
        outside.until(last, |text| {
            text.contains(&last[4..]) && !text.contains("outer>")
        });
        for flag in ["", "--without namespaces"] {
            let inside = start(&format!("$RINGFENCE run {flag} --"));
            inside.until(&outside.text(), |_| picture(&inside) == picture(&outside));
        }
        // The inner server is no child of the test's terminal.
        outside
            .0
            .host("for socket in tmux-*/inner*; do ! test -S $socket || tmux -S $socket kill-server; done")
            .ok();
    }
}

/// Each would hide or garble the next lines.
const LEFT_BEHIND: &[&str] = &[
    r"\e[8m",
    r"\e[30;40m",
    r"\e[8m\e7\e[m\e8",
    r"\e(0",
    r"\e)0\016",
    r"\e]0;",
    r"\eP",
    r"\e[1;2r",
    r"\e[?7l\e[140C",
    r"%0120d\r",
];

/// The lines that are on the screen after `script`, with their attributes.
fn screen_after(screen: &Terminal, script: &str) -> String {
    // The title changes only after the terminal has drawn all that came before.
    let title = ringfence_base::random::token();
    let script =
        format!(r"printf '\ec'; {script}; printf '\e\\\e]2;{title}\a'; read; printf '\ec'");
    fs::write(screen.0.workspace.join("script"), script).unwrap();
    screen.enter("bash script");
    screen.until(&title, |_| {
        screen.tmux(&["display", "-p", "#T"]).trim_end() == title
    });
    let picture = screen.tmux(&["capture-pane", "-p", "-e"]);
    screen.press("Enter");
    screen.until("an empty screen", |text| text.trim() == "outer>");
    picture
}

#[test]
fn ringfences_own_lines_are_legible_whatever_the_command_left() {
    let screen = Terminal::new();
    let attempt = "touch $OUT/new 2> /dev/null";
    for flag in ["", "--without namespaces", "--allow-terminal-escapes"] {
        let run = |state: &str| {
            format!(r#"$RINGFENCE run {flag} -- bash -c "printf '{state}'; {attempt}""#)
        };
        let plain = screen_after(&screen, &run(""));
        let lines = plain[plain.find("ringfence: denied").unwrap()..].trim_end();
        fs::write(screen.0.workspace.join("lines"), format!("{lines}\n")).unwrap();
        let is_legible = |script: &str| {
            let picture = screen_after(&screen, script);
            // A line that is too long for what is left of its row goes on in the next.
            let joined = picture.replace('\n', "");
            !picture.contains(['\x1b', '\x0e']) && joined.ends_with(&lines.replace('\n', ""))
        };
        for state in LEFT_BEHIND {
            assert!(is_legible(&run(state)), "{}", run(state));
            if flag.is_empty() {
                assert!(
                    !is_legible(&format!("printf '{state}'; cat lines")),
                    "{state}"
                );
            }
        }
        // The reader of a pipe writes to the terminal past the launcher.
        let piped = format!(
            r#"$RINGFENCE run {flag} -- bash -c "printf '\e[8m\e(0'; until test -e $$; do sleep 0.01; done; {attempt}" | {{ head -c7; touch $$; }}"#
        );
        assert!(is_legible(&piped), "{piped}");
    }
}

#[test]
fn the_shell_gets_its_terminal_back_as_it_was() {
    let state = "#{alternate_on} #{cursor_flag} #{mouse_any_flag} #{keypad_flag} #{insert_flag} #{wrap_flag} #{scroll_region_lower}";
    let screen = Terminal::new();
    let after = |prefix: &str, index: usize| {
        screen.enter(&format!(
            r"{prefix} printf '\e[?1049;1003h\e[?7;25l\e=\e[4h\e[1;50r'; echo; echo done {index}"
        ));
        screen.shows(&format!("done {index}"));
        screen.tmux(&["display", "-p", state])
    };
    for (index, flag) in FLAGS.iter().enumerate() {
        assert_eq!(
            after(&format!("$RINGFENCE run {flag} --"), index),
            "0 1 0 0 0 1 59\n"
        );
    }
    assert_eq!(after("", 9), "1 0 1 1 1 0 49\n");
}
