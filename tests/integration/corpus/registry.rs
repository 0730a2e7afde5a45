//! Hands out ids for any schema text, for the cases that the real test registry refuses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub struct Recorder {
    port: u16,
    texts: Arc<Mutex<Vec<String>>>,
}

impl Recorder {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let recorder = Self { port: listener.local_addr().unwrap().port(), texts: Arc::default() };
        let texts = recorder.texts.clone();
        std::thread::spawn(move || listener.incoming().for_each(|socket| answer(&socket.unwrap(), &texts)));
        recorder
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn text(&self, id: u32) -> String {
        self.texts.lock().unwrap()[id as usize].clone()
    }
}

fn answer(mut socket: &TcpStream, texts: &Mutex<Vec<String>>) {
    let mut request = BufReader::new(socket);
    let head: Vec<_> =
        (&mut request).lines().map(|line| line.unwrap().to_lowercase()).take_while(|line| !line.is_empty()).collect();
    let mut body = vec![
        0;
        head.iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .map_or(0, |length| length.parse().unwrap())
    ];
    request.read_exact(&mut body).unwrap();
    let (status, reply) = match serde_json::from_slice::<Value>(&body) {
        Ok(posted) => {
            let mut texts = texts.lock().unwrap();
            texts.push(posted["schema"].as_str().unwrap().into());
            ("200 OK", json!({ "id": texts.len() - 1 }).to_string())
        }
        Err(_) => ("404 Not Found", json!({ "error_code": 40401, "message": "no such subject" }).to_string()),
    };
    write!(socket, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}", reply.len()).unwrap();
}
