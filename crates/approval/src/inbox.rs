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
    pub kind: ItemKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type")]
pub enum ItemKind {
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
    /// Locked for as long as the run lives, which is how other processes tell that its items still matter.
    run_lock: OnceLock<File>,
}

impl ItemKind {
    fn is_answered(&self) -> bool {
        matches!(
            self,
            Self::Question {
                answer: Some(_),
                ..
            } | Self::Breaker { reset: true, .. }
        )
    }
}

/// A denial outlasts its run, so that the user can permit a retry in the next one.
fn is_current(state: &State, item: &Item) -> bool {
    if matches!(item.kind, ItemKind::Denial { .. }) {
        return true;
    }
    let Ok(path) = state.path(&format!("runs/{}", item.run)) else {
        return false;
    };
    File::open(path).is_ok_and(|run_lock| run_lock.try_lock_shared().is_err())
}

/// A denial whose retry the user has permitted stays until that is used.
fn drop_oldest_denials(items: &mut Vec<Item>) {
    let may_drop = |item: &Item| matches!(item.kind, ItemKind::Denial { retry: false, .. });
    let mut surplus = items
        .iter()
        .filter(|item| may_drop(item))
        .count()
        .saturating_sub(KEPT_DENIALS);
    items.retain(|item| {
        if surplus > 0 && may_drop(item) {
            surplus -= 1;
            return false;
        }
        true
    });
}

fn remove_locks_of_ended_runs(state: &State) -> Result<(), Error> {
    let Ok(entries) = state.path("runs")?.read_dir() else {
        return Ok(());
    };
    for entry in entries.flatten() {
        if File::open(entry.path()).is_ok_and(|run_lock| run_lock.try_lock_shared().is_ok()) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// Changes the inbox under its lock, and clears out what is stale.
fn update<R>(
    state: &State,
    change: impl FnOnce(&mut Vec<Item>) -> Result<R, Error>,
) -> Result<R, Error> {
    state.update(FILE, |items: &mut Vec<Item>| {
        items.retain(|item| is_current(state, item));
        let result = change(items)?;
        drop_oldest_denials(items);
        remove_locks_of_ended_runs(state)?;
        Ok(result)
    })
}

/// The items that still wait, oldest first.
pub fn list(state: &State) -> Result<Vec<Item>, Error> {
    let mut items: Vec<Item> = state.read(FILE)?;
    if !items.iter().all(|item| is_current(state, item)) {
        update(state, |_| Ok(()))?;
    }
    items.retain(|item| !item.kind.is_answered() && is_current(state, item));
    Ok(items)
}

/// Answers a question, resets a breaker, or permits one retry after a denial and resets that run's breaker.
pub fn answer(state: &State, id: &str, given: Answer) -> Result<Item, Error> {
    update(state, |items| {
        let Some(item) = items.iter_mut().find(|item| item.id == id) else {
            return Err(
                Error::new(format!("nothing waits under the id `{}`", escaped(id)))
                    .help("`ringfence approve` lists what does"),
            );
        };
        let allows = matches!(given, Answer::Allow(_));
        match &mut item.kind {
            ItemKind::Question {
                answer: Some(_), ..
            } => return Err(Error::new("it has been answered already")),
            ItemKind::Question { question, answer } => {
                check_scope(question, given)?;
                *answer = Some(given);
            }
            ItemKind::Breaker { reset, .. } => *reset = allows,
            ItemKind::Denial { retry, .. } => *retry = allows,
        }
        let item = item.clone();
        if allows && matches!(item.kind, ItemKind::Denial { .. }) {
            for other in items.iter_mut().filter(|other| other.run == item.run) {
                if let ItemKind::Breaker { reset, .. } = &mut other.kind {
                    *reset = true;
                }
            }
        }
        Ok(item)
    })
}

fn check_scope(question: &Question, given: Answer) -> Result<(), Error> {
    if let Answer::Allow(scope) = given
        && !question.scopes.contains(&scope)
    {
        let offered: Vec<_> = question.scopes.iter().map(|scope| scope.name()).collect();
        return Err(
            Error::new(format!("this cannot be approved {}", scope.phrase()))
                .help(format!("use `--scope {}`", offered.join("` or `--scope "))),
        );
    }
    Ok(())
}

impl Inbox {
    pub fn new(state: State, run: String) -> Self {
        Self {
            state,
            run,
            run_lock: OnceLock::new(),
        }
    }

    pub fn post(&self, id: &str, kind: ItemKind) -> Result<(), Error> {
        update(&self.state, |items| {
            if self.run_lock.get().is_none() {
                let path = self.state.path(&format!("runs/{}", self.run))?;
                let file = open_private(&path).and_then(|file| file.lock().map(|()| file));
                let _ = self.run_lock.set(file.map_err(failed_on("write", &path))?);
            }
            items.push(Item {
                id: id.to_owned(),
                run: self.run.clone(),
                time: timestamp(SystemTime::now()),
                kind,
            });
            Ok(())
        })
    }

    pub fn get(&self, id: &str) -> Option<ItemKind> {
        let items = self.state.read::<Item>(FILE).ok()?;
        items
            .into_iter()
            .find(|item| item.id == id && item.run == self.run)
            .map(|item| item.kind)
    }

    /// Returns what was withdrawn, with any answer that it got up to that moment.
    pub fn withdraw(&self, id: &str) -> Option<ItemKind> {
        let withdrawn = update(&self.state, |items| {
            Ok(items.extract_if(.., |item| item.id == id).last())
        });
        match withdrawn {
            Ok(Some(item)) => Some(item.kind),
            Ok(None) | Err(_) => None,
        }
    }

    /// Whether the user has permitted a retry of the action with that digest.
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
    matches!(&item.kind, ItemKind::Denial { action, retry: true, .. } if action == digest)
}
