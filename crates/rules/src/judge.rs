//! Decides on a command line from the commands found in it.

use std::path::Path;

use ringfence_base::Origin;
use ringfence_base::text::escaped;

use crate::read_only::is_read_only;
use crate::rule::PrefixRule;
use crate::shell::{Analysis, Expansion, Word, basename};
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

/// How a restrictive rule matches a command line.
enum Match<'a> {
    /// With the words that matched.
    Certain(&'a [Word]),
    /// With the reason why it is not certain.
    Possible(&'static str),
}

impl Rules {
    /// Judges every command that `argv` may run. A script arrives as `["bash", "-c", script]`.
    pub fn judge(&self, argv: &[String]) -> Judgement {
        let mut analysis = Analysis::of(argv);
        self.limit_comparisons(&mut analysis);
        let mut matches = Vec::new();
        for rule in &self.prefixes {
            if rule.decision > Decision::Allow
                && let Some(found) = best_match(rule, &analysis)
            {
                matches.push((rule, found));
            }
        }
        // Reversed, so that the first of several equally strict rules is reported.
        let strictest = matches.iter().rev().max_by_key(|(rule, found)| {
            let is_certain = matches!(found, Match::Certain(_));
            (
                decision(rule, found),
                is_certain,
                rule.required,
                rule.decision,
            )
        });
        match strictest {
            Some((rule, found)) => Judgement::Restricted {
                decision: decision(rule, found),
                why: why(rule, found),
                origin: rule.origin.clone(),
                required: matches.iter().any(|(rule, _)| rule.required),
            },
            None if !argv.is_empty() && self.is_harmless(&analysis) => Judgement::Harmless,
            None => Judgement::Unmatched,
        }
    }

    /// Drops the commands that would take the work beyond [`MAX_COMPARISONS`], and makes the analysis uncertain if
    /// there are any.
    fn limit_comparisons(&self, analysis: &mut Analysis) {
        let comparisons_per_command: usize = self.prefixes.iter().map(PrefixRule::size).sum();
        let max_cost = MAX_COMPARISONS / comparisons_per_command.max(1);
        let mut cost = 0;
        for (index, command) in analysis.commands.iter().enumerate() {
            // A long word counts as one more command for each KiB.
            let kibibytes: usize = command
                .words
                .iter()
                .map(|word| word.text.len() / 1024)
                .sum();
            cost += 1 + kibibytes;
            if cost > max_cost {
                analysis.commands.truncate(index);
                analysis.uncertainty =
                    Some("the script has too many commands to compare with so many rules");
                return;
            }
        }
    }

    fn is_harmless(&self, analysis: &Analysis) -> bool {
        analysis.uncertainty.is_none()
            && !analysis.has_effects
            && analysis
                .shells
                .iter()
                .all(|shell| self.trusted_name(shell).is_some())
            && analysis
                .commands
                .iter()
                .filter(|command| command.needs_allow)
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
            || (arguments
                .iter()
                .all(|word| word.expansion == Expansion::Literal)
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
        if trusted { Some(name) } else { None }
    }
}

fn best_match<'a>(rule: &PrefixRule, analysis: &'a Analysis) -> Option<Match<'a>> {
    let mut uncertainty = analysis.uncertainty;
    for command in &analysis.commands {
        match match_command(rule, &command.words) {
            Some(Match::Possible(reason)) => uncertainty = Some(reason),
            None => {}
            certain => return certain,
        }
    }
    uncertainty.map(Match::Possible)
}

fn match_command<'a>(rule: &PrefixRule, words: &'a [Word]) -> Option<Match<'a>> {
    let mut certain = true;
    for (index, choices) in rule.pattern.iter().enumerate() {
        let word = words.get(index)?;
        if index == 0 {
            let name = word.name()?;
            if !choices.iter().any(|choice| basename(choice) == name) {
                return None;
            }
        } else if word.expansion > Expansion::OneWord {
            certain = false;
            break;
        } else {
            if !choices.iter().any(|choice| word.may_be(choice)) {
                return None;
            }
            certain &= word.expansion == Expansion::Literal;
        }
    }
    Some(match words.get(..rule.pattern.len()) {
        Some(matched) if certain => Match::Certain(matched),
        _ => Match::Possible("an argument is only known when it runs"),
    })
}

/// A command that only might be forbidden is asked about, not refused.
fn decision(rule: &PrefixRule, found: &Match) -> Decision {
    match (found, rule.decision) {
        // The automatic reviewer must not approve a command that the administrator may have forbidden.
        (Match::Possible(_), Decision::Forbidden) if rule.required => Decision::PromptUser,
        (Match::Possible(_), Decision::Forbidden) => Decision::Prompt,
        (_, decision) => decision,
    }
}

fn why(rule: &PrefixRule, found: &Match) -> String {
    let verdict = if rule.decision == Decision::Forbidden {
        "is forbidden"
    } else {
        "needs approval"
    };
    let sentence = match found {
        Match::Certain(words) => {
            let name = words.first().and_then(Word::name);
            let words: Vec<_> = name
                .into_iter()
                .chain(words.iter().skip(1).map(|word| &*word.text))
                .collect();
            format!("`{}` {verdict}", shortened(&words.join(" ")))
        }
        Match::Possible(reason) => {
            let pattern: Vec<_> = rule
                .pattern
                .iter()
                .map(|choices| choices.join("|"))
                .collect();
            format!(
                "this might run `{}` ({reason}), which {verdict}",
                shortened(&pattern.join(" "))
            )
        }
    };
    match &rule.justification {
        Some(justification) => format!("{sentence}: {}", shortened(justification)),
        None => sentence,
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => escaped(&text[..end]) + "...",
        None => escaped(text),
    }
}
