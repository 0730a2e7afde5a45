//! Reading a busy replication connection in bursts, when the server is on the same machine.
//!
//! The WAL sender makes one system call for each message. While the receive window is open, that
//! call also runs the whole of TCP for both ends and wakes the reader, which halves the sender's
//! speed. While the window is closed it only appends to the send buffer, which is large on
//! loopback. So the window is kept small, and a fast stream is left to pile up between reads. Over
//! a network a small window would limit the rate, and the send buffer may be too small for a pause.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

const RECEIVE_BUFFER: usize = 64 << 10;
/// A stream is fast if it brings this much within `SPAN`. A slower one is read at once.
const FAST_BYTES: usize = 128 << 10;
const SPAN: Duration = Duration::from_millis(40);
const PAUSE: Duration = Duration::from_millis(20);

pub struct Pace {
    is_local: bool,
    /// When the count began, and the bytes read since.
    count: (Instant, usize),
    next_read: Option<Instant>,
}

impl Pace {
    pub fn of(socket: &TcpStream) -> Self {
        let is_local = socket.peer_addr().is_ok_and(|peer| peer.ip().is_loopback())
            && socket2::SockRef::from(socket).set_recv_buffer_size(RECEIVE_BUFFER).is_ok();
        Self { is_local, count: (Instant::now(), 0), next_read: None }
    }

    /// Cancel safe, if `read` is.
    pub async fn read(&mut self, read: impl Future<Output = std::io::Result<usize>>) -> std::io::Result<usize> {
        if let Some(at) = self.next_read {
            sleep_until(at).await;
            self.next_read = None;
        }
        let (length, now) = (read.await?, Instant::now());
        if now > self.count.0 + SPAN {
            self.count = (now, 0);
        }
        self.count.1 += length;
        // While data is piled up, a read takes a whole window, or under TLS a whole record of 8 kB.
        if self.is_local && self.count.1 >= FAST_BYTES && length < 4096 {
            (self.count, self.next_read) = ((now, 0), Some(now + PAUSE));
        }
        Ok(length)
    }
}
