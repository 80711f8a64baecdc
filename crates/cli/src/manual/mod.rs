//! `ringfence completions` and `ringfence man`, from the definition of the command line.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, Command, CommandFactory, ValueEnum};
use clap_complete::aot::{Bash, Fish, Zsh, generate};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use ringfence_base::{Error, failed_on};

use crate::arguments::Arguments;
use crate::output::print;

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

#[derive(Args)]
pub struct Completions {
    /// The shell that will load them
    shell: Shell,
}

#[derive(Args)]
pub struct Pages {
    /// Where to write a page for each subcommand; it is made if need be
    dir: PathBuf,
}

/// The command line without its hidden subcommands. The generators would complete those too, and clap cannot remove one.
fn public() -> Command {
    let all = Arguments::command();
    Command::new("ringfence")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(
            all.get_subcommands()
                .filter(|command| !command.is_hide_set())
                .cloned(),
        )
}

pub fn completions(arguments: &Completions) -> Result<u8, Error> {
    let command = &mut public();
    // The generators panic if a write fails, so they write to memory.
    let mut script = Vec::new();
    match arguments.shell {
        Shell::Bash => generate(Bash, command, "ringfence", &mut script),
        Shell::Fish => generate(Fish, command, "ringfence", &mut script),
        Shell::Zsh => generate(Zsh, command, "ringfence", &mut script),
    }
    print(&String::from_utf8_lossy(&script))?;
    Ok(0)
}

pub fn pages(Pages { dir }: &Pages) -> Result<u8, Error> {
    let mut command = public().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(dir)
        .and_then(|()| write_pages(&command, dir))
        .map(|()| 0)
        .map_err(failed_on("write the pages to", dir))
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    // An empty date would shift the fields after it.
    let man = Man::new(command.clone().after_help(None::<&str>))
        .title(name.to_uppercase())
        .date("\"\"")
        .source(concat!("Ringfence ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(examples_and_notes(command).to_roff().bytes());
    fs::write(dir.join(man.get_filename()), page)?;
    for subcommand in command.get_subcommands() {
        write_pages(subcommand, dir)?;
    }
    Ok(())
}

/// The end of `--help`. `clap_mangen` would run the examples together as prose.
fn examples_and_notes(command: &Command) -> Roff {
    let mut roff = Roff::new();
    let text = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let (examples, notes): (Vec<_>, Vec<_>) = text
        .split("\n\n")
        .partition(|part| part.starts_with("Examples:"));
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.iter().flat_map(|part| part.lines().skip(1)) {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []);
    for (index, note) in notes.into_iter().enumerate() {
        if index == 0 {
            roff.control("SH", ["NOTES"]);
        } else {
            roff.control("PP", []);
        }
        roff.text([roman(note)]);
    }
    roff
}
