//! The time until the model gets its first request, under `ringfence review` and from the plain harness.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use crate::fixture::{Fixture, succeeded, words, write};
use crate::measure::{Contender, Series, rounds};
use crate::{Result, report};

/// The plain harnesses, without the start-up work that a review has no use for either.
const CODEX: &str = "exec --ephemeral --disable plugins --disable shell_snapshot Review";
const CLAUDE: &str =
    "-p Review --no-session-persistence --strict-mcp-config --disable-slash-commands --tools=";

/// Starts a model server that refuses every request. Returns its URL, and the time of each request.
fn model() -> Result<(String, Receiver<Instant>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (notes, arrivals) = channel();
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut line = String::new();
            if BufReader::new(&client).read_line(&mut line).is_ok() && line.starts_with("POST") {
                let _ = notes.send(Instant::now());
            }
            let _ = client.write_all(
                b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
            );
            let _ = std::io::copy(&mut client, &mut std::io::sink());
        }
    });
    Ok((url, arrivals))
}

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("reviewed")?;
    let home = fixture.repository("reviewer")?;
    let (url, arrivals) = model()?;
    for number in 0..200 {
        write(
            dir.join(format!("src/{}/{number}.py", number % 10)),
            "pass\n".repeat(200),
        )?;
    }
    let commit =
        "git add -A && git -c user.name=Bench -c user.email=bench@example.com commit -qm Change";
    succeeded(fixture.command(&dir, &["sh", "-c", commit])?.output()?)?;
    let settings = &fixture.settings;
    let provider = format!(
        "name = 'own'\nbase_url = '{url}/v1'\nenv_key = 'OPENAI_API_KEY'\nrequest_max_retries = 0\nstream_max_retries = 0"
    );
    write(
        home.join("codex/config.toml"),
        format!(
            "model_provider = 'own'\nanalytics.enabled = false\n[model_providers.own]\n{provider}"
        ),
    )?;
    write(
        home.join("config.toml"),
        format!(
            "harness.codex.program = '{}'\nharness.claude.program = '{}'",
            settings.codex, settings.claude
        ),
    )?;

    let sample = |argv: &[String]| -> Result<f64> {
        let mut command = fixture.command(&dir, argv)?;
        command
            .env("CODEX_HOME", home.join("codex"))
            .env("CLAUDE_CONFIG_DIR", home.join("claude"));
        command.envs([
            ("OPENAI_API_KEY", "made-up"),
            ("ANTHROPIC_API_KEY", "made-up"),
            ("ANTHROPIC_BASE_URL", &url),
        ]);
        command
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .stdin(Stdio::null());
        std::thread::sleep(Duration::from_millis(200));
        let start = Instant::now();
        let output = command.output()?;
        let first = arrivals
            .try_iter()
            .min()
            .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok((first - start).as_secs_f64())
    };
    let work = super::startup::run_true(&dir);
    for (name, program, flags) in [
        ("codex", &settings.codex, CODEX),
        ("claude", &settings.claude, CLAUDE),
    ] {
        let config = home.join("config.toml").to_string_lossy().into_owned();
        let reviewing = words(&[
            &settings.ringfence,
            "review",
            "--config",
            &config,
            "--harness",
            name,
        ]);
        let commands = [
            [program.as_str()]
                .into_iter()
                .chain(flags.split(' '))
                .map(Into::into)
                .collect(),
            reviewing,
        ];
        // The first review runs the probe.
        for argv in &commands {
            sample(argv)?;
        }
        let names = [
            format!("plain `{name}`"),
            format!("`review --harness {name}`"),
        ];
        let plain = Contender::new(&names[0], vec![], &work);
        let review = Contender::new(&names[1], vec![], &work).against(&plain, 1.25);
        let mut all = [&plain, &review].map(|contender| Series {
            contender,
            seconds: Vec::new(),
        });
        for round in 0..rounds(fixture, 20) {
            for turn in [round % 2, (round + 1) % 2] {
                all[turn].seconds.push(Some(sample(&commands[turn])?));
            }
        }
        report::table(&all);
        println!();
    }
    Ok(())
}
