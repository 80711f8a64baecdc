//! The file requests of the `executor` mechanism, in the form that Codex's exec-server protocol gives them. Like
//! the file tools, they make ordinary system calls in the sandbox.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use ringfence_base::paths::read_limited;
use serde_json::{Value, json};

use super::locked::{IsWanted, MAX_EDITED, open_to_read, overwrite};

pub const UNKNOWN_METHOD: i64 = -32601;
pub const FAILURE: i64 = -32603;
const NOT_FOUND: i64 = -32004;
const MAX_ENTRIES: usize = 20_000;
const MAX_WALK_DEPTH: u64 = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// The absolute path in a `file://` URI.
pub fn path_of(uri: &Value) -> io::Result<String> {
    if let Some(uri) = uri.as_str()
        && let Some(encoded) = uri.strip_prefix("file://")
        && encoded.starts_with('/')
        && let Ok(path) = percent_decode_str(encoded).decode_utf8()
    {
        return Ok(path.into_owned());
    }
    Err(io::Error::other("that is not a file URI in UTF-8"))
}

pub fn uri_of(path: &Path) -> String {
    format!(
        "file://{}",
        percent_encode(path.as_os_str().as_bytes(), ESCAPED)
    )
}

pub fn content_of(params: &Value) -> io::Result<Vec<u8>> {
    let text = params["dataBase64"]
        .as_str()
        .ok_or(ErrorKind::InvalidInput)?;
    BASE64_STANDARD.decode(text).map_err(io::Error::other)
}

pub fn failure(code: i64, message: impl ToString) -> Value {
    json!({ "error": { "code": code, "message": message.to_string() } })
}

/// The response, without its id.
pub fn serve(method: &str, params: &Value, is_wanted: IsWanted<'_>) -> Value {
    match path_of(&params["path"]).and_then(|path| perform(method, &path, params, is_wanted)) {
        Ok(Some(result)) => json!({ "result": result }),
        Ok(None) => failure(UNKNOWN_METHOD, "Ringfence does not serve that"),
        Err(error) if error.kind() == ErrorKind::NotFound => failure(NOT_FOUND, error),
        Err(error) => failure(FAILURE, error),
    }
}

/// The request's result, or `None` if the method is unknown.
fn perform(
    method: &str,
    path: &str,
    params: &Value,
    is_wanted: IsWanted<'_>,
) -> io::Result<Option<Value>> {
    let recursive = params["recursive"] != false;
    let done = |()| json!({});
    Ok(Some(match method {
        "fs/getMetadata" => metadata(path)?,
        "fs/readFile" => {
            let content = read_limited(open_to_read(path)?, MAX_EDITED)?;
            json!({ "dataBase64": BASE64_STANDARD.encode(content) })
        }
        "fs/canonicalize" => json!({ "path": uri_of(&fs::canonicalize(path)?) }),
        "fs/readDirectory" => read_directory(path)?,
        "fs/walk" => walk(path.as_ref(), &params["options"]),
        "fs/writeFile" => overwrite(path, &content_of(params)?, is_wanted).map(done)?,
        "fs/createDirectory" if recursive => fs::create_dir_all(path).map(done)?,
        "fs/createDirectory" => fs::create_dir(path).map(done)?,
        "fs/remove" => match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && params["force"] != false => Ok(()),
            Ok(found) if found.is_dir() && recursive => fs::remove_dir_all(path),
            Ok(found) if found.is_dir() => fs::remove_dir(path),
            _ => fs::remove_file(path),
        }
        .map(done)?,
        _ => return Ok(None),
    }))
}

fn metadata(path: &str) -> io::Result<Value> {
    let found = fs::metadata(path)?;
    Ok(json!({
        "isDirectory": found.is_dir(),
        "isFile": found.is_file(),
        "isSymlink": Path::new(path).is_symlink(),
        "size": found.len(),
        "createdAtMs": unix_milliseconds(found.created()),
        "modifiedAtMs": unix_milliseconds(found.modified()),
    }))
}

/// Zero for a time that the file system does not record, or that lies before 1970.
fn unix_milliseconds(time: io::Result<SystemTime>) -> u64 {
    let time = time.unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

fn read_directory(dir: &str) -> io::Result<Value> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)?.flatten().take(MAX_ENTRIES) {
        let name = entry.file_name();
        let path = entry.path();
        entries.push(json!({
            "fileName": name.to_string_lossy(),
            "isDirectory": path.is_dir(),
            "isFile": path.is_file(),
        }));
    }
    Ok(json!({ "entries": entries }))
}

/// Lists the tree at `top`, breadth first. Codex finds skills with this request. The limits on depth
/// and on entries also end a loop of symlinks.
fn walk(top: &Path, options: &Value) -> Value {
    let mut entries = Vec::new();
    let mut pending = VecDeque::from([(top.to_owned(), 0)]);
    let depth = options["maxDepth"]
        .as_u64()
        .unwrap_or(0)
        .min(MAX_WALK_DEPTH);
    while let Some((dir, level)) = pending.pop_front() {
        let Ok(listing) = dir.read_dir() else {
            continue;
        };
        for entry in listing.flatten().take(MAX_ENTRIES - entries.len()) {
            let path = entry.path();
            let is_hidden = entry.file_name().as_bytes().starts_with(b".");
            let is_dir = path.is_dir();
            entries.push(
                json!({ "path": uri_of(&path), "kind": if is_dir { "directory" } else { "file" } }),
            );
            let is_pruned = (is_hidden && options["pruneHiddenDirectories"] == true)
                || (path.is_symlink() && options["followDirectorySymlinks"] != true);
            if is_dir && level < depth && !is_pruned {
                pending.push_back((path, level + 1));
            }
        }
    }
    json!({ "truncated": entries.len() == MAX_ENTRIES, "entries": entries, "errors": [] })
}
