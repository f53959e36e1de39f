//! `mango collection`.

use serde_json::json;

use super::args::CollectionCommand;
use super::error::CliResult;
use super::output::print_rows;
use crate::Store;

pub(super) async fn run_collection_command(store: &Store, command: CollectionCommand) -> CliResult {
    match command {
        CollectionCommand::Create { name, collator } => drop(store.create_collection_with(&name, collator).await?),
        CollectionCommand::Drop { name } => store.drop_collection(&name).await?,
        CollectionCommand::List => {
            let mut rows = Vec::new();
            for name in store.collections().await? {
                rows.push(json!({"name": name, "documents": store.collection(&name).len().await?}));
            }
            print_rows(&rows, &[])?;
        }
    }
    Ok(())
}
