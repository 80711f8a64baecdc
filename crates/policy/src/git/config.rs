//! Parses git's configuration syntax. Whatever git might read differently is an error here.

use std::iter::Peekable;

use ringfence_base::text::escaped;

/// The most bytes that the copies of section headers may take. Each setting holds a copy of its
/// header, so a long header above many settings would otherwise take terabytes.
const MAX_HEADER_COPIES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    /// In lower case.
    pub name: String,
    /// `None` for a bare name, which means true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    /// The remote, branch, submodule or driver that it is about. Empty if there is none.
    pub(super) fn subject(&self) -> &[u8] {
        self.subsection.as_deref().unwrap_or_default()
    }

    pub(super) fn text(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    /// The key, for a message. A subsection can be as long as the file.
    pub(super) fn shown(&self) -> String {
        escaped(self.key().chars().take(200).collect::<String>())
    }

    /// As `git config --list` spells it.
    pub fn key(&self) -> String {
        match &self.subsection {
            Some(middle) => format!(
                "{}.{}.{}",
                self.section,
                String::from_utf8_lossy(middle),
                self.name
            ),
            None => format!("{}.{}", self.section, self.name),
        }
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'-'
}

/// The settings of one file, without following includes. `None` if the syntax is not valid.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    if text.contains(&0) {
        return None;
    }
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let without_crlf = (0..text.len())
        .filter(|&at| !text[at..].starts_with(b"\r\n"))
        .map(|at| text[at]);
    let mut input = without_crlf.peekable();
    let mut section = None;
    let mut settings = Vec::new();
    let mut bytes_left = MAX_HEADER_COPIES;
    while let Some(&byte) = input.peek() {
        match byte {
            b'#' | b';' => while input.next_if(|&byte| byte != b'\n').is_some() {},
            b'[' => section = Some(header(&mut input)?),
            _ if byte == b'\n' || is_blank(byte) => drop(input.next()),
            _ if byte.is_ascii_alphabetic() => {
                let name = name(&mut input, is_name);
                while input.next_if(|byte| b" \t".contains(byte)).is_some() {}
                let value = match input.next() {
                    None | Some(b'\n') => None,
                    Some(b'=') => Some(value(&mut input)?),
                    Some(_) => return None,
                };
                let (section, subsection) = section.clone()?;
                let header_length = section.len() + subsection.as_ref().map_or(0, Vec::len);
                bytes_left = bytes_left.checked_sub(header_length)?;
                settings.push(Setting {
                    section,
                    subsection,
                    name,
                    value,
                });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn name(input: &mut Peekable<impl Iterator<Item = u8>>, allowed: fn(&u8) -> bool) -> String {
    std::iter::from_fn(|| input.next_if(allowed))
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

fn header(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<(String, Option<Vec<u8>>)> {
    input.next();
    let section = name(input, is_name);
    if section.is_empty() {
        return None;
    }
    let subsection = match input.next()? {
        b']' => return Some((section, None)),
        // The old form, `[section.subsection]`.
        b'.' => name(input, |byte| is_name(byte) || *byte == b'.').into_bytes(),
        byte if is_blank(byte) => {
            while input.next_if(|&byte| is_blank(byte)).is_some() {}
            input.next_if_eq(&b'"')?;
            let mut subsection = Vec::new();
            loop {
                match input.next_if(|&byte| byte != b'\n')? {
                    b'"' => break subsection,
                    b'\\' => subsection.push(input.next_if(|&byte| byte != b'\n')?),
                    byte => subsection.push(byte),
                }
            }
        }
        _ => return None,
    };
    input.next_if_eq(&b']')?;
    Some((section, Some(subsection)))
}

fn value(input: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    // The length of `value` without the unquoted blanks at its end.
    let mut kept = 0;
    let mut quoted = false;
    let mut comment = false;
    loop {
        match input.next().unwrap_or(b'\n') {
            b'\n' => {
                if quoted {
                    return None;
                }
                value.truncate(kept);
                return Some(value);
            }
            _ if comment => continue,
            byte if is_blank(byte) && !quoted => {
                if !value.is_empty() {
                    value.push(byte);
                }
                continue;
            }
            b'#' | b';' if !quoted => {
                comment = true;
                continue;
            }
            b'"' => quoted = !quoted,
            b'\\' => match input.next().unwrap_or(b'\n') {
                b'\n' => {}
                b't' => value.push(b'\t'),
                b'b' => value.push(8),
                b'n' => value.push(b'\n'),
                byte @ (b'\\' | b'"') => value.push(byte),
                _ => return None,
            },
            byte => value.push(byte),
        }
        kept = value.len();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PIECES: &[&str] = &[
        "[core]",
        "[a \"b\"]",
        "[A.b]",
        "[a \"\\\"]\"]",
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "key",
        "Pager = ",
        "x=",
        "\"",
        "\\\n",
        "\\\r\n",
        "\\n",
        "\\",
        "#",
        ";",
        "v",
        "\nk=v",
        "\nk = \"a;b\" c",
    ];

    /// Versions of git differ in which blank they keep inside an unquoted value.
    fn blanks_alike(text: &str) -> String {
        text.replace(['\t', '\r'], " ")
    }

    #[test]
    fn a_long_header_is_not_copied_without_end() {
        let file = |settings| {
            format!(
                "[a \"{}\"]\n{}",
                "b".repeat(1 << 16),
                "k\n".repeat(settings)
            )
        };
        assert_eq!(parse(file(10).as_bytes()).unwrap().len(), 10);
        assert!(parse(file(1000).as_bytes()).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 1500, ..Default::default() })]

        #[test]
        fn git_reads_the_same_settings(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..9)) {
            let text = format!("[s]\n{}", pieces.concat());
            let Some(settings) = parse(text.as_bytes()) else { return Ok(()) };
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &text).unwrap();
            let mut git = Command::new("git");
            let listed = git.env_clear().args(["config", "-z", "--list", "-f"]).arg(file.path()).output().unwrap();
            prop_assert!(listed.status.success());
            let ours: String = settings.iter().map(|setting| match &setting.value {
                Some(value) => format!("{}\n{}\0", setting.key(), String::from_utf8_lossy(value)),
                None => format!("{}\0", setting.key()),
            }).collect();
            prop_assert_eq!(blanks_alike(&ours), blanks_alike(&String::from_utf8_lossy(&listed.stdout)));
        }
    }
}
