//! `ringfence agent`, headless.

use serde_json::json;

use crate::harness::*;
use crate::world::*;

pub fn mechanism(harness: &str) -> &'static str {
    if harness == "codex" { "executor" } else { "prefix" }
}

pub fn studio(harness: &str) -> Studio {
    let studio = Studio::new();
    studio.certify(FULL, harness, mechanism(harness));
    studio
}

pub fn headless(studio: &Studio, harness: &str, flags: &[&str], arguments: &[&str]) -> Ran {
    let mode = if harness == "codex" { "exec" } else { "-p" };
    Ran::of(&mut studio.command(FULL, "agent", &[&[harness], flags, &["--", mode], arguments].concat()))
}

#[test]
fn commands_share_one_sandbox_and_are_confined() {
    for harness in HARNESSES {
        let studio = studio(harness);
        studio.script(json!([
            { "run": "echo $((6 * 7))-kept > /tmp/note; echo made > made" },
            { "run": "cat /tmp/note; echo x > $OUT/escaped" },
        ]));
        let ran = headless(&studio, harness, &[], &["Go"]).ok();
        assert!(ran.stdout.contains("all done"), "{ran:?}");
        let heard = studio.heard();
        assert!(heard.contains("42-kept") && heard.contains("ringfence: denied"), "{harness}");
        studio.host("test -f made && ! test -e $OUT/escaped && ! test -e /tmp/note").ok();
    }
}
