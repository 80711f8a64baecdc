//! A clean build of a generated Cargo workspace.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::fixture::{Fixture, write};
use crate::measure::{Work, expect_count};

const CRATES: usize = 4;
const MODULES: usize = 9;

const MODULE: &str = r#"
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    name: String,
    values: Vec<u32>,
}

pub fn distinct(text: &str) -> usize {
    let mut seen = BTreeMap::new();
    for word in text.split(' ') {
        let record = Record { name: word.to_uppercase(), values: word.bytes().map(u32::from).collect() };
        seen.insert(record.clone(), format!("{record:?}"));
    }
    seen.len()
}
"#;

pub fn run(fixture: &Fixture) -> Result {
    let dir = fixture.repository("rust")?;
    generate(&dir)?;
    let finish = |_: &_| {
        let printed = fixture
            .run(&dir, &[dir.join("target/debug/app").to_string_lossy()])?
            .stdout;
        expect_count(
            "modules",
            String::from_utf8(printed)?.trim().parse()?,
            CRATES * MODULES,
        )?;
        fs::remove_dir_all(dir.join("target"))?;
        fixture.sync()
    };
    super::against_unconfined(
        fixture,
        &Work {
            dir: &dir,
            argv: &["cargo", "build", "--offline"],
            finish: &finish,
        },
    )
}

fn generate(dir: &Path) -> Result {
    let package =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2024'\n");
    let mut manifest = package("app") + "[workspace]\n[dependencies]\n";
    let mut main = String::from("fn main() { println!(\"{}\", 0");
    for name in (0..CRATES).map(|n| format!("part{n}")) {
        let mut library = String::new();
        for module in (0..MODULES).map(|n| format!("module{n}")) {
            write(dir.join(format!("{name}/src/{module}.rs")), MODULE)?;
            library += &format!("pub mod {module};\n");
            main += &format!(" + {name}::{module}::distinct(\"one one\")");
        }
        write(dir.join(&name).join("src/lib.rs"), library)?;
        write(dir.join(&name).join("Cargo.toml"), package(&name))?;
        manifest += &format!("{name} = {{ path = '{name}' }}\n");
    }
    write(dir.join("src/main.rs"), main + "); }\n")?;
    write(dir.join("Cargo.toml"), manifest)
}
