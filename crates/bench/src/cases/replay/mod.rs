//! An agent's session, with each command in a new sandbox.
//!
//! Each contender has its own copy of the project, and all run one command before any runs the next, so
//! that a slow moment of the machine falls on them alike.

mod project;
mod script;

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use self::script::{KINDS, Step};
use super::startup::run_true;
use crate::fixture::{Fixture, succeeded, words};
use crate::mcp::Session;
use crate::measure::{Contender, Series, rounds};
use crate::sandboxes::Sandbox::{self, Bubblewrap, Codex, Nono, Ringfence, Sandlock, Srt};
use crate::{Result, report};

const PEERS: [Sandbox; 5] = [Bubblewrap, Codex, Srt, Sandlock, Nono];
/// For the kernel's teardown of the last sandbox. The usual 50 ms would be most of the case.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
enum Mode {
    Unconfined,
    Within(Sandbox),
    OneSession,
}

/// One contender in one round.
struct Replay {
    row: usize,
    dir: PathBuf,
    wrapper: Vec<String>,
    session: Option<Session>,
    /// For each of `KINDS`.
    seconds: [f64; KINDS.len()],
}

pub fn run(fixture: &Fixture) -> Result {
    let original = project::generate(fixture)?;
    let steps = script::steps();
    let work = run_true(&original);
    let row = |name| Contender::new(name, vec![], &work);
    let bare = row("unconfined");
    let peers = PEERS.map(|peer| row(peer.name()).against(&bare, None));
    let ours = peers
        .iter()
        .fold(row("ringfence").against(&bare, None), |ours, peer| {
            ours.against(peer, 1.0)
        });
    let session = row("one `ringfence mcp` session").against(&bare, None);
    let mut rows = vec![(&bare, Mode::Unconfined)];
    rows.extend(peers.iter().zip(PEERS.map(Mode::Within)));
    rows.extend([
        (&ours, Mode::Within(Ringfence)),
        (&session, Mode::OneSession),
    ]);

    let mut all: Vec<_> = rows
        .iter()
        .map(|&(contender, _)| Series {
            contender,
            seconds: vec![],
        })
        .collect();
    let mut by_kind = vec![Vec::new(); rows.len()];
    for round in 0..rounds(fixture, 3) {
        // Those three take longer than all the others together.
        let takes_part = |&(_, (_, mode)): &(_, &(_, Mode))| {
            round == 0 || !matches!(mode, Mode::Within(Codex | Srt | Nono))
        };
        let replays = rows.iter().enumerate().filter(takes_part);
        let replays = replays.map(|(row, &(_, mode))| Replay::new(fixture, &original, row, mode));
        let mut replays = replays.collect::<Result<Vec<_>>>()?;
        fixture.sync()?;
        for step in &steps {
            for replay in &mut replays {
                let name = rows[replay.row].0.name;
                replay
                    .run_step(fixture, step)
                    .map_err(|error| format!("{name}: {}: {error}", step.script))?;
            }
            replays.rotate_left(1);
        }
        for series in &mut all {
            series.seconds.push(None);
        }
        for Replay {
            row,
            dir,
            session,
            seconds,
            ..
        } in replays
        {
            all[row].seconds[round] = Some(seconds.iter().sum());
            by_kind[row].push(seconds);
            if let Some(session) = session {
                session.end()?;
            }
            fs::remove_dir_all(dir)?;
        }
    }
    report::table(&all);

    println!(
        "\n| Contender | {} |",
        KINDS.map(|kind| format!("{kind:?}")).join(" | ")
    );
    println!("|---|{}", "--:|".repeat(KINDS.len()));
    for ((contender, _), rounds) in rows.iter().zip(by_kind) {
        let median =
            |kind| report::median(&rounds.iter().map(|round| round[kind]).collect::<Vec<_>>());
        let cells: Vec<_> = (0..KINDS.len())
            .map(|kind| report::time(median(kind)))
            .collect();
        println!("| {} | {} |", contender.name, cells.join(" | "));
    }
    Ok(())
}

impl Replay {
    fn new(fixture: &Fixture, original: &Path, row: usize, mode: Mode) -> Result<Self> {
        let dir = original.with_file_name(format!("copy{row}"));
        fixture.run(
            original,
            &["cp", "--archive", ".", &dir.display().to_string()],
        )?;
        // Otherwise each `git status` that cannot write the index would read every file.
        fixture.run(&dir, &["git", "update-index", "--refresh"])?;
        let (wrapper, session) = match mode {
            Mode::Unconfined => (Vec::new(), None),
            Mode::Within(sandbox) => (sandbox.wrapper(fixture, &dir)?, None),
            Mode::OneSession => (Vec::new(), Some(Session::start(fixture, &dir)?)),
        };
        Ok(Self {
            row,
            dir,
            wrapper,
            session,
            seconds: Default::default(),
        })
    }

    fn run_step(&mut self, fixture: &Fixture, step: &Step) -> Result {
        let argv = [self.wrapper.clone(), words(&["bash", "-c", &step.script])].concat();
        let mut command = fixture.command(&self.dir, &argv)?;
        sleep(PAUSE);
        let started = Instant::now();
        let output = match &mut self.session {
            Some(session) => session.run(step.script.as_str().into())?,
            None => {
                let output = succeeded(command.output()?)?;
                String::from_utf8([output.stdout, output.stderr].concat())?
            }
        };
        self.seconds[step.kind as usize] += started.elapsed().as_secs_f64();
        let shown = match &step.file {
            Some(file) => fs::read_to_string(self.dir.join(file))?,
            None => output,
        };
        if shown.contains(&step.expected) {
            Ok(())
        } else {
            Err(format!("no `{}` in:\n{shown}", step.expected).into())
        }
    }
}
