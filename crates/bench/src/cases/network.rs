//! The proxy, beside a direct connection and the proxies of Codex and srt.

use std::fs;
use std::process::Output;

use super::startup::run_true;
use super::{memory, ringfence};
use crate::fixture::{Fixture, words, write};
use crate::measure::{Contender, Work, expect_count, paired};
use crate::sandboxes::srt;
use crate::web::{self, ADDRESS, HTTP, HTTPS};
use crate::{Result, report};

const BULK_BYTES: usize = 512 << 20;
const CONNECTIONS: usize = 200;
const CONCURRENT: usize = 1000;
const CONCURRENT_BYTES: usize = 1 << 20;
const CONCURRENT_TARGET_MB: f64 = 64.0;
const ALLOW: &[&str] = &["--allow-host", ADDRESS];

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("client")?;
    fs::write(dir.join("server.pem"), web::start()?)?;
    let profile = format!(
        "default_permissions = 'net'\nfeatures.network_proxy = true\n[permissions.net]\nextends = ':workspace'\nnetwork = {{ enabled = true, domains = {{ '{ADDRESS}' = 'allow' }} }}"
    );
    write(fixture.home.join(".codex/config.toml"), profile)?;
    let codex = words(&[&fixture.settings.codex, "sandbox", "-P", "net", "--"]);
    let srt = srt(fixture, &[ADDRESS])?;

    // 0.9 times the speed is 1.11 times the time.
    let kinds = [
        ("A download of 512 MiB", BULK_BYTES, 1, 1.11),
        (
            "200 new connections, one after another",
            1,
            CONNECTIONS,
            2.0,
        ),
    ];
    for (title, bytes, count, target) in kinds {
        for (scheme, port) in [("https", HTTPS), ("http", HTTP)] {
            let url = format!("{scheme}://{ADDRESS}:{port}/{bytes}?[1-{count}]");
            let curl = [
                "curl",
                "-sSf",
                "--cacert",
                "server.pem",
                "-H",
                "Connection: close",
                "-o",
                "/dev/null",
                "-w",
                "%{time_total} %{size_download}\\n",
                &url,
            ];
            let finish = |output: &Output| {
                let whole = String::from_utf8_lossy(&output.stdout)
                    .matches(&format!(" {bytes}\n"))
                    .count();
                expect_count("whole answers", whole, count)
            };
            let work = Work {
                dir: &dir,
                argv: &curl,
                finish: &finish,
            };
            let ignoring = Work {
                argv: &[&curl[..], &["--noproxy", "*"]].concat(),
                ..work
            };
            let direct = Contender::new("direct", vec![], &work).self_timed();
            let codex = Contender::new("codex sandbox", codex.clone(), &work)
                .self_timed()
                .against(&direct, None);
            let srt = Contender::new("srt", srt.clone(), &work)
                .self_timed()
                .against(&direct, None);
            let ours = ringfence(fixture, "ringfence", ALLOW, &work)
                .self_timed()
                .against(&direct, target)
                .against(&codex, 1.0)
                .against(&srt, 1.0);
            let transparent = ringfence(fixture, "ringfence, variables ignored", ALLOW, &ignoring)
                .self_timed()
                .against(&direct, target);
            println!("{title}, over {}:\n", scheme.to_uppercase());
            report::table(&paired(
                fixture,
                8,
                &[&direct, &codex, &srt, &ours, &transparent],
            )?);
            println!();
        }
    }

    let work = run_true(&dir);
    let plain = ringfence(fixture, "ringfence, network off", &[], &work);
    let codex = Contender::new("codex sandbox", codex, &work).once_in(5);
    let srt = Contender::new("srt", srt, &work).once_in(10);
    let ours = ringfence(fixture, "ringfence `--allow-host`", ALLOW, &work)
        .against(&plain, 1.3)
        .against(&codex, 1.0)
        .against(&srt, 1.0);
    println!("Start-up with the proxy:\n");
    report::table(&paired(fixture, 50, &[&plain, &codex, &srt, &ours])?);
    println!();
    concurrent_connections(fixture)
}

/// Every connection is open, and has more waiting than any buffer holds, before the first is read.
fn concurrent_connections(fixture: &Fixture) -> Result {
    let whole = web::response_head(CONCURRENT_BYTES).len() + CONCURRENT_BYTES;
    let script = format!(
        "ulimit -n hard; for n in $(seq {CONCURRENT}); do exec {{fd}}<> /dev/tcp/{ADDRESS}/{HTTP}; all+=($fd); done
        for fd in ${{all[@]}}; do printf 'GET /{CONCURRENT_BYTES} HTTP/1.1\\r\\n\\r\\n' >&$fd; done
        for fd in ${{all[@]}}; do head -c {whole} <&$fd | tr -cd x | wc -c; done | grep -cx {CONCURRENT_BYTES}; cat"
    );
    let (served, peaks) =
        memory::while_waiting(fixture, &fixture.repository("crowd")?, ALLOW, &script)?;
    expect_count("whole answers", served.trim().parse()?, CONCURRENT)?;
    let sum = peaks.total();
    let verdict = report::verdict(sum < CONCURRENT_TARGET_MB);
    println!(
        "{CONCURRENT} connections at once, 1 MiB each: none lost, with a peak of {sum:.1} MB (under {CONCURRENT_TARGET_MB} MB: {verdict})."
    );
    Ok(())
}
