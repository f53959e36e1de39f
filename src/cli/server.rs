//! `serve`, `worker` and `user`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use tokio::sync::oneshot;

use super::args::{Command, Serve, UserCommand};
use super::error::{CliError, CliResult};
use super::output::{print_diagnostic, print_rows};
use crate::http::{Server, Users};
use crate::kv::Database;
use crate::{Config, Error, MemoryBudget, Store};

/// The process exits after the database has rejected all writes for this many transaction deadlines. Until then it
/// serves reads, and the embedded back end tries to recover.
const MAX_UNWRITABLE_DEADLINES: u32 = 4;
const WRITABLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Returns a future that completes on SIGINT or SIGTERM. The handlers are installed when it returns.
fn listen_for_stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// Returns the cause once `database` has been unwritable for [`MAX_UNWRITABLE_DEADLINES`].
async fn wait_until_unwritable(database: &Database) -> Error {
    let mut last_writable = Instant::now();
    loop {
        match database.check_writable() {
            Ok(()) => last_writable = Instant::now(),
            Err(error) if last_writable.elapsed() >= database.deadline() * MAX_UNWRITABLE_DEADLINES => {
                tracing::error!(%error, "exiting because the database is not writable");
                return error;
            }
            Err(_) => {}
        }
        tokio::time::sleep(WRITABLE_CHECK_INTERVAL).await;
    }
}

/// Returns the layer's settings for `command`. Only `serve` bounds memory and query time.
pub(super) fn make_config(command: &Command) -> Config {
    let Command::Serve(arguments) = command else { return Config::default() };
    Config {
        memory_budget: MemoryBudget::new((arguments.memory_mb as usize).saturating_mul(1 << 20)),
        query_timeout: (arguments.query_timeout > 0).then(|| Duration::from_secs(arguments.query_timeout.into())),
        ..Config::default()
    }
}

pub(super) async fn serve(store: Store, Serve { listen, tls_cert, tls_key, client_timeout, .. }: Serve) -> CliResult {
    let credentials = std::env::var("MANGO_ADMIN").unwrap_or_else(|_| {
        let password = Alphanumeric.sample_string(&mut rand::rng(), 24);
        print_diagnostic(format_args!(
            "MANGO_ADMIN is not set, so until this server stops the administrator is admin:{password}"
        ));
        format!("admin:{password}")
    });
    let (name, password) = credentials
        .split_once(':')
        .ok_or_else(|| CliError::InvalidInput("MANGO_ADMIN must be name:password".into()))?;
    let client_timeout = Duration::from_secs(client_timeout.into());
    let mut server = Server::new(store.clone(), name, password).await?.with_client_timeout(client_timeout);
    let scheme = if tls_cert.is_some() { "https" } else { "http" };
    if let Some((certificates, key)) = tls_cert.zip(tls_key) {
        server = server.with_tls(&certificates, &key)?;
    }
    // The server derives its connection limit from the soft limit, which is often only 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let listener = tokio::net::TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| CliError::InvalidInput(format!("cannot listen on {listen}: {error}")))?;
    let stop_signal = listen_for_stop_signal()?;
    tokio::spawn(store.worker());
    print_diagnostic(format_args!("Listening on {scheme}://{}", listener.local_addr()?));

    let (stop_sender, stop_receiver) = oneshot::channel::<()>();
    // As a task, the accept loop runs on the same threads as the connections.
    let serving = tokio::spawn(server.serve(listener, async { drop(stop_receiver.await) }));
    let result = tokio::select! {
        () = stop_signal => Ok(()),
        error = wait_until_unwritable(store.layer().database()) => Err(error.into()),
    };
    drop(stop_sender);
    serving.await.map_err(|error| CliError::Failed(error.to_string()))?;
    result
}

pub(super) async fn worker(store: &Store, once: bool) -> CliResult {
    if once {
        for name in store.collections().await? {
            store.collection(&name).indexes().run_maintenance_until_idle().await?;
        }
        return Ok(());
    }
    tokio::select! {
        () = listen_for_stop_signal()? => Ok(()),
        error = wait_until_unwritable(store.layer().database()) => Err(error.into()),
        never = store.worker() => match never {},
    }
}

pub(super) async fn users(store: &Store, command: UserCommand) -> CliResult {
    let users = Users::new(store);
    match command {
        UserCommand::Add { name, role } => Ok(users.add(&name, &read_password()?, &role).await?),
        UserCommand::Remove { name } if users.remove(&name).await? => Ok(()),
        UserCommand::Remove { name } => Err(CliError::InvalidInput(format!("there is no user {name:?}"))),
        UserCommand::List => {
            let rows: Vec<_> =
                users.list().await?.into_iter().map(|(name, roles)| json!({"name": name, "roles": roles})).collect();
            Ok(print_rows(&rows, &[])?)
        }
    }
}

/// Reads from the terminal or standard input, never from an argument, which other users of the machine could see.
fn read_password() -> CliResult<String> {
    let password = match io::stdin().is_terminal() {
        true => rpassword::prompt_password("Password: "),
        false => io::stdin().lines().next().unwrap_or(Ok(String::new())),
    };
    password.map_err(|error| CliError::InvalidInput(format!("cannot read the password: {error}")))
}
