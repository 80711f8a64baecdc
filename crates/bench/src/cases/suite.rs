//! A generated Python test suite.

use std::process::Output;

use crate::Result;
use crate::fixture::{Fixture, write};
use crate::measure::Work;

const MODULES: usize = 50;

const LIBRARY: &str = r#"
import collections, json, re

def index(text):
    return json.dumps(collections.Counter(re.findall(r"\w+", text)))
"#;

const TESTS: &str = r#"
import json, pathlib, shutil, subprocess, sys, tempfile, unittest
from app import MODULE as subject

class Index(unittest.TestCase):
    def test_counts_words(self):
        for size in range(200):
            text = " ".join(f"word{n}" for n in range(size))
            self.assertEqual(len(json.loads(subject.index(text))), size)

    def test_survives_a_copy(self):
        with tempfile.TemporaryDirectory() as directory:
            for n in range(5):
                path = pathlib.Path(directory, f"{n}.json")
                path.write_text(subject.index("a b a"))
                copy = shutil.copy(path, path.with_suffix(".copy"))
                self.assertEqual(json.loads(copy.read_text()), {"a": 2, "b": 1})

    def test_runs_in_a_subprocess(self):
        code = "from app import MODULE; print(MODULE.index('a'))"
        self.assertEqual(json.loads(subprocess.check_output([sys.executable, "-c", code])), {"a": 1})
"#;

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("python")?;
    write(dir.join("app/__init__.py"), "")?;
    write(dir.join("tests/__init__.py"), "")?;
    for module in (0..MODULES).map(|n| format!("module{n}")) {
        write(dir.join(format!("app/{module}.py")), LIBRARY)?;
        write(
            dir.join(format!("tests/test_{module}.py")),
            TESTS.replace("MODULE", &module),
        )?;
    }
    let summary = format!("Ran {} tests", MODULES * TESTS.matches("def test_").count());
    let finish = |output: &Output| {
        let ran_all = String::from_utf8_lossy(&output.stderr).contains(&summary);
        if ran_all {
            Ok(())
        } else {
            Err(format!("expected `{summary}`").into())
        }
    };
    super::against_unconfined(
        fixture,
        &Work {
            dir: &dir,
            argv: &["python3", "-m", "unittest"],
            finish: &finish,
        },
    )
}
