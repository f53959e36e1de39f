//! `mango export`.

use super::error::CliResult;
use super::output::{print_diagnostic, print_json_lines};
use crate::couch::design_documents;
use crate::{Collection, IndexInfo, IndexState, Query};

/// Prints the collection as JSON Lines that `import` reads, and lists on standard error what that omits.
pub(super) async fn run_export(collection: &Collection, includes_indexes: bool) -> CliResult {
    let (failed_indexes, indexes): (Vec<_>, Vec<_>) =
        collection.indexes().list().await?.into_iter().partition(|index| index.state == IndexState::Failed);
    print_json_lines(&collection.list_design_documents().await?)?;
    if includes_indexes {
        print_json_lines(&design_documents(&indexes)?)?;
    }
    let mut rows = collection.stream(&Query::parse(r#"{"selector":{}}"#)?.with_limit(u64::MAX)).await?;
    while let Some(batch) = rows.next_batch().await? {
        print_json_lines(&batch)?;
    }

    if !includes_indexes && !indexes.is_empty() {
        print_diagnostic(format_args!("not exported without --indexes: the indexes {}", format_names(&indexes)));
    }
    if !failed_indexes.is_empty() {
        print_diagnostic(format_args!("not exported: the failed indexes {}", format_names(&failed_indexes)));
    }
    if let document_count @ 1.. = collection.count_local_documents().await? {
        print_diagnostic(format_args!("not exported: {document_count} _local documents"));
    }
    if collection.get_json("_security").await?.is_some() {
        print_diagnostic("not exported: the access rules in _security");
    }
    Ok(())
}

fn format_names(indexes: &[IndexInfo]) -> String {
    let format_name = |index: &IndexInfo| {
        format!("{}{}", index.name, if index.target_definition().unique { " (unique)" } else { "" })
    };
    indexes.iter().map(format_name).collect::<Vec<_>>().join(", ")
}
