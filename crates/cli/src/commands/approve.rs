//! `ringfence approve`.

use std::io::IsTerminal;

use ringfence_approval::audit::Audit;
use ringfence_approval::inbox::{self, Item, ItemKind};
use ringfence_approval::prompt::Terminal;
use ringfence_approval::{Answer, Scope};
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
    #[arg(long, requires = "id", value_parser = scope)]
    scope: Option<Scope>,
    /// Say no instead
    #[arg(long, requires = "id", conflicts_with = "scope")]
    deny: bool,
    /// List as JSON
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

fn scope(word: &str) -> Result<Scope, &'static str> {
    serde_json::from_value(word.into()).map_err(|_| "expected `once`, `run` or `project`")
}

fn describe(item: &Item) -> String {
    let indented = |text: String| {
        text.lines()
            .skip(1)
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    };
    match &item.kind {
        ItemKind::Question { question, .. } => {
            format!(
                "waits for approval to {}\n{}",
                question.headline(),
                indented(question.to_string())
            )
        }
        ItemKind::Breaker { workspace, .. } => {
            format!("a run in {workspace} refuses every request, after too many denials\n")
        }
        ItemKind::Denial {
            question,
            rationale,
            retry,
            ..
        } => format!(
            "the reviewer refused to let it {}{}\n{}{:>9} | {rationale}\n",
            question.headline(),
            if *retry {
                " (one retry is permitted)"
            } else {
                ""
            },
            indented(question.to_string()),
            "reviewer"
        ),
    }
}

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

pub fn main(arguments: &Arguments) -> Result<u8, Error> {
    let context = Context::of_this_process()?;
    let state = State::of(&context);
    let items = inbox::list(&state)?;
    if let Some(id) = &arguments.id {
        let shortest = items.iter().find_map(|item| match &item.kind {
            ItemKind::Question { question, .. } if item.id == *id => {
                question.scopes.first().copied()
            }
            _ => None,
        });
        let yes = Answer::Allow(arguments.scope.or(shortest).unwrap_or(Scope::Once));
        return answer(
            &context,
            id,
            if arguments.deny { Answer::Deny } else { yes },
        )
        .map(|()| 0);
    }
    if arguments.json {
        return print_json(&json!({ "version": JSON_VERSION, "items": items })).map(|()| 0);
    }
    let is_interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let is_asked = |item: &&Item| is_interactive && matches!(item.kind, ItemKind::Question { .. });
    let (asked, listed): (Vec<_>, Vec<_>) = items.iter().partition(is_asked);
    listed
        .iter()
        .try_for_each(|item| print(&format!("{}  {}  {}\n", item.id, item.time, describe(item))))?;
    match (listed.is_empty(), asked.is_empty()) {
        (true, true) => warn("nothing waits for approval"),
        (false, _) => warn("`ringfence approve ID` says yes to one of these"),
        _ => {}
    }
    for item in asked {
        let ItemKind::Question { question, .. } = &item.kind else {
            continue;
        };
        let is_settled = || {
            !inbox::list(&state).is_ok_and(|items| items.iter().any(|other| other.id == item.id))
        };
        let terminal = Terminal::take();
        if let Some(given) = terminal.and_then(|terminal| terminal.ask(question, &is_settled)) {
            answer(&context, &item.id, given)?;
        }
    }
    Ok(0)
}
