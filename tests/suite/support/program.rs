//! Runs `mango`, and sends requests to its server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::TestDatabase;

pub const ADMIN: &str = "admin:secret";

#[derive(Debug)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn capture(mut command: Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Asserts success, and parses each line of standard output.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, message: &str) {
        assert!(self.status == status && self.stderr.contains(message), "expected {status} and {message:?}: {self:?}");
    }
}

impl TestDatabase {
    /// Makes `command` use this database, regardless of the environment.
    pub fn configure(&self, mut command: Command) -> Command {
        command.current_dir(&self.directory).env("MANGO_PREFIX", &self.name).env("MANGO_ADMIN", ADMIN);
        command.env_remove("MANGO_DB").env_remove("FDB_CLUSTER_FILE");
        match &self.cluster_file {
            Some(file) => command.env("FDB_CLUSTER_FILE", file),
            None => command.env("MANGO_DB", "data"),
        };
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.configure(Command::new(env!("CARGO_BIN_EXE_mango")));
        command.args(arguments);
        command
    }

    pub fn mango(&self, arguments: &[&str]) -> CommandOutput {
        self.mango_with(arguments, b"")
    }

    pub fn mango_with(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> CommandOutput {
        CommandOutput::capture(self.command(arguments), input.as_ref())
    }

    pub fn serve(&self) -> Server {
        Server::start(self.command(&["serve", "--listen", "127.0.0.1:0"]))
    }
}

/// Killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub client: Client,
    /// Its standard error until it listened.
    pub startup_output: String,
    pub log: std::thread::JoinHandle<String>,
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
        let (mut err, mut startup_output) = (BufReader::new(process.0.stderr.take().unwrap()), String::new());
        while !startup_output.contains("Listening on ") {
            assert!(err.read_line(&mut startup_output).unwrap() > 0, "{startup_output}");
        }
        let url = startup_output.split("Listening on ").nth(1).unwrap().trim().to_owned();
        let client = Client::new(url).as_user(ADMIN);
        Self { process, client, startup_output, log: std::thread::spawn(|| std::io::read_to_string(err).unwrap()) }
    }
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    agent: ureq::Agent,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub json: Value,
    pub text: String,
    pub headers: HeaderMap,
}

impl Reply {
    pub fn error(&self) -> (u16, &str) {
        (self.status, self.json["error"].as_str().unwrap_or_default())
    }
}

impl Client {
    pub fn new(url: String) -> Self {
        let config = ureq::config::Config::builder()
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            .proxy(None)
            .timeout_global(Some(std::time::Duration::from_secs(120)));
        Self { url, agent: config.build().into(), headers: Vec::new() }
    }

    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let mut client = self.without(name);
        client.headers.push((name, value.into()));
        client
    }

    pub fn without(&self, name: &str) -> Self {
        Self { headers: self.headers.iter().filter(|(own, _)| *own != name).cloned().collect(), ..self.clone() }
    }

    pub fn as_user(&self, login: &str) -> Self {
        self.with("authorization", format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login)))
    }

    pub fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let is_typed = self.headers.iter().any(|(name, _)| *name == "content-type");
        for (name, value) in
            self.headers.iter().cloned().chain((!is_typed).then(|| ("content-type", "application/json".into())))
        {
            request = request.header(name, value);
        }
        let mut reply = match body {
            [] if method != "POST" && method != "PUT" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        }?;
        let text = reply.body_mut().with_config().limit(1 << 30).read_to_string()?;
        let json = serde_json::from_str(&text).unwrap_or_default();
        Ok(Reply { status: reply.status().as_u16(), json, text, headers: reply.headers().clone() })
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.url.trim_start_matches("http://")).unwrap()
    }

    /// Sends the head of an administrator's request on a raw connection.
    pub fn begin(&self, head: &str) -> TcpStream {
        let mut stream = self.connect();
        write!(stream, "{head}\r\nHost: x\r\nAuthorization: Basic YWRtaW46c2VjcmV0\r\n\r\n").unwrap();
        stream
    }

    /// A null `body` sends no body.
    pub fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        self.try_send(method, path, if body.is_null() { String::new() } else { body.to_string() }.as_bytes()).unwrap()
    }

    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let reply = self.send(method, path, body);
        assert!(reply.status < 300, "{method} {path}: {reply:?}");
        reply.json
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok("GET", path, Value::Null)
    }
}

/// Returns all that the server sends until it closes the connection.
pub fn read_until_closed(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text);
    text
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
