//! The warnings and errors that the library has logged in this process.

use std::sync::Once;

use parking_lot::Mutex;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl std::io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Starts to record the log. All tests share it, so search it for a name that only one test uses.
pub fn capture_log() {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER
        .call_once(|| tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| LogWriter).init());
}

pub fn find_log_lines(text: &str) -> Vec<String> {
    String::from_utf8_lossy(&LOG.lock()).lines().filter(|line| line.contains(text)).map(Into::into).collect()
}
