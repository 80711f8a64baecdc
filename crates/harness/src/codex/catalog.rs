//! No setting takes Codex's patch tool, or its code mode, from a model that it knows. A catalog of our own does.

use std::path::PathBuf;

use ringfence_approval::sha256;
use ringfence_base::paths::read_regular;
use ringfence_base::state::State;
use ringfence_base::{Error, failed_on};
use ringfence_policy::Access;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::isolation::{Launch, LaunchContext};

const MAX_BYTES: u64 = 16 << 20;

/// Kept for each executable and model.
pub fn file(launch_context: &LaunchContext<'_>, launch: &mut Launch) -> Result<PathBuf, Error> {
    let (program, model) = (
        &launch_context.resolved.program,
        &launch_context.resolved.model,
    );
    let dir = State::of(&launch_context.run_context.sources.context).path("codex")?;
    let name = format!(
        "catalog-{}.json",
        &sha256(&format!(
            "{} {model:?}",
            ringfence_run::file_identity(program)
        ))[..16]
    );
    // A power cut can leave it short.
    let stored = read_regular(&dir.join(&name), MAX_BYTES).unwrap_or_default();
    if serde_json::from_slice::<IgnoredAny>(&stored).is_err() {
        let argv = [
            program.clone().into(),
            "debug".into(),
            "models".into(),
            "--bundled".into(),
        ];
        let output = crate::launcher::capture(
            &launch_context
                .run_context
                .sources
                .enclose(&launch.enclosure)?
                .into(),
            launch_context.options,
            &argv,
        )?;
        let catalog: Value = serde_json::from_slice(&output).unwrap_or_default();
        let models = catalog["models"].as_array().into_iter().flatten();
        // A model that it does not know gets neither tool.
        let entry = models.min_by_key(|entry| {
            (
                entry["slug"].as_str() != model.as_deref(),
                entry["priority"].as_i64(),
            )
        });
        let mut entry = entry
            .and_then(Value::as_object)
            .cloned()
            .ok_or_else(|| Error::new("Codex did not list its models"))?;
        entry.extend(
            ["apply_patch_tool_type", "multi_agent_version", "tool_mode"]
                .map(|key| (key.to_owned(), Value::Null)),
        );
        entry.extend([
            ("supports_search_tool".into(), false.into()),
            ("experimental_supported_tools".into(), json!([])),
        ]);
        std::fs::create_dir_all(&dir).map_err(failed_on("make", &dir))?;
        super::home::write(&dir, &name, &json!({ "models": [entry] }).to_string())?;
    }
    launch.enclosure.paths.push((dir.join(&name), Access::Read));
    Ok(dir.join(name))
}
