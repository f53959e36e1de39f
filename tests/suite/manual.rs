//! Runs the `sh` code blocks of each page in `docs/` in order, on a new database that contains the bundled cities.

use std::path::Path;
use std::process::Command;

use crate::support::TestDatabase;
use crate::support::program::CommandOutput;

test_on_all_backends!(documented_shell_commands_succeed);

async fn documented_shell_commands_succeed(db: TestDatabase) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_mango")).parent().unwrap();
    let search_path = format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap());
    let mut block_count = 0;
    for page in std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()) {
        let markdown = std::fs::read_to_string(&page).unwrap();
        let blocks: Vec<_> = markdown.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        if blocks.is_empty() {
            continue;
        }
        let db = db.create_sibling();
        std::fs::copy(root.join("data/cities-sample.jsonl.gz"), db.directory.path().join("cities.jsonl.gz")).unwrap();
        db.mango(&["import", "cities", "cities.jsonl.gz"]).rows();
        let server = markdown.contains("curl ").then(|| db.serve());
        let url = server.as_ref().map_or("", |server| &server.client.url);
        let mut shell = db.configure(Command::new("bash"));
        shell.env("PATH", &search_path).env("no_proxy", "127.0.0.1");
        shell.args(["-euo", "pipefail", "-c", &blocks.concat().replace("http://127.0.0.1:5984", url)]);
        let output = CommandOutput::capture(shell, b"");
        assert_eq!(output.status, 0, "{}: {}", page.display(), output.stderr);
        block_count += blocks.len();
    }
    assert!(block_count > 5, "found only {block_count} `sh` code blocks");
}
