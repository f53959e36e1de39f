//! The entry point: parses the arguments, opens the database and dispatches the command.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches};

use super::args::{Arguments, Command, DatabaseOptions};
use super::error::{CliError, CliResult};
use super::output::print_diagnostic;
use super::{collections, export, import, indexes, queries, server};
use crate::Store;
use crate::kv::{Database, Embedded};

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match arguments.database.select_backend(&matches).and_then(|()| run_program(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        // The consumer, such as `head`, needs no more output.
        Err(CliError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
            print_diagnostic(format_args!("error: {error}{hint}"));
            error.exit_status().into()
        }
    }
}

fn run_program(Arguments { database: options, command, log }: Arguments) -> CliResult {
    if let Command::Completions { shell } = command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "mango", &mut script);
        return Ok(io::Write::write_all(&mut io::stdout(), &script)?);
    }
    // This also forwards the records of the `log` crate, which fjall uses.
    tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(log).with_target(false).init();
    // Declared before the runtime, so that the client stops after the last task has been dropped.
    #[cfg(feature = "fdb")]
    let _network = options.cluster_file.is_some().then(start_fdb_client).transpose()?;
    let database = open_database(&options, command.may_create_database())?;
    let database = database.with_deadline(Duration::from_secs(options.deadline));
    let runtime = tokio::runtime::Runtime::new()?;
    let prefix = foundationdb_tuple::pack(&options.prefix);
    let config = server::make_config(&command);
    runtime.block_on(async { run_command(Store::open_with(database, prefix, config).await?, command).await })
}

#[cfg(feature = "fdb")]
#[expect(unsafe_code, reason = "the client must be started once, and stopped before exit")]
fn start_fdb_client() -> crate::Result<foundationdb::api::NetworkAutoStop> {
    // A client does not use the kernel's asynchronous I/O, which takes 30 ms to tear down at exit.
    let disable_aio = foundationdb::options::NetworkOption::Knob("disable_posix_kernel_aio=1".into());
    let network = foundationdb::api::FdbApiBuilder::default().build()?.set_option(disable_aio)?;
    // SAFETY: the only caller runs once, and drops the guard when it returns.
    Ok(unsafe { network.boot() }?)
}

fn open_database(options: &DatabaseOptions, may_create: bool) -> CliResult<Database> {
    let Some(cluster_file) = &options.cluster_file else {
        if !may_create && !options.db.exists() {
            let directory = options.db.display();
            let message =
                format!("there is no database in {directory}; specify --db, or create one with `mango import`");
            return Err(CliError::InvalidInput(message));
        }
        return Ok(Embedded::open(&options.db, options.cache_mb.saturating_mul(1 << 20))?.into());
    };
    let make_error =
        |cause: &dyn std::fmt::Display| CliError::InvalidInput(format!("cannot use {cluster_file}: {cause}"));
    #[cfg(feature = "fdb")]
    return Ok(foundationdb::Database::from_path(cluster_file).map_err(|error| make_error(&error))?.into());
    #[cfg(not(feature = "fdb"))]
    Err(make_error(&"this build lacks FoundationDB; install it with `--features fdb`, or specify --db"))
}

async fn run_command(store: Store, command: Command) -> CliResult {
    match command {
        Command::Import(arguments) => import::run_import(&store, arguments).await,
        Command::Export { collection, indexes } => export::run_export(&store.collection(&collection), indexes).await,
        Command::Find { query, all } => queries::run_find(&store, &query, all).await,
        Command::Count { query } => queries::run_count(&store, &query).await,
        Command::Explain { query, analyze, json } => queries::run_explain(&store, &query, analyze, json).await,
        Command::Index(command) => indexes::run_index_command(&store, command).await,
        Command::Sql { statements, wait } => indexes::run_sql(&store, &statements, wait).await,
        Command::Check { collection, repair } => indexes::run_check(&store.collection(&collection), repair).await,
        Command::Collection(command) => collections::run_collection_command(&store, command).await,
        Command::User(command) => server::users(&store, command).await,
        Command::Serve(arguments) => server::serve(store, arguments).await,
        Command::Worker { once } => server::worker(&store, once).await,
        Command::Completions { .. } => Ok(()),
    }
}
