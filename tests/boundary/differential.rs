//! Random file operations give the same results, errors and final tree natively and through the gate.

use crate::support::*;

/// Root natively has capabilities that it lacks inside, so compare with a root that has none.
const WITHOUT_CAPABILITIES: &str =
    "setpriv --no-new-privs --inh-caps=-all $([ $UID = 0 ] && echo --bounding-set=-all)";

#[test]
fn the_gate_changes_nothing_that_it_allows() {
    let seeds = std::env::var("RINGFENCE_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let world = World::new();
    for seed in 0..seeds {
        let script =
            |prefix| format!("mkdir t; cd t; {prefix} python3 -S $PROGRAMS/operations.py {seed}");
        let clear = || world.host("chmod -R u+rwx t; rm -r t").ok();
        let expected = world.host(&script(WITHOUT_CAPABILITIES)).ok().stdout;
        assert!(
            expected.matches(" None\n").count() > 10,
            "the sequence does too little:\n{expected}"
        );
        clear();
        for (host, flags) in [
            (FULL, &[][..]),
            (FULL, &["--deny", "**/*.env"]),
            (NO_NAMESPACES, &[]),
            (DOCKER.with_abi(1), &[]),
        ] {
            let actual = world.run(host, flags, &script("")).ok().stdout;
            let difference = actual
                .lines()
                .zip(expected.lines())
                .find(|(actual, expected)| actual != expected);
            assert_eq!(
                (difference, actual.len()),
                (None, expected.len()),
                "seed {seed} on {host:?} with {flags:?}"
            );
            clear();
        }
    }
}
