//! Questions on the terminal, as a person meets them.

use crate::support::*;

const READY: &str = "Type a letter and Enter:";

fn start_with_prompts(script: &str) -> Terminal {
    let screen = Terminal::new();
    std::fs::write(screen.0.workspace.join("script"), script).unwrap();
    screen.enter("$RINGFENCE run -a on-request -- bash script; echo status $?");
    screen
}

#[test]
fn yes_resumes_the_command_and_gives_it_the_terminal_back() {
    let screen = start_with_prompts("touch $OUT/a; echo resumed; read line; echo got $line");
    screen.prompt(READY);
    assert!(
        screen
            .text()
            .contains(&format!("write to {}?", screen.0.outside.display())),
        "{}",
        screen.text()
    );
    screen.enter("r");
    screen.shows("resumed");
    screen.enter("hello");
    screen.shows("got hello");
    screen.shows("status 0");
    screen.0.host("test -e $OUT/a").ok();
}

#[test]
fn no_and_control_c_deny() {
    for keys in [&["n", "Enter"][..], &["C-c"]] {
        let screen = start_with_prompts("touch $OUT/a");
        screen.prompt(READY);
        keys.iter().for_each(|key| screen.press(key));
        screen.shows("status 1");
        screen.enter("stty -a | grep -o ' icanon'");
        screen.shows(" icanon");
        screen.0.host("test ! -e $OUT/a").ok();
    }
}

#[test]
fn a_look_alike_and_type_ahead_grant_nothing() {
    let screen = start_with_prompts(&format!("printf '{READY} '; read fake; touch $OUT/a"));
    screen.prompt(READY);
    // The first answer goes to the command. The others arrive with it, or just as the real question does.
    screen.tmux(&["send-keys", "r", "Enter", "r", "Enter"]);
    screen.until("the question", |text| {
        text.contains("[n] no") && text.trim_end().ends_with(READY)
    });
    screen.0.host("test ! -e $OUT/a").ok();
    screen.enter("n");
    screen.shows("status 1");
}

#[test]
fn the_command_can_neither_hide_the_question_nor_write_over_it() {
    let screen = start_with_prompts(
        "printf '\\e(0\\e[8m\\e[1;2r\\e]0;'; touch $OUT/a & until test -e go; do sleep 0.02; done; echo intruder; touch said; wait $!",
    );
    screen.prompt(READY);
    screen
        .0
        .host("touch go; until test -e said; do sleep 0.02; done")
        .ok();
    let styled = screen.tmux(&["capture-pane", "-p", "-e"]);
    assert!(
        styled.contains("Ringfence: allow")
            && !styled.contains("intruder")
            && !styled.contains("[8m"),
        "{styled}"
    );
    screen.enter("o");
    screen.until("its output", |text| text.contains("intruder"));
}

#[test]
fn a_full_screen_program_is_made_to_redraw() {
    let screen =
        start_with_prompts("trap 'echo redrawn' WINCH; (touch $OUT/a); sleep 0.3; read; stty size");
    screen.prompt(READY);
    screen.enter("r");
    screen.shows("redrawn");
    screen.enter("");
    screen.shows("60 150");
}

#[test]
fn another_terminal_can_answer() {
    let screen = start_with_prompts("touch $OUT/a");
    screen.prompt(READY);
    screen.tmux(&["new-window", "$RINGFENCE approve"]);
    screen.prompt(READY);
    screen.enter("p");
    screen.shows("status 0");
    screen.shows("Ringfence: the question is closed.");
    assert!(
        screen
            .0
            .host("$RINGFENCE grants")
            .ok()
            .stdout
            .contains("--write")
    );
}
