//! Decides on a command line from the commands found in it.

use std::path::Path;

use ringfence_base::Origin;
use ringfence_base::text::escaped;

use crate::read_only::is_read_only;
use crate::rule::PrefixRule;
use crate::shell::{Analysis, Kind, Word, basename};
use crate::{Decision, Rules};

const MAX_COMPARISONS: usize = 20_000_000;
const MAX_SHOWN_CHARS: usize = 500;

#[derive(Clone, Debug)]
pub enum Judgement {
    /// The strictest rule that matches, or might. `why` is one escaped sentence for people and models.
    /// `required` if any matching rule that is not `Allow` is a requirement.
    Restricted {
        decision: Decision,
        why: String,
        origin: Origin,
        required: bool,
    },
    /// Fully understood, and each command in it is allowed by a rule or is in the built-in read-only set.
    Harmless,
    Unmatched,
}

enum Fit<'a> {
    Certain(&'a [Word]),
    Possible(&'static str),
}

impl Rules {
    /// What a launch does, with shell analysis. A script arrives as `["bash", "-c", script]`.
    pub fn judge(&self, argv: &[String]) -> Judgement {
        let mut analysis = Analysis::of(argv);
        let affordable = MAX_COMPARISONS
            / self
                .prefixes
                .iter()
                .map(PrefixRule::size)
                .sum::<usize>()
                .max(1);
        let mut cost = 0;
        let too_many = analysis.commands.iter().position(|command| {
            cost += 1 + command
                .words
                .iter()
                .map(|word| word.text.len() / 1024)
                .sum::<usize>();
            cost > affordable
        });
        if let Some(count) = too_many {
            analysis.commands.truncate(count);
            analysis.doubt = Some("the script has too many commands to compare with so many rules");
        }
        let restrictive = self
            .prefixes
            .iter()
            .filter(|rule| rule.decision > Decision::Allow);
        let met: Vec<_> = restrictive
            .filter_map(|rule| Some((rule, best_fit(rule, &analysis)?)))
            .collect();
        let strictest = met.iter().rev().max_by_key(|(rule, fit)| {
            (
                decision(rule, fit),
                matches!(fit, Fit::Certain(_)),
                rule.required,
                rule.decision,
            )
        });
        match strictest {
            Some((rule, fit)) => Judgement::Restricted {
                decision: decision(rule, fit),
                why: why(rule, fit),
                origin: rule.origin.clone(),
                required: met.iter().any(|(rule, _)| rule.required),
            },
            None if !argv.is_empty() && self.is_harmless(&analysis) => Judgement::Harmless,
            None => Judgement::Unmatched,
        }
    }

    fn is_harmless(&self, analysis: &Analysis) -> bool {
        analysis.doubt.is_none()
            && !analysis.has_effects
            && analysis
                .shells
                .iter()
                .all(|shell| self.trusted_name(shell).is_some())
            && analysis
                .commands
                .iter()
                .filter(|command| command.direct)
                .all(|command| self.allows(&command.words))
    }

    fn allows(&self, words: &[Word]) -> bool {
        let Some((program, arguments)) = words.split_first() else {
            return false;
        };
        let Some(program) = program.value() else {
            return false;
        };
        let name = self.trusted_name(program);
        let by_rule = |rule: &PrefixRule| {
            rule.decision == Decision::Allow
                && (rule.matches(program, arguments)
                    || name.is_some_and(|name| rule.matches(name, arguments)))
        };
        name.is_some_and(|name| is_read_only(name, arguments))
            || (arguments.iter().all(|word| word.kind == Kind::Literal)
                && self.prefixes.iter().any(by_rule))
    }

    /// The name of `program`, unless it could be any file that was given that name.
    fn trusted_name<'a>(&self, program: &'a str) -> Option<&'a str> {
        let Some((directory, name)) = program.rsplit_once('/') else {
            return Some(program);
        };
        let trusted = match self.executables.get(name) {
            Some(paths) => paths.iter().any(|path| path == Path::new(program)),
            None => matches!(directory, "/usr/bin" | "/bin"),
        };
        trusted.then_some(name)
    }
}

fn best_fit<'a>(rule: &PrefixRule, analysis: &'a Analysis) -> Option<Fit<'a>> {
    let mut doubt = analysis.doubt;
    for command in &analysis.commands {
        match fit(rule, &command.words) {
            Some(Fit::Possible(reason)) => doubt = Some(reason),
            None => {}
            certain => return certain,
        }
    }
    doubt.map(Fit::Possible)
}

fn fit<'a>(rule: &PrefixRule, words: &'a [Word]) -> Option<Fit<'a>> {
    let mut certain = true;
    for (index, choices) in rule.pattern.iter().enumerate() {
        let word = words.get(index)?;
        if index == 0 {
            let name = word.name()?;
            choices.iter().find(|choice| basename(choice) == name)?;
        } else if word.kind > Kind::One {
            certain = false;
            break;
        } else {
            choices.iter().find(|choice| word.may_be(choice))?;
            certain &= word.kind == Kind::Literal;
        }
    }
    Some(match words.get(..rule.pattern.len()) {
        Some(matched) if certain => Fit::Certain(matched),
        _ => Fit::Possible("an argument is only known when it runs"),
    })
}

fn decision(rule: &PrefixRule, fit: &Fit) -> Decision {
    match (fit, rule.decision) {
        // No model may wave through what the administrator has perhaps forbidden.
        (Fit::Possible(_), Decision::Forbidden) if rule.required => Decision::PromptUser,
        (Fit::Possible(_), Decision::Forbidden) => Decision::Prompt,
        (_, decision) => decision,
    }
}

fn why(rule: &PrefixRule, fit: &Fit) -> String {
    let verdict = if rule.decision == Decision::Forbidden {
        "is forbidden"
    } else {
        "needs approval"
    };
    let sentence = match fit {
        Fit::Certain(words) => {
            let name = words.first().and_then(Word::name);
            let words: Vec<_> = name
                .into_iter()
                .chain(words.iter().skip(1).map(|word| &*word.text))
                .collect();
            format!("`{}` {verdict}", shown(&words.join(" ")))
        }
        Fit::Possible(reason) => {
            let pattern: Vec<_> = rule
                .pattern
                .iter()
                .map(|choices| choices.join("|"))
                .collect();
            format!(
                "this might run `{}` ({reason}), which {verdict}",
                shown(&pattern.join(" "))
            )
        }
    };
    match &rule.justification {
        Some(justification) => format!("{sentence}: {}", shown(justification)),
        None => sentence,
    }
}

fn shown(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => escaped(&text[..end]) + "...",
        None => escaped(text),
    }
}
