//! The sandbox's own terminal, as a person meets it.

use crate::support::*;

const FLAGS: [&str; 3] = ["", "--without gate", "--without namespaces"];

#[test]
fn an_interactive_shell_has_job_control() {
    for flag in FLAGS {
        let screen = Terminal::inner_shell(flag);
        screen.enter("sleep 600 & (echo started; exec cat)");
        screen.shows("started");
        screen.press("C-z");
        screen.until("Stopped", |text| {
            text.contains("Stopped") && text.trim_end().ends_with("inner>")
        });
        screen.enter("fg");
        screen.enter("twice");
        screen.until("cat's copy", |text| {
            text.matches("twice").count() >= 2 && text.contains("\n( echo started")
        });
        screen.press("C-c");
        screen.prompt("inner>");
        screen.enter("echo status $? running $(jobs -r | wc -l) > /dev/tty; exit 3");
        screen.shows("status 130 running 1");
        screen.prompt("outer>");
        screen.enter("echo status $?");
        screen.shows("status 3");
    }
}

#[test]
fn the_sandbox_itself_can_be_suspended_resumed_and_interrupted() {
    for flag in FLAGS {
        let screen = Terminal::new();
        screen.enter(&format!(
            "$RINGFENCE run {flag} -- sh -c 'echo started; while read a; do echo got $a; done'"
        ));
        screen.shows("started");
        screen.enter("first");
        screen.shows("got first");
        screen.press("C-z");
        screen.until("Stopped", |text| {
            text.contains("Stopped") && text.trim_end().ends_with("outer>")
        });
        screen.enter("fg");
        screen.enter("second");
        screen.shows("got second");
        screen.press("C-c");
        screen.prompt("outer>");
        screen.enter("echo status $?");
        screen.shows("status 130");
    }
}

#[test]
fn a_resize_reaches_the_command() {
    for flag in FLAGS {
        let screen = Terminal::new();
        screen.enter(&format!("$RINGFENCE run {flag} -- bash -c 'trap \"stty size\" WINCH; stty size; while sleep 0.05; do :; done'"));
        screen.shows("60 150");
        screen.tmux(&["resize-window", "-x", "160", "-y", "33"]);
        screen.shows("33 160");
    }
}

#[test]
fn a_full_screen_editor_works() {
    for flag in FLAGS {
        let screen = Terminal::new();
        screen.enter(&format!("$RINGFENCE run {flag} -- vi -u NONE file"));
        screen.shows("~");
        screen.enter("otyped");
        screen.press("Escape");
        screen.enter(":wq");
        screen.prompt("outer>");
        screen.0.host("cat file").prints("one\ntyped\n\n");
    }
}

#[test]
fn the_terminal_is_restored_after_a_crash() {
    let screen = Terminal::new();
    // dash, unlike bash, would not repair the terminal itself.
    screen.enter("dash -c 'a=$(stty -g); $RINGFENCE run -- sh -c \"stty raw -echo; kill -SEGV \\$\\$\"; [ $a = $(stty -g) ] && echo restored'");
    screen.shows("restored");
}

#[test]
fn a_pipeline_shares_the_keyboard() {
    let screen = Terminal::new();
    screen.enter("$RINGFENCE run -- sh -c 'seq 200; sleep 600' | less; echo left");
    screen.shows("59");
    screen.press("Space");
    screen.shows("118");
    screen.press("C-c");
    screen.press("q");
    screen.prompt("outer>");
    screen.enter("clear; $RINGFENCE run -- sh -c 'echo asking >&2; read a; stty -echo; echo again >&2; read b; echo $a$b' | tr a-z A-Z");
    screen.shows("asking");
    screen.enter("seen");
    screen.shows("again");
    screen.enter("hidden");
    screen.shows("SEENHIDDEN");
    assert_eq!(
        (
            screen.text().matches("seen").count(),
            screen.text().matches("hidden").count()
        ),
        (1, 0),
        "{}",
        screen.text()
    );
}

#[test]
fn a_background_run_leaves_the_keyboard_alone() {
    let screen = Terminal::new();
    screen.enter("$RINGFENCE run -- sh -c 'echo; echo started; read a; echo got $a' &");
    screen.shows("started");
    screen.enter("echo shell $((1 + 1)); fg");
    screen.shows("shell 2");
    screen.enter("typed");
    screen.shows("got typed");
}

#[test]
fn the_users_terminal_cannot_be_reached() {
    for flag in FLAGS {
        let screen = Terminal::new();
        let inject = "python3 -Sc 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\"x\")'";
        screen.enter(&format!(
            "$RINGFENCE run {flag} -- {inject} 2> /dev/null; echo typing $?"
        ));
        screen.shows("typing 1");
        screen.enter(&format!("w=\"echo reached > $(tty)\"; $RINGFENCE run {flag} -- bash -c \"$w\" < /dev/null &> /dev/null; echo writing $?"));
        screen.shows("writing 1");
        screen.enter("bash -c \"$w\"");
        screen.shows("reached");
    }
}
