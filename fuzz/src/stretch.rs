//! Finds deep recursion and super-linear time, which short inputs do not show, by repeating parts of them.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Check;

const LENGTH: usize = 256 << 10;
const MAX_UNIT: usize = 12;
/// A second of CPU time. Less is too noisy to compare.
const SLOW_TICKS: u64 = 100;

/// Repeats two parts equally often, since what is opened may have to be closed.
fn stretched(input: &[u8], length: usize) -> Vec<u8> {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let mut up_to = |most: usize| {
        most.hash(&mut hasher);
        hasher.finish() as usize % (most + 1)
    };
    let (before, rest) = input.split_at(up_to(input.len()));
    let (first, rest) = rest.split_at(up_to(rest.len().min(MAX_UNIT)));
    let (between, rest) = rest.split_at(up_to(rest.len()));
    let (second, after) = rest.split_at(up_to(1) * up_to(rest.len().min(MAX_UNIT)));
    let times = length / (first.len() + second.len()).max(1);
    [
        before,
        &first.repeat(times),
        between,
        &second.repeat(times),
        after,
    ]
    .concat()
}

fn ticks() -> u64 {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let times = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2);
    times.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

pub fn timed(check: Check) -> Check {
    Box::new(move |input| {
        let time = |length| {
            let (input, start) = (stretched(input, length), ticks());
            // So that it can be looked at if this fails.
            std::fs::write("stretched", &input).unwrap();
            check(&input);
            ticks() - start
        };
        let whole = time(LENGTH);
        assert!(
            whole < SLOW_TICKS || whole < 8 * time(LENGTH / 4),
            "the time is not linear"
        );
    })
}
