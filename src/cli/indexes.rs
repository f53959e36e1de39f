//! `mango index`, `sql` and `check`. Most `index` subcommands execute a statement of the `sql` module.

use std::num::NonZeroU32;
use std::time::Duration;

use serde_json::json;

use super::args::{IndexArguments, IndexCommand, WaitOption};
use super::error::{CliError, CliResult};
use super::input::read_argument;
use super::output::{
    create_progress_bar, escape_control_characters, is_terminal, print_diagnostic, print_line, print_rows,
};
use crate::sql::{Action, Alteration, Statement};
use crate::{Collection, Definition, IfExists, Index, Store, normalize_definition};

const LIST_COLUMNS: [&str; 10] =
    ["name", "fields", "type", "version", "state", "size", "indexed", "not_indexed", "build", "failure"];

pub(super) async fn run_index_command(store: &Store, command: IndexCommand) -> CliResult {
    let alter = |IndexArguments { collection, name }, alteration, wait| {
        (collection, Action::Alter(name.as_str().into(), alteration), wait)
    };
    let load =
        async |IndexArguments { collection, name }| store.collection(&collection).indexes().load(name.as_str()).await;
    let default_wait = WaitOption::default();
    let (collection, action, wait) = match command {
        IndexCommand::Create {
            collection,
            fields,
            name,
            kind,
            unique,
            include,
            filter,
            property,
            replace,
            if_not_exists,
            wait,
        } => {
            let properties = property.into_iter().collect();
            let mut definition = Definition { unique, include, filter, properties, ..Definition::new(&kind, fields) };
            normalize_definition(&mut definition)?;
            let name = name.map_or_else(|| definition.default_name(), |name| name.as_str().into());
            let if_exists = match (replace, if_not_exists) {
                (true, _) => IfExists::Replace,
                (_, true) => IfExists::Keep,
                _ => IfExists::Fail,
            };
            (collection, Action::Create(name, definition, if_exists), wait)
        }
        IndexCommand::List { collection, kind } => (collection, Action::Show { kind }, default_wait),
        IndexCommand::History(IndexArguments { collection, name }) => {
            (collection, Action::History(name.as_str().into()), default_wait)
        }
        IndexCommand::Alter { index, properties, wait } => alter(index, Alteration::Set(properties), wait),
        IndexCommand::Rollback { index, version, wait } => alter(index, Alteration::RollBack(version), wait),
        IndexCommand::Rebuild { collection, name: Some(name), wait, .. } => {
            alter(IndexArguments { collection, name }, Alteration::Rebuild, wait)
        }
        IndexCommand::Rebuild { collection, collator, wait, .. } => (collection, Action::RebuildAll(collator), wait),
        IndexCommand::Pause(index) => alter(index, Alteration::Pause, default_wait),
        IndexCommand::Resume { index, wait } => alter(index, Alteration::Resume, wait),
        IndexCommand::Cancel(index) => alter(index, Alteration::Cancel, default_wait),
        IndexCommand::Rate { index, rate } => alter(index, Alteration::Rate(NonZeroU32::new(rate)), default_wait),
        IndexCommand::Drop { index, if_exists } => {
            (index.collection, Action::Drop { name: index.name.as_str().into(), if_exists }, default_wait)
        }
        IndexCommand::Show(index) => {
            let info = json!(load(index).await?.info().await?);
            return Ok(if is_terminal() { print_line(format_args!("{info:#}")) } else { print_line(info) }?);
        }
        IndexCommand::Recall { index, k, samples, nprobe } => {
            let recall = load(index).await?.recall(k, samples, nprobe).await?;
            return Ok(print_rows(&[json!({"k": k, "recall": recall})], &[])?);
        }
    };
    execute_statement(&store.collection(&collection), &Statement::new(collection, action), wait).await
}

pub(super) async fn run_sql(store: &Store, statements: &str, wait: WaitOption) -> CliResult {
    let statements = crate::sql::parse(&read_argument(statements)?)?;
    let names = store.collections().await?;
    for statement in statements {
        let name_in_statement = statement.collection();
        let matches: Vec<_> =
            names.iter().filter(|name| name.to_lowercase() == name_in_statement.to_lowercase()).collect();
        execute_statement(
            &store.collection(if let [only] = matches[..] { only } else { name_in_statement }),
            &statement,
            wait,
        )
        .await?;
    }
    Ok(())
}

async fn execute_statement(collection: &Collection, statement: &Statement, wait: WaitOption) -> CliResult {
    let started = statement.start(&collection.indexes()).await?;
    for index in started.builds.iter().filter(|_| !wait.no_wait) {
        wait_for_build(index).await?;
    }
    Ok(print_rows(&started.rows, if matches!(statement.action(), Action::Show { .. }) { &LIST_COLUMNS } else { &[] })?)
}

/// Waits until the build of `index` ends, with a progress progress.
pub(super) async fn wait_for_build(index: &Index) -> CliResult {
    let progress = create_progress_bar("{msg} {wide_bar} {human_pos}/{human_len} documents, {eta} left");
    let update_progress = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let Some(build) = index.info().await.ok().and_then(|info| info.build) else { continue };
            progress.set_message(escape_control_characters(format_args!(
                "{}{}",
                index.name(),
                if build.paused { " (paused)" } else { "" }
            )));
            progress.set_length(build.total.unwrap_or(build.done));
            progress.set_position(build.done);
        }
    };
    tokio::select! {
        built = index.wait() => Ok(built?),
        never = update_progress => never,
    }
}

pub(super) async fn run_check(collection: &Collection, repair: bool) -> CliResult {
    let indexes = collection.indexes();
    let report = if repair { indexes.repair().await? } else { indexes.check().await? };
    if is_terminal() {
        report.problems.iter().try_for_each(print_line)?;
        report.unchecked.iter().for_each(|item| print_diagnostic(format_args!("not checked: {item}")));
        let (documents, entries) = (report.documents, report.entries);
        print_line(format_args!(
            "{documents} documents, {entries} entries: {} differences, {} repaired",
            report.differences, report.repaired
        ))?;
    } else {
        print_line(json!(report))?;
    }
    let hint = if repair { "change the documents that are listed" } else { "run it again with --repair" };
    let remaining_count = report.differences - report.repaired;
    if report.is_clean() {
        Ok(())
    } else {
        Err(CliError::Failed(format!("{remaining_count} differences remain; {hint}")))
    }
}
