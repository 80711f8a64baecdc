//! The three functions that a rules file calls.

use std::path::Path;
use std::sync::Arc;

use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source};

use crate::check::normalized;
use crate::rule::PrefixRule;
use crate::split::split;
use crate::starlark::{self, Arguments, Heap, Outcome, Span, Value};
use crate::{Decision, NetworkRule, Rules};

impl Rules {
    /// Adds a file's rules, or none of them. With `may_allow` false, `allow` rules, allowing network rules
    /// and `host_executable` are checked but dropped.
    pub fn load(&mut self, source: &Arc<Source>, may_allow: bool) -> Result<(), Error> {
        let rules = Self {
            executables: self.executables.clone(),
            ..Self::default()
        };
        let mut file = File {
            source,
            rules,
            examples: Vec::new(),
        };
        starlark::run(&source.text, &mut file).map_err(|fault| {
            Error::new(fault.message).at(&Origin::File(
                source.clone(),
                fault.span.unwrap_or_default(),
            ))
        })?;
        file.check_examples()?;
        let kept = |decision| may_allow || decision != Decision::Allow;
        self.prefixes.extend(
            file.rules
                .prefixes
                .into_iter()
                .filter(|rule| kept(rule.decision)),
        );
        self.network.extend(
            file.rules
                .network
                .into_iter()
                .filter(|rule| kept(rule.decision)),
        );
        if may_allow {
            self.executables = file.rules.executables;
        }
        Ok(())
    }
}

struct File<'a> {
    source: &'a Arc<Source>,
    rules: Rules,
    examples: Vec<Example>,
}

struct Example {
    rule: usize,
    argv: Vec<String>,
    should_match: bool,
}

impl starlark::Host for File<'_> {
    fn call(
        &mut self,
        name: &str,
        arguments: Arguments,
        heap: &mut Heap,
        span: &Span,
    ) -> Outcome<()> {
        let origin = Origin::File(self.source.clone(), span.clone());
        match name {
            "prefix_rule" => self.prefix_rule(arguments, heap, origin),
            "network_rule" => self.network_rule(arguments, heap, origin),
            "host_executable" => self.host_executable(arguments, heap),
            _ => Err(format!("unknown or unsupported function `{name}`").into()),
        }
    }
}

impl File<'_> {
    fn prefix_rule(
        &mut self,
        arguments: Arguments,
        heap: &mut Heap,
        origin: Origin,
    ) -> Outcome<()> {
        let [positions, decision, matching, not_matching, justification] =
            arguments.named(["pattern", "decision", "match", "not_match", "justification"])?;
        let mut pattern = Vec::new();
        for position in heap.list(&needed(positions, "pattern")?)? {
            pattern.push(match position {
                Value::Str(_) => vec![heap.string(&position)?],
                _ => heap.strings(&position)?,
            });
        }
        if pattern.is_empty() || pattern.iter().any(Vec::is_empty) {
            return Err("a pattern and its lists of alternatives cannot be empty".into());
        }
        let decision = decision.map_or(Ok(Decision::Allow), |value| {
            decision_named(&heap.string(&value)?)
        })?;
        let justification = reason(justification, heap)?;
        let rule = PrefixRule {
            pattern,
            decision,
            justification,
            origin,
            required: false,
        };
        for (examples, should_match) in [(matching, true), (not_matching, false)] {
            for example in examples.map_or(Ok(Vec::new()), |examples| heap.list(&examples))? {
                let argv = match example {
                    Value::Str(_) => {
                        split(&heap.string(&example)?).ok_or("an example has an open quote")?
                    }
                    _ => heap.strings(&example)?,
                };
                heap.spend(rule.size() + argv.len())?;
                self.examples.push(Example {
                    rule: self.rules.prefixes.len(),
                    argv,
                    should_match,
                });
            }
        }
        self.rules.prefixes.push(rule);
        Ok(())
    }

    fn network_rule(
        &mut self,
        arguments: Arguments,
        heap: &mut Heap,
        origin: Origin,
    ) -> Outcome<()> {
        let [host, protocol, decision, justification] =
            arguments.named(["host", "protocol", "decision", "justification"])?;
        let host = host_named(&heap.string(&needed(host, "host")?)?)?;
        let protocol = match heap.string(&needed(protocol, "protocol")?)?.as_str() {
            "https_connect" | "http-connect" => "https".to_owned(),
            known @ ("http" | "https" | "socks5_tcp" | "socks5_udp") => known.to_owned(),
            _ => {
                return Err(
                    "the protocol must be `http`, `https`, `socks5_tcp` or `socks5_udp`".into(),
                );
            }
        };
        let decision = match heap.string(&needed(decision, "decision")?)?.as_str() {
            "deny" => Decision::Forbidden,
            other => decision_named(other)?,
        };
        reason(justification, heap)?;
        self.rules.network.push(NetworkRule {
            host,
            protocol,
            decision,
            origin,
        });
        Ok(())
    }

    fn host_executable(&mut self, arguments: Arguments, heap: &mut Heap) -> Outcome<()> {
        let [name, paths] = arguments.named(["name", "paths"])?;
        let name = heap.string(&needed(name, "name")?)?;
        if Path::new(&name).file_name() != Some(name.as_ref()) {
            return Err(format!("`{}` is not a bare program name", escaped(&name)).into());
        }
        let paths = heap.strings(&needed(paths, "paths")?)?;
        let paths: Vec<_> = paths.iter().map(|path| normalized(path.as_ref())).collect();
        if let Some(path) = paths
            .iter()
            .find(|path| !path.is_absolute() || !path.ends_with(&name))
        {
            let (path, name) = (escaped(path), escaped(&name));
            return Err(format!("`{path}` is not an absolute path that ends in `{name}`").into());
        }
        self.rules.executables.insert(name, paths);
        Ok(())
    }

    /// Runs last, because a later `host_executable` changes what an example matches.
    fn check_examples(&self) -> Result<(), Error> {
        for Example {
            rule,
            argv,
            should_match,
        } in &self.examples
        {
            let rule = &self.rules.prefixes[*rule];
            let Some((program, arguments)) = argv.split_first() else {
                return Err(Error::new("an example cannot be empty").at(&rule.origin));
            };
            let matches = rule.matches(program, arguments)
                || self
                    .rules
                    .resolve(program)
                    .is_some_and(|(name, _)| rule.matches(&name, arguments));
            if matches != *should_match {
                let wrong = if matches {
                    "matches its `not_match`"
                } else {
                    "does not match its `match`"
                };
                let message = format!("the rule {wrong} example `{}`", escaped(argv.join(" ")));
                return Err(Error::new(message).at(&rule.origin));
            }
        }
        Ok(())
    }
}

fn needed(value: Option<Value>, name: &str) -> Outcome<Value> {
    value.ok_or_else(|| format!("the argument `{name}` is missing").into())
}

fn reason(value: Option<Value>, heap: &mut Heap) -> Outcome<Option<String>> {
    match value.map(|value| heap.string(&value)).transpose()? {
        Some(text) if text.trim().is_empty() => Err("a justification cannot be blank".into()),
        other => Ok(other),
    }
}

fn decision_named(name: &str) -> Outcome<Decision> {
    match name {
        "allow" => Ok(Decision::Allow),
        "prompt" => Ok(Decision::Prompt),
        "forbidden" => Ok(Decision::Forbidden),
        _ => Err(format!(
            "the decision `{}` is not `allow`, `prompt` or `forbidden`",
            escaped(name)
        )
        .into()),
    }
}

fn host_named(written: &str) -> Outcome<String> {
    let is_port = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let text = written.trim();
    let host = match text.strip_prefix('[') {
        Some(rest) => match rest.split_once(']') {
            Some((address, port))
                if port.is_empty() || port.strip_prefix(':').is_some_and(is_port) =>
            {
                address
            }
            _ => "",
        },
        None => text
            .split_once(':')
            .filter(|(_, port)| is_port(port))
            .map_or(text, |(host, _)| host),
    };
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    if host.is_empty() || host.contains(|c: char| c.is_whitespace() || "*/?#".contains(c)) {
        let written = escaped(written);
        return Err(format!(
            "`{written}` is not one host name or address, without wildcard or path"
        )
        .into());
    }
    Ok(host)
}
