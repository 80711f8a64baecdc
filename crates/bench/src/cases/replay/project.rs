//! A Python project with a part in C, some history, and one dependency in a wheel.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::fixture::{Fixture, write};

pub const PACKAGES: usize = 40;
pub const MODULES: usize = 25;
const FUNCTIONS: usize = 20;
pub const C_FILES: usize = 10;
const WHEEL_FILES: usize = 150;

const MAKEFILE: &str = "\
build/tool: $(patsubst native/%.c,build/%.o,$(wildcard native/*.c))
\tcc -o $@ $^
build/%.o: native/%.c
\tmkdir -p build && cc -O1 -c -o $@ $<
";

fn module(id: &str) -> String {
    let function = |n| {
        format!(
            "\n\ndef handle_{id}_{n}(items):\n    \"\"\"Sums the first items.\"\"\"\n    \
             kept = [item for item in items if item is not None]\n    return sum(kept[:LIMIT]) + {n}\n"
        )
    };
    format!(
        "\"\"\"Module {id}.\"\"\"\n\nLIMIT = 2\n{}",
        (0..FUNCTIONS).map(function).collect::<String>()
    )
}

/// Passes if the first module of `package` has that `limit`.
pub fn test(package: usize, limit: usize) -> String {
    format!(
        "import unittest\nfrom app.package{package} import module0\nfrom dependency import part{package}\n\n\n\
         class Limit{package}(unittest.TestCase):\n    def test_limit(self):\n        \
         self.assertGreaterEqual(module0.handle_{package}_0_0([1] * 9), {limit})\n"
    )
}

pub fn generate(fixture: &Fixture) -> Result<PathBuf> {
    let dir = fixture.repository("original")?;
    let commit = |subject: &str| {
        fixture.run(&dir, &["git", "add", "--all"])?;
        fixture
            .run(&dir, &["git", "commit", "--quiet", "--message", subject])
            .map(drop)
    };
    write(
        dir.join("README.md"),
        "# App\n\nRun `make`, then the tests.\n",
    )?;
    write(dir.join(".gitignore"), "__pycache__\n/build\n/.deps\n")?;
    write(dir.join("Makefile"), MAKEFILE)?;
    write(dir.join("app/__init__.py"), "")?;
    write(dir.join("tests/__init__.py"), "")?;
    native(&dir.join("native"))?;
    wheel(fixture, &dir)?;
    commit("Start")?;
    for package in 0..PACKAGES {
        let path = dir.join(format!("app/package{package}"));
        write(path.join("__init__.py"), "")?;
        for n in 0..MODULES {
            write(
                path.join(format!("module{n}.py")),
                module(&format!("{package}_{n}")),
            )?;
        }
        write(
            dir.join(format!("tests/test_package{package}.py")),
            test(package, 2),
        )?;
        commit(&format!("Add package{package}"))?;
    }
    fixture.run(&dir, &["git", "gc", "--quiet"])?;
    Ok(dir)
}

/// The program prints the sum of each file's `WEIGHT`.
fn native(dir: &Path) -> Result {
    let (mut declarations, mut sum) = (String::new(), String::from("0"));
    for n in 0..C_FILES {
        let body = format!("int part{n}(const char *text) {{ return WEIGHT * atoi(text); }}\n");
        write(
            dir.join(format!("part{n}.c")),
            format!("#include <stdlib.h>\n#define WEIGHT 1\n{body}"),
        )?;
        declarations += &format!("int part{n}(const char *text);\n");
        sum += &format!(" + part{n}(\"1\")");
    }
    let main = format!("int main(void) {{ printf(\"weight %d.\\n\", {sum}); }}\n");
    write(
        dir.join("main.c"),
        format!("#include <stdio.h>\n{declarations}{main}"),
    )
}

fn wheel(fixture: &Fixture, project: &Path) -> Result {
    let (dir, info) = (fixture.home.join("wheel"), "dependency-1.0.dist-info");
    write(dir.join("dependency/__init__.py"), "")?;
    for n in 0..WHEEL_FILES {
        write(
            dir.join(format!("dependency/part{n}.py")),
            module(&format!("dependency_{n}")),
        )?;
    }
    write(
        dir.join(info).join("METADATA"),
        "Metadata-Version: 2.1\nName: dependency\nVersion: 1.0\n",
    )?;
    write(
        dir.join(info).join("WHEEL"),
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    )?;
    write(dir.join(info).join("RECORD"), "")?;
    std::fs::create_dir(project.join("wheels"))?;
    let file = project
        .join("wheels/dependency-1.0-py3-none-any.whl")
        .display()
        .to_string();
    fixture
        .run(
            &dir,
            &[
                "python3",
                "-m",
                "zipfile",
                "--create",
                &file,
                "dependency",
                info,
            ],
        )
        .map(drop)
}
