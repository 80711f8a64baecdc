//! The file tools. They make ordinary calls, which the sandbox judges like any command's.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use ringfence_base::text::escaped;

use super::locked::{IsWanted, MAX_EDITED, open_to_read, overwrite, update};

/// This is less than the broker keeps of a job's output, so that nothing is cut from the middle.
const MAX_RESULT: usize = 30 << 10;
const MAX_LINE: u64 = 16 << 10;

/// Adds what was attempted to an error's message.
fn cannot(verb: &str, path: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {verb} {}: {error}", escaped(path)))
}

/// Up to `lines` lines of a text file. They count from 1.
pub fn read(path: &str, first_line: usize, lines: usize) -> io::Result<String> {
    read_lines(path, first_line, lines).map_err(cannot("read", path))
}

fn read_lines(path: &str, first_line: usize, lines: usize) -> io::Result<String> {
    let mut file = BufReader::new(open_to_read(path)?);
    if file.fill_buf()?.contains(&0) {
        return Err(io::Error::other("it is not text"));
    }
    for skipped in 0..first_line.saturating_sub(1) {
        if file.skip_until(b'\n')? == 0 {
            return Err(io::Error::other(format!("it has only {skipped} lines")));
        }
    }
    let mut text = String::new();
    let mut number = first_line;
    while let Some(line) = next_line(&mut file)? {
        let is_full = text.len() + line.len() > MAX_RESULT && !text.is_empty();
        if number - first_line == lines || is_full {
            return Ok(format!(
                "{text}[more follows; go on with first_line = {number}]"
            ));
        }
        text.push_str(&line);
        number += 1;
    }
    Ok(text)
}

/// The next line, cut to `MAX_LINE` bytes.
fn next_line(file: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    if file.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    let mut line = String::from_utf8_lossy(&bytes).into_owned();
    if !bytes.ends_with(b"\n") && file.skip_until(b'\n')? > 0 {
        line.push_str("[the rest of this line is left out]\n");
    }
    Ok(Some(line))
}

/// Creates or replaces a file, and creates the directories above it.
pub fn write(path: &str, content: &str, is_wanted: IsWanted<'_>) -> io::Result<String> {
    if let Some(dir) = Path::new(path).parent() {
        fs::create_dir_all(dir).map_err(cannot("write", path))?;
    }
    overwrite(path, content.as_bytes(), is_wanted).map_err(cannot("write", path))?;
    Ok(format!("wrote {} bytes", content.len()))
}

/// Replaces `old` with `new`. Unless `all` is set, it must occur exactly once.
pub fn edit(
    path: &str,
    old: &str,
    new: &str,
    all: bool,
    is_wanted: IsWanted<'_>,
) -> io::Result<String> {
    let replace = |content: &[u8]| {
        let text = str::from_utf8(content).map_err(|_| io::Error::other("it is not UTF-8"))?;
        let count = text.matches(old).count();
        if count == 0 {
            return Err(io::Error::other("`old` does not occur in it"));
        }
        if count > 1 && !all {
            return Err(io::Error::other(format!(
                "`old` occurs {count} times; give more context, or set `all`"
            )));
        }
        let growth = count.saturating_mul(new.len().saturating_sub(old.len()));
        if (text.len() + growth) as u64 > MAX_EDITED {
            return Err(io::Error::other(format!(
                "it would grow beyond {MAX_EDITED} bytes"
            )));
        }
        Ok((
            text.replace(old, new).into_bytes(),
            format!("replaced {count}"),
        ))
    };
    update(path, replace, is_wanted).map_err(cannot("edit", path))
}

/// Lists `depth` levels of a directory. The walk is breadth-first, so that a cut loses the deepest entries.
pub fn list(path: &str, depth: usize) -> io::Result<String> {
    let mut lines = Vec::new();
    let mut size = 0;
    let mut pending = VecDeque::from([(PathBuf::new(), 1)]);
    'walk: while let Some((dir, level)) = pending.pop_front() {
        let entries = match Path::new(path).join(&dir).read_dir() {
            Ok(entries) => entries,
            Err(error) if level == 1 => return Err(cannot("list", path)(error)),
            Err(_) => continue,
        };
        for entry in entries.flatten() {
            let name = dir.join(entry.file_name());
            let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let line = format!("{}{}\n", escaped(&name), if is_dir { "/" } else { "" });
            size += line.len();
            if size > MAX_RESULT {
                break 'walk;
            }
            lines.push(line);
            if is_dir && level < depth && !name.ends_with(".git") {
                pending.push_back((name, level + 1));
            }
        }
    }
    lines.sort();
    let mut text = lines.concat();
    if size > MAX_RESULT {
        text.push_str("[more entries are left out]");
    }
    Ok(text)
}
