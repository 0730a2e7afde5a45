//! A worker with a listener, and a client for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Case, PATIENCE, Pgwake, env};

pub const ANY_PORT: &str = "listeners=http://127.0.0.1:0";

pub struct Worker {
    pub process: Pgwake,
    /// `HOST:PORT`, which is also its id.
    pub address: String,
}

/// Sends one request on a connection of its own, and gives the status and the whole reply.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> std::io::Result<(u16, String)> {
    stream.write_all(request.as_bytes())?;
    let mut reply = String::new();
    let ending = stream.read_to_string(&mut reply);
    match reply.split(' ').nth(1) {
        Some(status) => Ok((status.parse().unwrap(), reply)),
        None => Err(ending.err().unwrap_or(std::io::ErrorKind::UnexpectedEof.into())),
    }
}

impl Worker {
    /// Waits until it listens.
    pub fn new(process: Pgwake) -> Self {
        process.wait_for_log("listening on ");
        let log = process.log();
        let url = log.split("listening on ").nth(1).unwrap().split(['\n', '"']).next().unwrap();
        Self { address: url.split_once("://").unwrap().1.into(), process }
    }

    /// Runs the case's connector from its file.
    pub fn alone(case: &Case, arguments: &[&str]) -> Self {
        Self::new(case.spawn("run", &[&["--set", ANY_PORT], arguments].concat()))
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// No reply may hold the database's password.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request =
            request.header("content-type", "application/json").body(body.map_or(String::new(), Value::to_string));
        let mut reply = agent.run(request.unwrap()).unwrap();
        let text = reply.body_mut().read_to_string().unwrap();
        assert!(!text.contains(&env("PGPASSWORD")), "{text}");
        (reply.status().as_u16(), if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() })
    }

    /// `request` is a method and a path. A null `body` is none.
    #[track_caller]
    pub fn expect(&self, status: u16, request: &str, body: &Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let (code, reply) = self.call(method, path, Some(body).filter(|body| !body.is_null()));
        assert_eq!(code, status, "{request}: {reply}");
        assert!(code < 400 || code == 503 || reply["error_code"] == code, "{reply}");
        reply
    }

    #[track_caller]
    pub fn send(&self, status: u16, request: &str) -> Value {
        self.expect(status, request, &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send(200, &format!("GET {path}"))
    }

    /// Waits until `/health` has this status, and a message with the phrase.
    #[track_caller]
    pub fn wait_for_health(&self, status: u16, phrase: &str) {
        self.process.wait_until(&format!("health {status} with {phrase:?}"), || {
            let (code, reply) = self.call("GET", "/health", None);
            code == status && reply["message"].as_str().unwrap().contains(phrase)
        });
    }

    pub fn metrics(&self) -> String {
        let (status, reply) = exchange(self.connect(), "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        assert!(status == 200 && !reply.contains(&env("PGPASSWORD")), "{reply}");
        reply.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// The first sample of a metric. Some of its labels may follow the name, as in `name{a="b"`.
    pub fn metric(&self, start: &str) -> Option<f64> {
        let is_meant =
            |line: &&str| line.strip_prefix(start).is_some_and(|rest| rest.starts_with([' ', '{', ',', '}']));
        self.metrics().lines().find(is_meant).map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    /// Waits for the connector's state, and gives its status.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        self.wait_for_status(name, state, |status| status["state"] == state)
    }

    #[track_caller]
    pub fn wait_for_status(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        self.process.wait_until(what, || {
            status = self.get(&format!("/connectors/{name}/status"))["connector"].take();
            test(&status)
        });
        status
    }
}

impl Case {
    /// The connector's own keys, as they are sent to a worker.
    pub fn over_rest(&self) -> Value {
        let is_own = |key: &str| !["bootstrap.servers", "schema.registry.url"].contains(&key);
        json!(self.config.iter().filter(|(key, _)| is_own(key)).collect::<std::collections::BTreeMap<_, _>>())
    }

    /// A worker's file for a group of the case's name, as Kafka Connect's would be.
    pub fn worker_file(&self, more: &str) -> String {
        let (path, name) = (self.folder.path().join("worker.properties"), &self.name);
        let (kafka, registry) = (env("KAFKA_BOOTSTRAP_SERVERS"), env("SCHEMA_REGISTRY_URL"));
        let text = format!(
            "bootstrap.servers={kafka}\nschema.registry.url={registry}\ngroup.id={name}\n{ANY_PORT}\n\
             config.storage.topic={name}-configs\nstatus.storage.topic={name}-status\n{more}\n"
        );
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }
}
