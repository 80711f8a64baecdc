//! No setting takes Codex's patch tool, or its code mode, from a model that it knows. A catalog of our own does.

use std::path::PathBuf;

use ringfence_base::digest::sha256;
use ringfence_base::paths::read_regular;
use ringfence_base::state::State;
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;
use ringfence_run::file_identity;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::launch::{Launch, LaunchRequest, items, replace_file};

const MAX_BYTES: u64 = 16 << 20;

/// Returns the catalog's file, which is kept for each executable and model.
pub fn file(request: &LaunchRequest<'_>, launch: &mut Launch) -> Result<PathBuf, Error> {
    let resolved = request.resolved;
    let dir = State::of(request.context()).path("codex")?;
    let digest = sha256(format!(
        "{} {:?}",
        file_identity(&resolved.program),
        resolved.model
    ));
    let path = dir.join(format!("catalog-{}.json", &digest[..16]));
    // A power cut can leave it short.
    let stored = read_regular(&path, MAX_BYTES).unwrap_or_default();
    if serde_json::from_slice::<IgnoredAny>(&stored).is_err() {
        let mut entry = bundled_entry(request, launch)?;
        for key in ["apply_patch_tool_type", "multi_agent_version", "tool_mode"] {
            entry[key] = Value::Null;
        }
        entry["supports_search_tool"] = false.into();
        entry["experimental_supported_tools"] = json!([]);
        std::fs::create_dir_all(&dir).map_err(failed_on("make", &dir))?;
        replace_file(&path, &json!({ "models": [entry] }).to_string())?;
    }
    launch.sandbox.paths.push((path.clone(), Access::Read));
    Ok(path)
}

/// The model's entry in the catalog that is built into Codex, or else that of Codex's first choice. It stays
/// untyped, since it is passed back to Codex.
fn bundled_entry(request: &LaunchRequest<'_>, launch: &Launch) -> Result<Value, Error> {
    // The listing needs neither the provider nor the broker, whose socket does not exist yet.
    let mut offline = launch.sandbox.clone();
    offline.hosts.clear();
    offline.socket = None;
    let policy = request.run.sources.harness_policy(&offline)?;
    let program = request.resolved.program.clone();
    let argv = [
        program.into(),
        "debug".into(),
        "models".into(),
        "--bundled".into(),
    ];
    let output = crate::launcher::capture(&policy.into(), request.options, &argv)?;
    let catalog: Value = serde_json::from_slice(&output).unwrap_or_default();
    let model = request.resolved.model.as_deref();
    // A model that Codex does not know gets neither tool, so any entry will do for it.
    let entry = items(&catalog["models"])
        .min_by_key(|entry| (entry["slug"].as_str() != model, entry["priority"].as_i64()));
    match entry {
        Some(entry) if entry.is_object() => Ok(entry.clone()),
        _ => Err(Error::new("Codex did not list its models")),
    }
}
