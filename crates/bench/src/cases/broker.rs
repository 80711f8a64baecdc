//! One tool call of `true` to a running broker, beside spawning it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use crate::fixture::Fixture;
use crate::measure::{Contender, Series, rounds};
use crate::{Result, report};

const HELLO: &str = r#""initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("calls")?;
    let mut broker = fixture.command(&dir, &[fixture.settings.ringfence.as_str(), "mcp"])?;
    let mut broker = broker.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) =
        broker.stdin.take().zip(broker.stdout.take()).ok_or("the broker has no pipes")?;
    let (mut lines, mut id) = (BufReader::new(output).lines(), 0);
    let mut request = |body: &str| -> Result<String> {
        id += 1;
        input.write_all(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":{body}}}\n").as_bytes())?;
        Ok(lines.next().ok_or("the broker has ended")??)
    };
    request(HELLO)?;

    let work = super::startup::nothing(&dir);
    let kinds = [
        ("spawn `true`", "call `[\"true\"]`", &["true"][..], r#"["true"]"#),
        ("spawn `bash -c true`", "call `\"true\"`", &["bash", "-c", "true"], r#""true""#),
    ];
    for (bare_name, call_name, argv, command) in kinds {
        let bare = Contender::new(bare_name, vec![], &work);
        let called = Contender::new(call_name, vec![], &work).against(&bare, 2.0);
        let mut all = [&bare, &called].map(|contender| Series { contender, seconds: Vec::new() });
        let call =
            format!(r#""tools/call","params":{{"name":"run_command","arguments":{{"command":{command}}}}}"#);
        for _ in 0..rounds(fixture, 2000) {
            let (mut spawn, start) = (fixture.command(&dir, argv)?, Instant::now());
            crate::fixture::succeeded(spawn.output()?)?;
            let spawned = Instant::now();
            let answer = request(&call)?;
            all[1].seconds.push(Some(spawned.elapsed().as_secs_f64()));
            all[0].seconds.push(Some((spawned - start).as_secs_f64()));
            if !answer.contains(r#""exit_status":0"#) {
                return Err(answer.into());
            }
        }
        report::table(&all);
        println!();
    }
    drop(input);
    broker.wait().map(drop).map_err(Into::into)
}
