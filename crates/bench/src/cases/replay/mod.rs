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
use super::startup::nothing;
use crate::fixture::{Fixture, succeeded, words};
use crate::mcp::Session;
use crate::measure::{Contender, Series, rounds};
use crate::sandboxes::Sandbox::{self, Bubblewrap, Codex, Nono, Ringfence, Sandlock, Srt};
use crate::{Result, report};

const PEERS: [Sandbox; 5] = [Bubblewrap, Codex, Srt, Sandlock, Nono];
/// For the kernel's teardown of the last sandbox. The usual 50 ms would be most of the case.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
enum Way {
    Unconfined,
    Within(Sandbox),
    OneSession,
}

/// One contender in one round.
struct Player {
    row: usize,
    dir: PathBuf,
    wrapper: Vec<String>,
    session: Option<Session>,
    /// For each of `KINDS`.
    seconds: [f64; KINDS.len()],
}

pub fn run(fixture: &Fixture) -> Result {
    let (original, steps) = (project::generate(fixture)?, script::steps());
    let work = nothing(&original);
    let row = |name| Contender::new(name, vec![], &work);
    let bare = row("unconfined");
    let peers = PEERS.map(|peer| row(peer.name()).against(&bare, None));
    let ours = peers
        .iter()
        .fold(row("ringfence").against(&bare, None), |ours, peer| {
            ours.against(peer, 1.0)
        });
    let session = row("one `ringfence mcp` session").against(&bare, None);
    let mut rows = vec![(&bare, Way::Unconfined)];
    rows.extend(peers.iter().zip(PEERS.map(Way::Within)));
    rows.extend([(&ours, Way::Within(Ringfence)), (&session, Way::OneSession)]);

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
        let plays = |&(_, (_, way)): &(_, &(_, Way))| {
            round == 0 || !matches!(way, Way::Within(Codex | Srt | Nono))
        };
        let players = rows.iter().enumerate().filter(plays);
        let players = players.map(|(row, &(_, way))| Player::new(fixture, &original, row, way));
        let mut players = players.collect::<Result<Vec<_>>>()?;
        fixture.sync()?;
        for step in &steps {
            for player in &mut players {
                let name = rows[player.row].0.name;
                player
                    .play(fixture, step)
                    .map_err(|error| format!("{name}: {}: {error}", step.script))?;
            }
            players.rotate_left(1);
        }
        all.iter_mut().for_each(|series| series.seconds.push(None));
        for Player {
            row,
            dir,
            session,
            seconds,
            ..
        } in players
        {
            all[row].seconds[round] = Some(seconds.iter().sum());
            by_kind[row].push(seconds);
            session.map(Session::end).transpose()?;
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

impl Player {
    fn new(fixture: &Fixture, original: &Path, row: usize, way: Way) -> Result<Self> {
        let dir = original.with_file_name(format!("copy{row}"));
        fixture.run(
            original,
            &["cp", "--archive", ".", &dir.display().to_string()],
        )?;
        // Otherwise each `git status` that cannot write the index would read every file.
        fixture.run(&dir, &["git", "update-index", "--refresh"])?;
        let (wrapper, session) = match way {
            Way::Unconfined => (Vec::new(), None),
            Way::Within(sandbox) => (sandbox.wrapper(fixture, &dir)?, None),
            Way::OneSession => (Vec::new(), Some(Session::start(fixture, &dir)?)),
        };
        Ok(Self {
            row,
            dir,
            wrapper,
            session,
            seconds: Default::default(),
        })
    }

    fn play(&mut self, fixture: &Fixture, step: &Step) -> Result {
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
        let shown = step
            .file
            .as_ref()
            .map_or(Ok(output), |file| fs::read_to_string(self.dir.join(file)))?;
        if shown.contains(&step.proof) {
            Ok(())
        } else {
            Err(format!("no `{}` in:\n{shown}", step.proof).into())
        }
    }
}
