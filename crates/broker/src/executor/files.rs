//! The file tools. They make ordinary calls, which the sandbox judges like any command's.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use ringfence_base::text::escaped;

use super::locked::{IsWanted, MAX_EDITED, open_to_read, overwrite, update};

/// Less than a result holds, so that nothing is cut from the middle.
const MAX_RESULT: usize = 30 << 10;
const MAX_LINE: u64 = 16 << 10;

fn naming(verb: &str, path: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {verb} {}: {error}", escaped(path)))
}

/// Lines count from 1.
pub fn read(path: &str, first_line: usize, lines: usize) -> io::Result<String> {
    let read = || {
        let mut file = BufReader::new(open_to_read(path)?);
        if file.fill_buf()?.contains(&0) {
            return Err(io::Error::other("it is not text"));
        }
        for skipped in 1..first_line {
            if file.skip_until(b'\n')? == 0 {
                return Err(io::Error::other(format!(
                    "it has only {} lines",
                    skipped - 1
                )));
            }
        }
        let (mut text, mut number) = (String::new(), first_line);
        loop {
            let mut line = Vec::new();
            if file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(text);
            }
            let is_cut = !line.ends_with(b"\n") && file.skip_until(b'\n')? > 0;
            let line = String::from_utf8_lossy(&line)
                + if is_cut {
                    "[the rest of this line is left out]\n"
                } else {
                    ""
                };
            if number - first_line == lines
                || (text.len() + line.len() > MAX_RESULT && !text.is_empty())
            {
                return Ok(format!(
                    "{text}[more follows; go on with first_line = {number}]"
                ));
            }
            text.push_str(&line);
            number += 1;
        }
    };
    read().map_err(naming("read", path))
}

pub fn write(path: &str, content: &str, is_wanted: IsWanted<'_>) -> io::Result<String> {
    let made = Path::new(path).parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| overwrite(path, content.as_bytes(), is_wanted))
        .map_err(naming("write", path))?;
    Ok(format!("wrote {} bytes", content.len()))
}

pub fn edit(
    path: &str,
    old: &str,
    new: &str,
    all: bool,
    is_wanted: IsWanted<'_>,
) -> io::Result<String> {
    let replace = |content: &[u8]| {
        let text = str::from_utf8(content).map_err(|_| io::Error::other("it is not UTF-8"))?;
        match text.matches(old).count() {
            0 => Err(io::Error::other("`old` does not occur in it")),
            count @ 2.. if !all => Err(io::Error::other(format!(
                "`old` occurs {count} times; give more context, or set `all`"
            ))),
            count
                if (text.len() + count.saturating_mul(new.len().saturating_sub(old.len())))
                    as u64
                    > MAX_EDITED =>
            {
                Err(io::Error::other(format!(
                    "it would grow beyond {MAX_EDITED} bytes"
                )))
            }
            count => Ok((
                text.replace(old, new).into_bytes(),
                format!("replaced {count}"),
            )),
        }
    };
    update(path, replace, is_wanted).map_err(naming("edit", path))
}

/// Upper levels first, so that a cut loses the deepest entries.
pub fn list(path: &str, depth: usize) -> io::Result<String> {
    let (mut lines, mut size) = (Vec::new(), 0);
    let mut pending = std::collections::VecDeque::from([(std::path::PathBuf::new(), 1)]);
    'all: while let Some((below, level)) = pending.pop_front() {
        let entries = match Path::new(path).join(&below).read_dir() {
            Err(error) if level == 1 => return Err(naming("list", path)(error)),
            entries => entries.into_iter().flatten().flatten(),
        };
        for entry in entries {
            let (name, is_dir) = (
                below.join(entry.file_name()),
                entry.file_type().is_ok_and(|kind| kind.is_dir()),
            );
            let line = format!("{}{}\n", escaped(&name), if is_dir { "/" } else { "" });
            size += line.len();
            if size > MAX_RESULT {
                break 'all;
            }
            lines.push(line);
            pending.extend(
                (is_dir && level < depth && !name.ends_with(".git")).then_some((name, level + 1)),
            );
        }
    }
    lines.sort();
    Ok(lines.concat()
        + if size > MAX_RESULT {
            "[more entries are left out]"
        } else {
            ""
        })
}
