//! The `mango` program, and a low-overhead HTTP client for its server.

use std::io::{BufRead, Write};
use std::process::{Child, Command, Output, Stdio};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::context::BenchContext;

/// Runs `mango` on the benchmark's cluster and prefix, or without a cluster on its own temporary directory.
pub struct Program {
    storage_arguments: Vec<String>,
    _directory: tempfile::TempDir,
}

impl Program {
    pub fn new(bench: &BenchContext) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let storage_arguments = match &bench.cluster_file {
            Some(file) => vec![format!("--cluster-file={file}"), format!("--prefix={}", bench.prefix_name)],
            None => vec![format!("--db={}", directory.path().display())],
        };
        Self { storage_arguments, _directory: directory }
    }

    fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mango"));
        command.args(&self.storage_arguments).args(arguments).env("MANGO_ADMIN", "admin:secret");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs the program with `input` on standard input. Panics unless it exits with status 0.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut child = self.spawn(arguments);
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        output
    }
}

/// A `mango serve` process and a pool of connections to it. Dropping it kills the process.
pub struct Server {
    process: Child,
    address: String,
    idle_connections: Mutex<Vec<BufReader<TcpStream>>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// Reads one line and strips its CRLF.
async fn read_line(connection: &mut BufReader<TcpStream>) -> String {
    let mut line = String::new();
    assert!(connection.read_line(&mut line).await.unwrap() > 0, "the server closed the connection");
    line.truncate(line.len() - 2);
    line
}

impl Server {
    pub fn start(program: &Program) -> Self {
        let mut process = program.spawn(&["serve", "--listen", "127.0.0.1:0"]);
        let startup_line = std::io::BufReader::new(process.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self {
            address: startup_line.split_once("http://").unwrap().1.into(),
            process,
            idle_connections: Mutex::default(),
        }
    }

    /// Sends one request and returns the response body. Panics unless the status is 200 to 209.
    pub async fn send_request(&self, method: &str, path: &str, body: &[u8]) -> Vec<u8> {
        const HEADERS: &str = "Host: x\r\nAuthorization: Basic YWRtaW46c2VjcmV0\r\nContent-Type: application/json";
        let pooled = self.idle_connections.lock().pop();
        let mut connection = match pooled {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(&self.address).await.unwrap()),
        };
        let head = format!("{method} {path} HTTP/1.1\r\n{HEADERS}\r\nContent-Length: {}\r\n\r\n", body.len());
        connection.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        let (status_line, mut content_length, mut response_body) = (read_line(&mut connection).await, None, Vec::new());
        while let Some((name, value)) = read_line(&mut connection).await.split_once(": ") {
            content_length = content_length.or((name == "content-length").then(|| value.parse().unwrap()));
        }
        if let Some(content_length) = content_length {
            (&mut connection).take(content_length).read_to_end(&mut response_body).await.unwrap();
        }
        while content_length.is_none() {
            let chunk_size = u64::from_str_radix(&read_line(&mut connection).await, 16).unwrap();
            (&mut connection).take(chunk_size).read_to_end(&mut response_body).await.unwrap();
            read_line(&mut connection).await;
            content_length = (chunk_size == 0).then_some(0);
        }
        assert!(status_line.starts_with("HTTP/1.1 20"), "{path}: {}", String::from_utf8_lossy(&response_body));
        self.idle_connections.lock().push(connection);
        response_body
    }
}
