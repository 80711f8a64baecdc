//! Reads each profile as Seatbelt is documented to, and compares that with the policy.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex_automata::meta::Regex;
use ringfence_base::{Context, Error};
use ringfence_policy::{Access, Flags, GitAccess, Platform, PolicyVariant, Sources};

use super::{Plan, Profile};

const SCRATCH: &str = "/private/tmp/ringfence-XXXXXXXX";

/// A home and a repository, in a directory that is not under `/tmp`.
struct World {
    root: PathBuf,
    _dir: tempfile::TempDir,
}

impl World {
    fn new(name: &OsStr) -> Self {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = dir.path().canonicalize().unwrap().join(name);
        for inner in ["home/.ssh", "work/.git", "work/secrets/open", "extra"] {
            fs::create_dir_all(root.join(inner)).unwrap();
        }
        Self { root, _dir: dir }
    }

    fn plan(&self, flags: Flags) -> Result<Plan, Error> {
        let context = Context {
            current_dir: self.root.join("work"),
            variables: vec![("HOME".into(), self.root.join("home").into())],
            account_home: None,
            system_dir: self.root.join("system"),
            platform: Platform::MacOs,
        };
        Plan::new(
            &Sources::load(&flags, &context)?.policy(&[], PolicyVariant::Usual)?,
            &crate::Options::default(),
        )
    }

    fn busy_plan(&self) -> Plan {
        let deny = ["secrets", "**/*.key", "conf/[a-c]?/*.env"]
            .map(Into::into)
            .into();
        self.plan(Flags {
            deny,
            read: vec!["secrets/open".into()],
            write: vec!["../extra".into()],
            ..Flags::default()
        })
        .unwrap()
    }
}

enum Form {
    Word(String),
    List(Vec<Form>),
}

impl Form {
    fn parse(words: &mut dyn Iterator<Item = &str>) -> Vec<Self> {
        let next = || match words.next()? {
            ")" => None,
            "(" => Some(Self::List(Self::parse(words))),
            word => Some(Self::Word(
                word.trim_start_matches('#').trim_matches('"').into(),
            )),
        };
        std::iter::from_fn(next).collect()
    }

    fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self {
            Some(word)
        } else {
            None
        }
    }

    fn list(&self) -> &[Self] {
        if let Self::List(list) = self {
            list
        } else {
            &[]
        }
    }
}

/// The rules on files, of which the last that matches decides.
struct Model<'a> {
    rules: Vec<Form>,
    profile: &'a Profile,
}

impl<'a> Model<'a> {
    fn of(plan: &'a Plan) -> Self {
        let profile = plan.sample.as_ref().unwrap();
        let code: String = profile
            .text
            .lines()
            .filter(|line| !line.starts_with(";;"))
            .collect();
        assert_eq!(code.matches('(').count(), code.matches(')').count());
        Self {
            rules: Form::parse(
                &mut code
                    .replace('(', " ( ")
                    .replace(')', " ) ")
                    .split_whitespace(),
            ),
            profile,
        }
    }

    fn matches(&self, filter: &Form, path: &Path, kind: &str) -> bool {
        let [name, rest @ ..] = filter.list() else {
            panic!("an empty filter")
        };
        let parameter = || {
            &self.profile.parameters[rest[0].list()[1].word().unwrap()[1..]
                .parse::<usize>()
                .unwrap()]
        };
        let value = || {
            rest[0]
                .word()
                .map_or_else(|| parameter().as_os_str(), OsStr::new)
        };
        match name.word().unwrap() {
            "require-all" => rest.iter().all(|inner| self.matches(inner, path, kind)),
            "subpath" => path.starts_with(value()),
            "literal" => path == value(),
            "regex" => {
                let syntax = regex_automata::util::syntax::Config::new()
                    .unicode(false)
                    .utf8(false);
                Regex::builder()
                    .syntax(syntax)
                    .build(value().to_str().unwrap())
                    .unwrap()
                    .is_match(path.as_os_str().as_bytes())
            }
            "vnode-type" => value() == kind,
            "extension" => false,
            other => panic!("an unknown filter: {other}"),
        }
    }

    fn allows(&self, operation: &str, path: &Path, kind: &str) -> bool {
        let covers = |word: &str| {
            word == operation
                || word
                    .strip_suffix('*')
                    .is_some_and(|start| operation.starts_with(start))
        };
        let applies = |rule: &&[Form]| {
            let mut filters = rule.iter().filter(|form| form.word().is_none()).peekable();
            rule.iter().filter_map(Form::word).any(covers)
                && (filters.peek().is_none()
                    || filters.any(|filter| self.matches(filter, path, kind)))
        };
        self.rules
            .iter()
            .map(Form::list)
            .rfind(applies)
            .is_some_and(|rule| rule[0].word() == Some("allow"))
    }

    fn access(&self, path: &Path) -> Access {
        match ["file-read-data", "file-write-data"]
            .map(|operation| self.allows(operation, path, "REGULAR-FILE"))
        {
            [true, true] => Access::Write,
            [true, false] => Access::Read,
            [false, false] => Access::Deny,
            _ => panic!("{path:?} can be written but not read"),
        }
    }
}

#[test]
fn other_spellings_moved_directories_and_fifos_lead_past_no_rule() {
    let world = World::new("plain".as_ref());
    let (plan, at) = (world.busy_plan(), |path: &str| {
        world.root.join("work").join(path)
    });
    let model = Model::of(&plan);
    for name in [
        ".GIT/config",
        ".v\u{17f}code/tasks.json",
        ".\u{212a}iro",
        ".gitcon\u{fb01}g",
        ".GitHub/Hooks/a",
    ] {
        assert_eq!(model.access(&at(name)), Access::Read, "{name}");
    }
    for path in [
        at("a/B.KEY"),
        at("Secrets/a"),
        at("conf/B\u{e9}/a.env"),
        world.root.join("home/library/KEYCHAINS/a"),
        Path::new(SCRATCH).join("moved/a.key"),
    ] {
        assert_eq!(model.access(&path), Access::Deny, "{path:?}");
    }
    for name in [
        ".gitignore",
        ".github/workflows/a",
        "a/.vscode",
        "\u{e9}t\u{e9}",
        "conf/dd/a.env",
        "a.keys",
    ] {
        assert_eq!(model.access(&at(name)), Access::Write, "{name}");
    }
    let can_move = |name| model.allows("file-write-unlink", &at(name), "DIRECTORY");
    assert!(!["", "conf", "conf/aa"].into_iter().any(can_move));
    assert!(can_move("target") && can_move("conf/zz") && can_move("conf/aa/below"));
    let can_make = |name| model.allows("file-write-create", &at(name), "DIRECTORY");
    assert!(!can_make(".github") && !can_make(".CONFIG") && can_make("src"));
    let can_feed = |path: &Path| model.allows("file-write-data", path, "FIFO");
    assert!(
        !can_feed(&at("fifo"))
            && can_feed(&Path::new(SCRATCH).join("fifo"))
            && can_feed("/dev/fd/63".as_ref())
    );
    assert_eq!(
        ["/dev/null", "/dev/disk0", "/dev/ttys001"].map(|path| model.access(path.as_ref())),
        [Access::Write, Access::Deny, Access::Deny]
    );
}

#[test]
fn what_seatbelt_cannot_hold_is_refused() {
    let world = World::new("plain".as_ref());
    let refusal = |flags| world.plan(flags).err().unwrap().message().to_owned();
    assert!(
        refusal(Flags {
            git: Some(GitAccess::Commit),
            ..Flags::default()
        })
        .contains("key by key")
    );
    let hosts = |allowed: &str| Flags {
        allow_hosts: vec![allowed.into()],
        deny_hosts: vec!["localhost:5432".into()],
        ..Flags::default()
    };
    assert!(
        refusal(hosts("localhost")).contains("port by port")
            && world.plan(hosts("localhost:80")).is_ok()
    );
    assert!(
        refusal(Flags {
            published: [5432].into(),
            ..hosts("example.com")
        })
        .contains("is denied")
    );
    for rule in ["**/cl\u{e9}", "absent-\u{e9}", "*[\u{e9}]"] {
        assert!(
            refusal(Flags {
                deny: vec![rule.into()],
                ..Flags::default()
            })
            .contains("every spelling"),
            "{rule}"
        );
    }
}

/// With each parameter in its place, and without the built-in names and the rules that depend on this host.
#[test]
fn the_profile_is_as_it_was() {
    let world = World::new("plain".as_ref());
    let flags = Flags {
        deny: vec!["*.pem".into()],
        allow_hosts: vec!["example.com".into(), "localhost:5432".into()],
        published: [3000].into(),
        ..Flags::default()
    };
    let Profile { text, parameters } = world.plan(flags).unwrap().sample.unwrap();
    let filled = parameters
        .iter()
        .enumerate()
        .fold(text, |text, (index, value)| {
            text.replace(
                &format!("(param \"P{index}\")"),
                &format!("<{}>", value.to_str().unwrap()),
            )
        });
    let filled = filled
        .replace(world.root.to_str().unwrap(), "ROOT")
        .replace(&super::pattern::below(&world.root), "^ROOT");
    let is_stable = |line: &&str| {
        line.len() < 140
            && !line.starts_with("(deny file-write* (require-all (subpath <ROOT/work>) (regex")
            && ![
                "</etc",
                "</private/etc",
                "</run",
                "</tmp>",
                "</private/tmp>",
                "<ROOT/home",
                "<^/",
                "<^(",
            ]
            .iter()
            .any(|part| line.contains(part))
    };
    let shown: String = filled
        .lines()
        .filter(is_stable)
        .flat_map(|line| [line, "\n"])
        .collect();
    let snapshot = Path::new("src/seatbelt/snapshot.txt");
    if std::env::var_os("RINGFENCE_UPDATE_SNAPSHOTS").is_some() {
        fs::write(snapshot, &shown).unwrap();
    }
    assert!(
        shown == fs::read_to_string(snapshot).unwrap(),
        "set RINGFENCE_UPDATE_SNAPSHOTS to accept this:\n{shown}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    /// The same layout under a hostile name has the same text, word for word, and the same meaning.
    #[test]
    fn no_path_alters_the_profile(name in r#"[a"()\\;#\n |^$.+'=\u{e9}-]{1,12}x"#, denied in r#"z["()\\;# |^$.+'=-]{1,8}"#) {
        let plan = |world: &World, denied: &str| world.plan(Flags { deny: vec![denied.into(), format!("**/{}", denied.replace('\\', r"\\")).into()], ..Flags::default() }).unwrap();
        let (plain, hostile) = (World::new("plain".as_ref()), World::new(name.as_ref()));
        let (expected, plan) = (plan(&plain, "z"), plan(&hostile, &denied));
        prop_assert_eq!(&expected.sample.unwrap().text, &plan.sample.as_ref().unwrap().text);
        let (model, work) = (Model::of(&plan), hostile.root.join("work"));
        let seen = [work.join(&denied), work.join("a").join(&denied), work.join(".git/a"), work.join("z")].map(|path| model.access(&path));
        prop_assert_eq!(seen, [Access::Deny, Access::Deny, Access::Read, Access::Write]);
    }

    #[test]
    fn the_profile_agrees_with_the_policy(
        paths in prop::collection::vec(r"(home|work|work|work|extra)(/(\.git|\.ssh|\.envrc|secrets|open|conf|ab|db|a\.env|a\.key)){1,3}", 12),
    ) {
        let world = World::new("plain".as_ref());
        let plan = world.busy_plan();
        let model = Model::of(&plan);
        for path in paths.iter().map(|path| world.root.join(path)) {
            // A glob for any depth holds in the other writable roots too.
            let applies_everywhere = path.starts_with(world.root.join("extra")) && path.iter().any(|name| name == "a.key");
            let expected = if applies_everywhere { Access::Deny } else { plan.policy.rules.verdict(&path).access };
            prop_assert_eq!(model.access(&path), expected, "{:?}", path);
        }
    }
}
