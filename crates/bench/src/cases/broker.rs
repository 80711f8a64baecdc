//! One tool call of `true` to a running broker, beside spawning it.

use std::time::Instant;

use serde_json::json;

use crate::fixture::Fixture;
use crate::mcp::Session;
use crate::measure::{Contender, Series, rounds};
use crate::{Result, report};

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("calls")?;
    let mut session = Session::start(fixture, &dir)?;
    let work = super::startup::run_true(&dir);
    let kinds = [
        (
            "spawn `true`",
            "call `[\"true\"]`",
            &["true"][..],
            json!(["true"]),
        ),
        (
            "spawn `bash -c true`",
            "call `\"true\"`",
            &["bash", "-c", "true"],
            json!("true"),
        ),
    ];
    for (bare_name, call_name, argv, command) in kinds {
        let bare = Contender::new(bare_name, vec![], &work);
        let called = Contender::new(call_name, vec![], &work).against(&bare, 2.0);
        let mut all = [&bare, &called].map(|contender| Series {
            contender,
            seconds: Vec::new(),
        });
        for _ in 0..rounds(fixture, 2000) {
            let mut spawn = fixture.command(&dir, argv)?;
            let start = Instant::now();
            crate::fixture::succeeded(spawn.output()?)?;
            let spawned = Instant::now();
            session.run(command.clone())?;
            all[1].seconds.push(Some(spawned.elapsed().as_secs_f64()));
            all[0].seconds.push(Some((spawned - start).as_secs_f64()));
        }
        report::table(&all);
        println!();
    }
    session.end()
}
