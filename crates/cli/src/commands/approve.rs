//! `ringfence approve`: lists what waits for the user in any run, and answers it.

use std::io::IsTerminal;

use ringfence_approval::audit::Audit;
use ringfence_approval::inbox::{self, Item, ItemKind};
use ringfence_approval::prompt::Terminal;
use ringfence_approval::{Answer, Question, Scope};
use ringfence_base::redact::Redactor;
use ringfence_base::state::State;
use ringfence_base::text::unescaped;
use ringfence_base::{Context, Error};
use serde_json::json;

use crate::output::{JSON_VERSION, print, print_json, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// Say yes to this question, permit one retry after this denial, or reset this breaker
    id: Option<String>,
    /// How long the yes holds: once, run or project [default: the shortest that is offered]
    #[arg(long, requires = "id", value_parser = parse_scope)]
    scope: Option<Scope>,
    /// Say no instead
    #[arg(long, requires = "id", conflicts_with = "scope")]
    deny: bool,
    /// List as JSON
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

fn parse_scope(word: &str) -> Result<Scope, &'static str> {
    serde_json::from_value(word.into()).map_err(|_| "expected `once`, `run` or `project`")
}

/// The lines of a question that follow its headline.
fn details(question: &Question) -> String {
    question
        .to_string()
        .lines()
        .skip(1)
        .map(|line| format!("{line}\n"))
        .collect()
}

fn describe(item: &Item) -> String {
    match &item.kind {
        ItemKind::Question { question, .. } => format!(
            "waits for approval to {}\n{}",
            question.headline(),
            details(question)
        ),
        ItemKind::Breaker { workspace, .. } => {
            format!("a run in {workspace} refuses every request, after too many denials\n")
        }
        ItemKind::Denial {
            question,
            rationale,
            retry,
            ..
        } => {
            let note = if *retry {
                " (one retry is permitted)"
            } else {
                ""
            };
            format!(
                "the reviewer refused to let it {}{note}\n{}{:>9} | {rationale}\n",
                question.headline(),
                details(question),
                "reviewer"
            )
        }
    }
}

/// Passes on the answer. A run logs the answer to its own question; an override of the reviewer is logged here.
fn answer(context: &Context, id: &str, given: Answer) -> Result<(), Error> {
    let item = inbox::answer(&State::of(context), id, given)?;
    let (workspace, done) = match (&item.kind, given) {
        (ItemKind::Question { question, .. }, Answer::Allow(scope)) => {
            warn(&format!(
                "allowed {} to {}",
                scope.phrase(),
                question.headline()
            ));
            return Ok(());
        }
        (ItemKind::Denial { question, .. }, Answer::Allow(_)) => (
            &question.workspace,
            "one retry is permitted; the reviewer still judges it",
        ),
        (ItemKind::Breaker { workspace, .. }, Answer::Allow(_)) => {
            (workspace, "the run may make requests again")
        }
        _ => {
            warn("not allowed");
            return Ok(());
        }
    };
    warn(done);
    let audit = Audit::new(
        context,
        unescaped(workspace).unwrap_or_default().as_ref(),
        Redactor::default(),
    );
    audit.record(
        "override",
        json!({ "id": id, "of_run": item.run, "why": done }),
    )
}

/// The answer that the flags give to the item `id`.
fn answer_from_flags(arguments: &Arguments, id: &str, items: &[Item]) -> Answer {
    if arguments.deny {
        return Answer::Deny;
    }
    let shortest_offered = items.iter().find_map(|item| match &item.kind {
        ItemKind::Question { question, .. } if item.id == id => question.scopes.first().copied(),
        _ => None,
    });
    Answer::Allow(arguments.scope.or(shortest_offered).unwrap_or(Scope::Once))
}

/// Asks each question on the terminal, if there is one, and lists everything else.
fn list_or_ask(context: &Context, state: &State, items: &[Item]) -> Result<(), Error> {
    let is_interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let mut to_ask = Vec::new();
    for item in items {
        match &item.kind {
            ItemKind::Question { question, .. } if is_interactive => {
                to_ask.push((&item.id, question))
            }
            _ => print(&format!("{}  {}  {}\n", item.id, item.time, describe(item)))?,
        }
    }
    if items.is_empty() {
        warn("nothing waits for approval");
    } else if to_ask.len() < items.len() {
        warn("`ringfence approve ID` says yes to one of these");
    }
    for (id, question) in to_ask {
        // The question may time out, or be answered elsewhere, while the prompt is shown.
        let is_settled =
            || !inbox::list(state).is_ok_and(|items| items.iter().any(|item| item.id == *id));
        let given = Terminal::take().and_then(|terminal| terminal.ask(question, &is_settled));
        if let Some(given) = given {
            answer(context, id, given)?;
        }
    }
    Ok(())
}

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let state = State::of(&context);
    let items = inbox::list(&state)?;
    if let Some(id) = &arguments.id {
        answer(&context, id, answer_from_flags(arguments, id, &items))?;
    } else if arguments.json {
        print_json(&json!({ "version": JSON_VERSION, "items": items }))?;
    } else {
        list_or_ask(&context, &state, &items)?;
    }
    Ok(0)
}
