//! Loads a rules file, and implements the three functions that it calls.

use std::path::Path;
use std::sync::Arc;

use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source};
use ringfence_policy::FileTrust;

use crate::check::normalized;
use crate::rule::PrefixRule;
use crate::split::split;
use crate::starlark::{self, Arguments, Heap, Program, ScriptError, ScriptResult, Span, Value};
use crate::{Decision, NetworkRule, Rules};

/// The functions that [`FileLoader`] implements.
const FUNCTIONS: [&str; 3] = ["prefix_rule", "network_rule", "host_executable"];
const LITERAL_CALLS_HELP: &str = "read the file and run `ringfence trust` in its project, or write it as calls of \
    `prefix_rule`, `network_rule` and `host_executable` with strings and lists as their arguments";

impl Rules {
    /// Adds all of a file's rules that count, or none if there is an error.
    pub fn load(&mut self, source: &Arc<Source>, trust: FileTrust) -> Result<(), Error> {
        let located = |error: ScriptError| {
            Error::new(error.message).at(&Origin::File(
                source.clone(),
                error.span.unwrap_or_default(),
            ))
        };
        let program = Program::parse(&source.text).map_err(located)?;
        let mut loader = FileLoader {
            source,
            rules: Self {
                executables: self.executables.clone(),
                ..Self::default()
            },
            examples: Vec::new(),
        };
        if trust == FileTrust::Untrusted {
            let calls = program
                .literal_calls(&FUNCTIONS)
                .map_err(|error| located(error).help(LITERAL_CALLS_HELP))?;
            calls.apply(&mut loader).map_err(located)?;
        } else {
            program.evaluate(&mut loader).map_err(located)?;
        }
        loader.check_examples()?;

        let mut loaded = loader.rules;
        if trust == FileTrust::Full {
            self.executables = loaded.executables;
        } else {
            loaded
                .prefixes
                .retain(|rule| rule.decision != Decision::Allow);
            loaded
                .network
                .retain(|rule| rule.decision != Decision::Allow);
        }
        self.prefixes.extend(loaded.prefixes);
        self.network.extend(loaded.network);
        Ok(())
    }

    /// Whether a file parses, but holds more than literal calls and so loads only once it is trusted. This
    /// evaluates nothing.
    pub fn needs_trust(source: &Source) -> bool {
        Program::parse(&source.text).is_ok_and(|program| program.literal_calls(&FUNCTIONS).is_err())
    }
}

/// Collects the rules of one file.
struct FileLoader<'a> {
    source: &'a Arc<Source>,
    rules: Rules,
    examples: Vec<Example>,
}

/// A command line from a rule's `match` or `not_match` list.
struct Example {
    /// The rule's index among those of its file.
    rule: usize,
    argv: Vec<String>,
    should_match: bool,
}

impl starlark::Host for FileLoader<'_> {
    fn call(
        &mut self,
        name: &str,
        arguments: Arguments,
        heap: &mut Heap,
        span: &Span,
    ) -> ScriptResult<()> {
        let origin = Origin::File(self.source.clone(), span.clone());
        match name {
            "prefix_rule" => self.prefix_rule(arguments, heap, origin),
            "network_rule" => self.network_rule(arguments, heap, origin),
            "host_executable" => self.host_executable(arguments, heap),
            _ => Err(format!("unknown or unsupported function `{name}`").into()),
        }
    }
}

impl FileLoader<'_> {
    fn prefix_rule(
        &mut self,
        arguments: Arguments,
        heap: &mut Heap,
        origin: Origin,
    ) -> ScriptResult<()> {
        let [positions, decision, matching, not_matching, justification] =
            arguments.named(["pattern", "decision", "match", "not_match", "justification"])?;
        let mut pattern = Vec::new();
        for position in heap.list(&required_argument(positions, "pattern")?)? {
            pattern.push(match position {
                Value::Str(_) => vec![heap.string(&position)?],
                _ => heap.strings(&position)?,
            });
        }
        if pattern.is_empty() || pattern.iter().any(Vec::is_empty) {
            return Err("a pattern and its lists of alternatives cannot be empty".into());
        }
        let decision = match decision {
            Some(value) => parse_decision(&heap.string(&value)?)?,
            None => Decision::Allow,
        };
        let justification = parse_justification(justification, heap)?;
        let rule = PrefixRule {
            pattern,
            decision,
            justification,
            origin,
            required: false,
        };
        for (examples, should_match) in [(matching, true), (not_matching, false)] {
            let Some(examples) = examples else {
                continue;
            };
            for example in heap.list(&examples)? {
                let argv = match example {
                    Value::Str(_) => {
                        split(&heap.string(&example)?).ok_or("an example has an open quote")?
                    }
                    _ => heap.strings(&example)?,
                };
                heap.charge(rule.size() + argv.len())?;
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
    ) -> ScriptResult<()> {
        let [host, protocol, decision, justification] =
            arguments.named(["host", "protocol", "decision", "justification"])?;
        let host = parse_host(&heap.string(&required_argument(host, "host")?)?)?;
        let protocol = match heap
            .string(&required_argument(protocol, "protocol")?)?
            .as_str()
        {
            "https_connect" | "http-connect" => "https".to_owned(),
            known @ ("http" | "https" | "socks5_tcp" | "socks5_udp") => known.to_owned(),
            _ => {
                return Err(
                    "the protocol must be `http`, `https`, `socks5_tcp` or `socks5_udp`".into(),
                );
            }
        };
        let decision = match heap
            .string(&required_argument(decision, "decision")?)?
            .as_str()
        {
            "deny" => Decision::Forbidden,
            other => parse_decision(other)?,
        };
        parse_justification(justification, heap)?;
        self.rules.network.push(NetworkRule {
            host,
            protocol,
            decision,
            origin,
        });
        Ok(())
    }

    fn host_executable(&mut self, arguments: Arguments, heap: &mut Heap) -> ScriptResult<()> {
        let [name, paths] = arguments.named(["name", "paths"])?;
        let name = heap.string(&required_argument(name, "name")?)?;
        if Path::new(&name).file_name() != Some(name.as_ref()) {
            return Err(format!("`{}` is not a bare program name", escaped(&name)).into());
        }
        let paths = heap.strings(&required_argument(paths, "paths")?)?;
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

fn required_argument(value: Option<Value>, name: &str) -> ScriptResult<Value> {
    value.ok_or_else(|| format!("the argument `{name}` is missing").into())
}

fn parse_justification(value: Option<Value>, heap: &mut Heap) -> ScriptResult<Option<String>> {
    let Some(value) = value else {
        return Ok(None);
    };
    let text = heap.string(&value)?;
    if text.trim().is_empty() {
        return Err("a justification cannot be blank".into());
    }
    Ok(Some(text))
}

fn parse_decision(name: &str) -> ScriptResult<Decision> {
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

/// Normalizes a host as Codex does: in lower case, without brackets, port or final dot.
fn parse_host(written: &str) -> ScriptResult<String> {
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
        None => match text.split_once(':') {
            Some((host, port)) if is_port(port) => host,
            _ => text,
        },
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
