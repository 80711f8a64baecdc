//! Judges attributes files, which choose the filter, diff and merge programs that git runs on a file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ringfence_base::text::escaped;

use super::config::Setting;
use super::listed;

/// The drivers that the host's configuration defines, and the user's own lines that select one.
#[derive(Clone, Default)]
pub struct Drivers {
    /// As a line spells them: `filter=NAME`.
    defined: HashSet<Vec<u8>>,
    user_lines: HashSet<Vec<u8>>,
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| line.contains(&b'=') && !line.starts_with(b"#"))
}

impl Drivers {
    /// Records the drivers that `settings` define.
    pub fn define(&mut self, settings: &[Setting]) {
        for setting in settings {
            let names = match setting.section.as_str() {
                "filter" => "clean smudge process",
                "diff" => "command textconv",
                "merge" => "driver",
                _ => continue,
            };
            // Git LFS is installed for every repository, and is designed for untrusted ones.
            let is_harmless = setting.subject() == b"lfs" || listed("true cat", setting.text());
            if listed(names, setting.name.as_bytes()) && !is_harmless {
                self.defined
                    .insert([setting.section.as_bytes(), b"=", setting.subject()].concat());
            }
        }
    }

    /// Records the lines of an attributes file that no command has changed yet as the user's own.
    pub fn accept(&mut self, text: &[u8]) {
        self.user_lines.extend(lines(text).map(Vec::from));
    }

    pub fn add(&mut self, other: &Self) {
        self.defined.extend(other.defined.iter().cloned());
        self.user_lines.extend(other.user_lines.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.defined.is_empty()
    }

    /// Refuses a change that adds a line which selects one of the drivers.
    pub fn vet(&self, current: &[u8], proposed: &[u8]) -> Result<(), String> {
        let current: HashSet<_> = lines(current).collect();
        for line in lines(proposed)
            .filter(|line| !current.contains(line) && !self.user_lines.contains(*line))
        {
            // A quoted pattern needs no blank after it, and git stops reading at a NUL.
            let mut words =
                line.split(|&byte| byte.is_ascii_whitespace() || byte == b'"' || byte == 0);
            if let Some(word) = words.find(|word| self.defined.contains(*word)) {
                let word = escaped(OsStr::from_bytes(word));
                return Err(format!(
                    "`{word}` would make the host's git run that program on more files"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::parse_config;

    #[test]
    fn only_the_users_lines_select_the_hosts_drivers() {
        let config = b"[filter \"strip\"]\nclean = strip\n[filter \"lfs\"]\nclean = git-lfs\n[diff \"rust\"]\nxfuncname = fn";
        let mut drivers = Drivers::default();
        drivers.define(&parse_config(config).unwrap());
        drivers.accept(b"*.ipynb filter=strip\r\n");
        for text in [
            "*.ipynb filter=strip\n*.bin filter=lfs",
            "*.rs diff=rust text",
            "# * filter=strip",
        ] {
            assert_eq!(drivers.vet(b"", text.as_bytes()), Ok(()), "{text}");
        }
        for text in [
            "* text\tfilter=strip\r\n",
            "[attr]m filter=strip",
            "\"a\"filter=strip",
            "* filter=strip\0x",
        ] {
            assert!(
                drivers
                    .vet(b"", text.as_bytes())
                    .unwrap_err()
                    .contains("filter=strip"),
                "{text}"
            );
        }
    }
}
