//! What waits for `ringfence approve`: open questions, tripped breakers and the reviewer's last denials.

use std::fs::File;
use std::sync::OnceLock;
use std::time::SystemTime;

use ringfence_base::state::{State, open_private, timestamp};
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use serde::{Deserialize, Serialize};

use crate::question::{Answer, Question};

const FILE: &str = "inbox.json";
const KEPT_DENIALS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub run: String,
    pub time: String,
    #[serde(flatten)]
    pub matter: Matter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type")]
pub enum Matter {
    Question {
        question: Question,
        answer: Option<Answer>,
    },
    Breaker {
        workspace: String,
        reset: bool,
    },
    /// `action` is a digest of exactly what was denied.
    Denial {
        question: Question,
        rationale: String,
        action: String,
        retry: bool,
    },
}

/// One run's share of the inbox.
pub(crate) struct Inbox {
    state: State,
    run: String,
    /// Locked for as long as the run lives.
    presence: OnceLock<File>,
}

fn is_alive(state: &State, item: &Item) -> bool {
    let presence = || File::open(state.path(&format!("runs/{}", item.run)).ok()?).ok();
    matches!(item.matter, Matter::Denial { .. })
        || presence().is_some_and(|file| file.try_lock_shared().is_err())
}

fn update<R>(
    state: &State,
    change: impl FnOnce(&mut Vec<Item>) -> Result<R, Error>,
) -> Result<R, Error> {
    state.update(FILE, |items: &mut Vec<Item>| {
        items.retain(|item| is_alive(state, item));
        let result = change(items)?;
        // A retry that the user has permitted stays until it is used.
        let is_denial = |item: &Item| matches!(item.matter, Matter::Denial { retry: false, .. });
        let mut surplus = items
            .iter()
            .filter(|item| is_denial(item))
            .count()
            .saturating_sub(KEPT_DENIALS);
        items.retain(|item| {
            !(is_denial(item) && surplus.checked_sub(1).map(|rest| surplus = rest).is_some())
        });
        for file in state
            .path("runs")?
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            if File::open(file.path()).is_ok_and(|presence| presence.try_lock_shared().is_ok()) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        Ok(result)
    })
}

/// Oldest first.
pub fn list(state: &State) -> Result<Vec<Item>, Error> {
    let is_open = |item: &Item| {
        !matches!(
            item.matter,
            Matter::Question {
                answer: Some(_),
                ..
            } | Matter::Breaker { reset: true, .. }
        )
    };
    let items = state.read(FILE)?;
    if !items.iter().all(|item| is_alive(state, item)) {
        update(state, |_| Ok(()))?;
    }
    Ok(items
        .into_iter()
        .filter(|item| is_open(item) && is_alive(state, item))
        .collect())
}

/// Answers a question, resets a breaker, or permits one retry after a denial and resets that run's breaker.
pub fn answer(state: &State, id: &str, given: Answer) -> Result<Item, Error> {
    update(state, |items| {
        let item = items.iter_mut().find(|item| item.id == id).ok_or_else(|| {
            Error::new(format!("nothing waits under the id `{}`", escaped(id)))
                .help("`ringfence approve` lists what does")
        })?;
        let allows = matches!(given, Answer::Allow(_));
        match (&mut item.matter, given) {
            (
                Matter::Question {
                    answer: Some(_), ..
                },
                _,
            ) => {
                return Err(Error::new("it has been answered already"));
            }
            (Matter::Question { question, .. }, Answer::Allow(scope))
                if !question.scopes.contains(&scope) =>
            {
                let offered: Vec<_> = question.scopes.iter().map(|scope| scope.name()).collect();
                return Err(
                    Error::new(format!("this cannot be approved {}", scope.phrase()))
                        .help(format!("use `--scope {}`", offered.join("` or `--scope "))),
                );
            }
            (Matter::Question { answer, .. }, _) => *answer = Some(given),
            (Matter::Breaker { reset: switch, .. } | Matter::Denial { retry: switch, .. }, _) => {
                *switch = allows
            }
        }
        let item = item.clone();
        for other in items
            .iter_mut()
            .filter(|other| allows && other.run == item.run)
        {
            if let (Matter::Breaker { reset, .. }, Matter::Denial { .. }) =
                (&mut other.matter, &item.matter)
            {
                *reset = true;
            }
        }
        Ok(item)
    })
}

impl Inbox {
    pub fn new(state: State, run: String) -> Self {
        Self {
            state,
            run,
            presence: OnceLock::new(),
        }
    }

    pub fn post(&self, id: &str, matter: Matter) -> Result<(), Error> {
        update(&self.state, |items| {
            if self.presence.get().is_none() {
                let path = self.state.path(&format!("runs/{}", self.run))?;
                let file = open_private(&path).and_then(|file| file.lock().map(|()| file));
                let _ = self.presence.set(file.map_err(failed_on("write", &path))?);
            }
            items.push(Item {
                id: id.to_owned(),
                run: self.run.clone(),
                time: timestamp(SystemTime::now()),
                matter,
            });
            Ok(())
        })
    }

    pub fn look_at(&self, id: &str) -> Option<Matter> {
        let items = self.state.read::<Item>(FILE).ok()?;
        items
            .into_iter()
            .find(|item| item.id == id && item.run == self.run)
            .map(|item| item.matter)
    }

    /// Returns what was withdrawn, with any answer that it got up to that moment.
    pub fn withdraw(&self, id: &str) -> Option<Matter> {
        let withdrawn = update(&self.state, |items| {
            Ok(items.extract_if(.., |item| item.id == id).last())
        });
        Some(withdrawn.ok()??.matter)
    }

    pub fn has_retry(&self, digest: &str) -> bool {
        self.state
            .read(FILE)
            .is_ok_and(|items| items.iter().any(|item| permits(item, digest)))
    }

    /// Uses up a permitted retry of that action, if there is one.
    pub fn take_retry(&self, digest: &str) -> bool {
        let take = |items: &mut Vec<Item>| {
            Ok(items
                .iter()
                .position(|item| permits(item, digest))
                .map(|at| items.remove(at)))
        };
        self.has_retry(digest) && update(&self.state, take).is_ok_and(|taken| taken.is_some())
    }
}

fn permits(item: &Item, digest: &str) -> bool {
    matches!(&item.matter, Matter::Denial { action, retry: true, .. } if action == digest)
}
