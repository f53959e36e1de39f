//! The rows of `SHOW INDEX` and `SHOW INDEX HISTORY`.

use serde_json::{Value, json};

use crate::{Definition, Error, IndexInfo, Indexes, Result};

fn format_fields(definition: &Definition) -> Vec<String> {
    definition.fields.iter().map(ToString::to_string).collect()
}

/// Returns one row for each index, or for each of the type `kind`.
pub(super) async fn list_indexes(indexes: &Indexes, kind: Option<&str>) -> Result<Vec<Value>> {
    let infos = match kind {
        Some(kind) => indexes.list_of_type(kind).await?,
        None => indexes.list().await?,
    };
    let mut rows = Vec::new();
    for info in infos {
        let usage = match async { indexes.load(&info.name).await?.usage().await }.await {
            Err(Error::NoIndex { .. } | Error::StaleIndex { .. }) => continue,
            usage => usage?,
        };
        let IndexInfo { definition, build, .. } = &info;
        let build = build.as_ref().map(|build| {
            let seconds_left = build.time_left.map(|left| left.as_secs());
            json!({"version": build.version, "done": build.done, "total": build.total,
                   "seconds_left": seconds_left, "paused": build.paused, "rate": build.rate})
        });
        rows.push(json!({
            "name": info.name.to_string(),
            "fields": format_fields(definition),
            "type": definition.kind,
            "uuid": info.uuid,
            "version": info.version,
            "state": info.state,
            "snapshot": info.snapshots.last(),
            "size": usage.bytes,
            "indexed": usage.indexed,
            "not_indexed": usage.not_indexed,
            "unique": definition.unique,
            "include": definition.include,
            "filter": definition.filter,
            "properties": definition.properties,
            "build": build,
            "failure": info.failure,
            "collator": info.collator,
            "format_version": info.format_version,
        }));
    }
    Ok(rows)
}

/// Returns one row for each change of the current version, oldest first.
pub(super) fn list_history(info: &IndexInfo) -> Vec<Value> {
    let make_row = |(index, entry): (usize, &crate::VersionLogEntry)| {
        let version = info.versions.iter().find(|version| version.id == entry.version);
        let definition = version.map(|version| &version.definition);
        json!({
            "at": entry.at,
            "version": entry.version,
            "current": index + 1 == info.log.len(),
            "rollback": info.log[..index].iter().any(|earlier| earlier.version > entry.version),
            "created_at": version.map(|version| version.created_at),
            "fields": definition.map(format_fields),
            "include": definition.map(|definition| &definition.include),
            "properties": definition.map(|definition| &definition.properties),
        })
    };
    info.log.iter().enumerate().map(make_row).collect()
}
