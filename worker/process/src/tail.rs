//! The end of what a long-lived program writes to standard error, to explain its failure.

use std::sync::Arc;

use orch_base::text::decode;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;

use crate::Pipe;

const TAIL_BYTES: usize = 2_000;

/// Clones share their content.
#[derive(Clone, Default)]
pub struct StderrTail(Arc<Mutex<Vec<u8>>>);

impl StderrTail {
    /// Reads to the end, since a program whose pipe is full would stall.
    pub async fn follow(self, mut pipe: Pipe) {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            let mut tail = self.0.lock();
            tail.extend(&buffer[..count]);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// Its last whole lines.
    pub fn text(&self) -> String {
        let bytes = self.0.lock();
        let tail = decode(&bytes).text;
        // Half a line could hold half a secret, which would not be recognized.
        let whole = match bytes.len() {
            ..TAIL_BYTES => &tail,
            _ => tail.split_once('\n').map_or("", |(_, whole)| whole),
        };
        whole.trim().to_owned()
    }
}
