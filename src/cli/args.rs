//! The command-line grammar. Doc comments are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Parser, Subcommand};

use super::error::{CliError, CliResult};
use crate::kv::Embedded;
use crate::{Collation, SortField};

const EXAMPLES: &str = r#"Examples:
  mango import cities cities.jsonl.gz
  mango index create cities country population
  mango find cities '{"selector":{"country":"FR"},"sort":[{"population":"desc"}],"limit":5}'
  MANGO_ADMIN=admin:secret mango serve

Exit status: 0 success, 1 the command failed, 2 invalid input, 3 a database error."#;

/// JSON documents with transactional indexes and Mango queries, embedded or on FoundationDB.
#[derive(Parser)]
#[command(name = "mango", version, after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub(super) database: DatabaseOptions,
    /// The log level: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "MANGO_LOG",
        default_value = "warn",
        value_name = "LEVEL",
        help_heading = "Database"
    )]
    pub(super) log: tracing::Level,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Database")]
pub(super) struct DatabaseOptions {
    /// The directory of an embedded database
    #[arg(long, global = true, env = "MANGO_DB", default_value = "mango-data", value_name = "DIR")]
    pub(super) db: PathBuf,
    /// Use the FoundationDB cluster that this file names
    #[arg(long, global = true, env = "FDB_CLUSTER_FILE", value_name = "FILE")]
    pub(super) cluster_file: Option<String>,
    /// The key prefix, for sharing a cluster
    #[arg(long, global = true, env = "MANGO_PREFIX", default_value = "mango", value_name = "NAME")]
    pub(super) prefix: String,
    /// The timeout of a transaction, including its retries
    #[arg(long, global = true, env = "MANGO_DEADLINE", default_value_t = 15, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub(super) deadline: u64,
    /// The cache size of an embedded database
    #[arg(long, global = true, env = "MANGO_CACHE_MB", default_value_t = Embedded::DEFAULT_CACHE_BYTES >> 20, value_name = "MIB")]
    pub(super) cache_mb: u64,
}

impl DatabaseOptions {
    /// A flag overrides an environment variable. Two flags or two variables are rejected as ambiguous.
    pub(super) fn select_backend(&mut self, matches: &ArgMatches) -> CliResult {
        let [directory, cluster] = ["db", "cluster_file"].map(|name| matches.value_source(name));
        if directory == cluster {
            let both = if directory == Some(ValueSource::CommandLine) {
                "--db and --cluster-file"
            } else {
                "MANGO_DB and FDB_CLUSTER_FILE"
            };
            return Err(CliError::InvalidInput(format!("{both} are both set; choose one")));
        }
        self.cluster_file.take_if(|_| directory > cluster);
        Ok(())
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Store documents from files, replacing those with the same ids
    #[command(
        after_help = "Examples:\n  mango import cities cities.jsonl.gz\n  mango import users --id email users.json\n  \
        MANGO_COUCHDB_PASSWORD=secret mango import orders --from-couchdb http://admin@127.0.0.1:5984/orders"
    )]
    Import(Import),
    /// Print all documents as JSON Lines
    Export {
        collection: String,
        /// Add the index definitions, as design documents that `import` reads
        #[arg(long)]
        indexes: bool,
    },
    /// Print the documents that match a query
    #[command(
        after_help = r#"Example: mango find cities '{"selector":{"name":{"$beginsWith":"San "}},"fields":["name"]}'"#
    )]
    Find {
        #[command(flatten)]
        query: QueryArguments,
        /// Ignore the query's limit, which defaults to 25
        #[arg(long)]
        all: bool,
    },
    /// Count the documents that match a query
    Count {
        #[command(flatten)]
        query: QueryArguments,
    },
    /// Show the plan of a query
    Explain {
        #[command(flatten)]
        query: QueryArguments,
        /// Also run the query, and show its statistics
        #[arg(long)]
        analyze: bool,
        /// Print JSON instead of a tree; the default in a pipe
        #[arg(long, default_missing_value = "true", num_args = 0..=1, require_equals = true)]
        json: Option<bool>,
    },
    /// Create, list, change and drop indexes
    #[command(subcommand)]
    Index(IndexCommand),
    /// Run index statements in SQL
    #[command(
        after_help = "Example: mango sql 'CREATE INDEX by_size ON cities (country, population DESC); SHOW INDEX FROM cities'"
    )]
    Sql {
        /// Statements separated by semicolons, or - for standard input
        statements: String,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// Compare every index with the documents
    Check {
        collection: String,
        /// Repair missing, dangling and stale entries
        #[arg(long)]
        repair: bool,
    },
    /// Create, list and drop collections
    #[command(subcommand)]
    Collection(CollectionCommand),
    /// Serve CouchDB's HTTP API, and build indexes
    #[command(
        after_help = "MANGO_ADMIN=name:password sets the administrator. Without it, a password is generated and printed."
    )]
    Serve(Serve),
    /// Add, list and remove the server's users
    #[command(subcommand)]
    User(UserCommand),
    /// Build indexes, catch up deferred ones and retrain vector ones
    Worker {
        /// Exit when no work remains
        #[arg(long)]
        once: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub(super) fn may_create_database(&self) -> bool {
        matches!(
            self,
            Self::Import(_)
                | Self::Serve(_)
                | Self::User(UserCommand::Add { .. })
                | Self::Collection(CollectionCommand::Create { .. })
        )
    }
}

#[derive(Args)]
pub(super) struct QueryArguments {
    pub(super) collection: String,
    /// The body of a _find request, or - for standard input
    pub(super) query: String,
}

#[derive(Args, Clone, Copy, Default)]
pub(super) struct WaitOption {
    /// Leave the build to `mango worker` or `mango serve`
    #[arg(long)]
    pub(super) no_wait: bool,
}

#[derive(Args)]
pub(super) struct Import {
    /// It is created if it does not exist
    pub(super) collection: String,
    /// JSON Lines, an array, a CouchDB dump, mongoexport output or GeoJSON; plain or gzipped [default: standard input]
    pub(super) files: Vec<PathBuf>,
    /// Take each id from this field
    #[arg(long, value_name = "FIELD")]
    pub(super) id: Option<String>,
    /// Continue after a bad record, and list each
    #[arg(long)]
    pub(super) skip_bad: bool,
    /// Store each object as it is: recognize no dump, FeatureCollection or Extended JSON
    #[arg(long)]
    pub(super) no_unwrap: bool,
    /// Copy a live database with its Mango indexes. The password of http://name@host/db is in MANGO_COUCHDB_PASSWORD
    #[arg(long, value_name = "URL", conflicts_with_all = ["files", "id", "no_unwrap"], help_heading = "CouchDB")]
    pub(super) from_couchdb: Option<String>,
    /// Continue an interrupted copy after this document id
    #[arg(long, value_name = "ID", requires = "from_couchdb", help_heading = "CouchDB")]
    pub(super) resume_after: Option<String>,
    /// Retry a request that receives nothing for this long
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400), help_heading = "CouchDB")]
    pub(super) timeout: u64,
    /// Read every id before writing it
    #[arg(long, help_heading = "Bloom filter")]
    pub(super) no_bloom: bool,
    /// The number of new ids that a filter has capacity for [default: 1000000]
    #[arg(long, value_name = "N", help_heading = "Bloom filter")]
    pub(super) expected_records: Option<usize>,
    /// The probability that a new id is read anyway [default: 0.01]
    #[arg(long, value_name = "P", help_heading = "Bloom filter")]
    pub(super) false_positive_probability: Option<f64>,
    /// The expiry time of an unused filter [default: 300]
    #[arg(long, value_name = "SECONDS", help_heading = "Bloom filter")]
    pub(super) time_to_live: Option<u64>,
}

#[derive(Args)]
pub(super) struct IndexArguments {
    pub(super) collection: String,
    pub(super) name: String,
}

#[derive(Subcommand)]
pub(super) enum IndexCommand {
    /// Create an index and build it
    #[command(after_help = "Examples:\n  mango index create cities country population:desc --include name\n  \
        mango index create cities 'aliases.[]'\n  mango index create users email --unique\n  \
        mango index create notes title body --type text --property analyzer=english")]
    Create {
        collection: String,
        /// Dotted paths, with :desc for descending order. The segment [] selects each element of an array
        #[arg(value_parser = parse_sort_field)]
        fields: Vec<SortField>,
        /// The default is derived from the fields
        #[arg(long)]
        name: Option<String>,
        /// btree, bitmap, text, vector, ivf_flat, ivf_sq or ivf_pq
        #[arg(long = "type", default_value = "btree")]
        kind: String,
        /// Reject two documents with the same values
        #[arg(long)]
        unique: bool,
        /// Store these fields in the index too
        #[arg(long, value_delimiter = ',', value_name = "FIELDS")]
        include: Vec<String>,
        /// Index only the documents that match
        #[arg(long, value_name = "SELECTOR")]
        filter: Option<String>,
        /// An index property, such as maintenance=deferred
        #[arg(long, value_parser = parse_property, value_name = "NAME=VALUE")]
        property: Vec<(String, String)>,
        /// If the name exists, build this as its next version
        #[arg(long)]
        replace: bool,
        /// If the name exists, do nothing
        #[arg(long, conflicts_with = "replace")]
        if_not_exists: bool,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// List the indexes with their state and size
    List {
        collection: String,
        /// Only those of this type
        #[arg(long = "type")]
        kind: Option<String>,
    },
    /// Print an index's complete catalog entry
    Show(IndexArguments),
    /// List the changes of an index's version
    History(IndexArguments),
    /// Set properties, and rebuild the index if they require it
    Alter {
        #[command(flatten)]
        index: IndexArguments,
        #[arg(required = true, value_parser = parse_property, value_name = "NAME=VALUE")]
        properties: Vec<(String, String)>,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// Roll back to an earlier version
    Rollback {
        #[command(flatten)]
        index: IndexArguments,
        #[arg(id = "to", value_name = "VERSION")]
        version: u32,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// Rebuild one index, or all
    Rebuild {
        collection: String,
        name: Option<String>,
        /// Change the collection's collator: icu4x or icu4c
        #[arg(long, conflicts_with = "name")]
        collator: Option<Collation>,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// Pause a build
    Pause(IndexArguments),
    /// Resume a paused build
    Resume {
        #[command(flatten)]
        index: IndexArguments,
        #[command(flatten)]
        wait: WaitOption,
    },
    /// Cancel a build
    Cancel(IndexArguments),
    /// Limit an index's builds to this many documents per second; 0 removes the limit
    Rate {
        #[command(flatten)]
        index: IndexArguments,
        rate: u32,
    },
    /// Remove an index
    Drop {
        #[command(flatten)]
        index: IndexArguments,
        /// Succeed if the index does not exist
        #[arg(long)]
        if_exists: bool,
    },
    /// Measure a vector index's recall against an exact search
    Recall {
        #[command(flatten)]
        index: IndexArguments,
        /// The number of neighbours for each query
        #[arg(short, default_value_t = 10)]
        k: usize,
        /// The number of documents to use as queries
        #[arg(long, default_value_t = 200)]
        samples: usize,
        /// The number of cells to read, instead of the index's default
        #[arg(long)]
        nprobe: Option<usize>,
    },
}

#[derive(Subcommand)]
pub(super) enum CollectionCommand {
    /// Create an empty collection
    Create {
        name: String,
        /// icu4x, or icu4c to sort as a CouchDB on this host does
        #[arg(long, default_value = "icu4x")]
        collator: Collation,
    },
    /// List the collections
    List,
    /// Remove a collection with its documents and indexes
    Drop { name: String },
}

#[derive(Subcommand)]
pub(super) enum UserCommand {
    /// Add a user or change one. The password is prompted for, or read from standard input
    Add {
        name: String,
        /// A role that databases can name in _security
        #[arg(long)]
        role: Vec<String>,
    },
    /// List the users
    List,
    /// Remove a user, immediately on every server
    Remove { name: String },
}

#[derive(Args)]
pub(super) struct Serve {
    /// The address and port
    #[arg(long, default_value = "127.0.0.1:5984", value_name = "ADDR")]
    pub(super) listen: SocketAddr,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    pub(super) tls_key: Option<PathBuf>,
    /// The memory budget for request bodies, queries and responses
    #[arg(long, env = "MANGO_MEMORY_MB", default_value_t = 384, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) memory_mb: u32,
    /// Fail a query that runs this long without producing a batch of results; 0 for no timeout
    #[arg(long, env = "MANGO_QUERY_TIMEOUT", default_value_t = 30, value_name = "SECONDS")]
    pub(super) query_timeout: u32,
    /// Disconnect a client that sends or reads nothing for this long
    #[arg(long, env = "MANGO_CLIENT_TIMEOUT", default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) client_timeout: u32,
}

fn parse_sort_field(text: &str) -> Result<SortField, std::convert::Infallible> {
    Ok(text
        .strip_suffix(":desc")
        .map_or_else(|| text.strip_suffix(":asc").unwrap_or(text).into(), SortField::descending))
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}
