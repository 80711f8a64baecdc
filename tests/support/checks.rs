//! The two usual forms of a test. Each first runs its script without the sandbox, as a control:
//! otherwise a broken fixture would look like a working sandbox.

use super::{Host, World, not_empty};

/// Checks attempts that succeed without the sandbox, and must fail inside it.
#[derive(Clone, Copy, Default)]
pub struct DenialCheck<'a> {
    /// A script that sets up the world, outside the sandbox.
    pub prepare: &'a str,
    pub flags: &'a [&'a str],
    /// The paths that must be untouched afterwards.
    pub guarded: &'a [&'a str],
}

impl DenialCheck<'_> {
    /// Each attempt gets a new world, so that none fails because of what another has left.
    pub fn denies(self, hosts: &[Host], attempts: &[&str]) {
        self.denies_because("", hosts, attempts);
    }

    /// Also requires `reason` in what Ringfence says.
    pub fn denies_because(self, reason: &str, hosts: &[Host], attempts: &[&str]) {
        not_empty(hosts);
        assert!(!attempts.is_empty(), "there is no attempt to make");
        for attempt in attempts {
            World::prepared(self.prepare).host(attempt).ok();
            for &host in hosts {
                let world = World::prepared(self.prepare);
                let before = world.fingerprint(self.guarded);
                world.run(host, self.flags, attempt).fails().says(reason);
                assert_eq!(
                    world.fingerprint(self.guarded),
                    before,
                    "{host:?} {attempt}"
                );
            }
        }
    }
}

/// Runs `script` without the sandbox and on each host. It must succeed and print the same each time.
pub fn works(hosts: &[Host], prepare: &str, flags: &[&str], script: &str) {
    not_empty(hosts);
    let expected = World::prepared(prepare).host(script).ok().stdout;
    for &host in hosts {
        World::prepared(prepare)
            .run(host, flags, script)
            .ok()
            .prints(&expected)
            .denied_nothing();
    }
}

#[test]
#[should_panic = "no host is left"]
fn nothing_works_on_no_host() {
    works(&[], "", &[], "true");
}
