//! Pipes and redirections.

use crate::support::*;

/// Runs a pipeline in which `RUN` stands for Ringfence, and then with `env` in its place.
fn check_same_as_outside(pipeline: &str) {
    let run = |prefix: &str| {
        World::new()
            .host(&pipeline.replace("RUN", prefix))
            .ok()
            .stdout
    };
    let expected = run("env");
    assert_ne!(expected, "");
    for host in hosts_where(|host| !host.docker) {
        let without = [
            (host.namespaces, "--without namespaces"),
            (host.gate, "--without gate"),
        ]
        .map(|(has, flag)| if has { "" } else { flag });
        let prefix = format!(
            "env RINGFENCE_MAX_LANDLOCK_ABI={} $RINGFENCE run {} --",
            host.abi.unwrap_or(99),
            without.join(" ")
        );
        assert_eq!(run(&prefix), expected, "{host:?}");
    }
}

#[test]
fn binary_input_passes_unchanged() {
    check_same_as_outside(
        "head -c 3000000 /dev/urandom > data; cat data | RUN cat | cmp - data; RUN cat < data | cmp - data; echo same",
    );
}

#[test]
fn output_and_errors_stay_apart() {
    check_same_as_outside(
        "RUN sh -c 'echo out; echo err >&2' > $OUT/1 2> $OUT/2; cat $OUT/1; grep -v ^ringfence: $OUT/2",
    );
}

#[test]
fn a_reader_that_closes_early_ends_the_writer() {
    check_same_as_outside("RUN yes | head -n1; echo ${PIPESTATUS[0]}");
}

#[test]
fn the_streams_can_be_opened_by_name() {
    check_same_as_outside("echo in | RUN sh -c 'cat /dev/stdin > /dev/stdout' | cat");
    check_same_as_outside(
        "RUN sh -c 'cat /dev/stdin >> /dev/stdout' < file > $OUT/log; cat $OUT/log",
    );
    check_same_as_outside("f=$(mktemp); cat file > $f; RUN cat /dev/stdin < $f; rm $f");
}

#[test]
fn process_substitution_and_here_documents_work() {
    check_same_as_outside(
        "RUN bash -c 'cat <(echo a); echo b > >(cat); wait $!; cat /dev/stdin <<< \"$(seq 50000)\" | wc -l' | cat",
    );
}

#[test]
fn the_next_reader_of_a_file_goes_on_where_the_command_stopped() {
    check_same_as_outside(
        "seq 3 > $OUT/lines; { read; RUN bash -c 'read; echo got $REPLY'; cat; } < $OUT/lines",
    );
}

#[test]
fn a_closed_stream_is_no_obstacle() {
    check_same_as_outside("RUN echo a <&- 2>&-");
}
