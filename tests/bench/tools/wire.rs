//! A blocking PostgreSQL connection that hands out frames in place, so that reading costs next to nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use crate::{Result, env};

/// A read of this size suggests that more is waiting.
const FULL_READ: usize = 4 << 10;

pub struct Wire {
    socket: TcpStream,
    input: Vec<u8>,
    start: usize,
    end: usize,
    pause: Duration,
    drained: bool,
}

impl Wire {
    pub fn connect(parameters: &[(&str, &str)]) -> Result<Self> {
        let socket = TcpStream::connect((env("PGHOST")?, env("PGPORT")?.parse()?))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(300)))?;
        let mut wire =
            Self { socket, input: vec![0; 4 << 20], start: 0, end: 0, pause: Duration::ZERO, drained: false };
        let (user, database) = (env("PGUSER")?, env("PGDATABASE")?);
        let identity = [("user", &*user), ("database", &*database)];
        wire.send(|out| frontend::startup_message(identity.iter().chain(parameters).copied(), out))?;
        let mut scram = ScramSha256::new(env("PGPASSWORD")?.as_bytes(), ChannelBinding::unsupported());
        loop {
            match wire.frame()? {
                (b'R', [0, 0, 0, 0]) => {}
                (b'R', [0, 0, 0, 10, ..]) => {
                    wire.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
                }
                (b'R', [0, 0, 0, 11, challenge @ ..]) => {
                    scram.update(challenge)?;
                    wire.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (b'R', [0, 0, 0, 12, proof @ ..]) => scram.finish(proof)?,
                (b'R', _) => return Err("PostgreSQL asks for another authentication than SCRAM".into()),
                (b'Z', _) => return Ok(wire),
                _ => {}
            }
        }
    }

    /// Reads in bursts through a small window. While the window is closed, the server's many small
    /// sends only append to its socket's queue, and wake nobody.
    pub fn pace(&mut self, receive_buffer: usize, pause: Duration) -> Result<()> {
        self.pause = pause;
        Ok(socket2::SockRef::from(&self.socket).set_recv_buffer_size(receive_buffer)?)
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out)?;
        Ok(self.socket.write_all(&out)?)
    }

    pub fn query(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out))
    }

    /// The next message's tag and body.
    pub fn frame(&mut self) -> Result<(u8, &[u8])> {
        self.fill(5)?;
        let length = 1 + u32::from_be_bytes(self.input[self.start + 1..self.start + 5].try_into()?) as usize;
        self.fill(length)?;
        let frame = &self.input[self.start..self.start + length];
        self.start += length;
        match frame[0] {
            b'E' => Err(format!("PostgreSQL: {}", String::from_utf8_lossy(&frame[5..]).replace('\0', " ")).into()),
            tag => Ok((tag, &frame[5..])),
        }
    }

    fn fill(&mut self, wanted: usize) -> Result<()> {
        while self.end - self.start < wanted {
            self.input.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.input.resize(self.input.len().max(wanted), 0);
            if self.drained {
                std::thread::sleep(self.pause);
            }
            match self.socket.read(&mut self.input[self.end..])? {
                0 => return Err("PostgreSQL closed the connection".into()),
                read => (self.end, self.drained) = (self.end + read, read < FULL_READ),
            }
        }
        Ok(())
    }
}
