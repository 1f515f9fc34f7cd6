//! A loopback HTTP server whose replies a test scripts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// How many times the body is sent, for a large reply with no stated length.
    pub times: usize,
}

impl Request {
    pub fn form(&self, name: &str) -> String {
        url::form_urlencoded::parse(self.body.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
            .unwrap_or_default()
    }
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string(), times: 1 }
    }

    /// A Prometheus result with a series for each value.
    pub fn vector(values: &[&str]) -> Self {
        let series: Vec<_> =
            values.iter().map(|value| serde_json::json!({"metric": {}, "value": [1, value]})).collect();
        Self::new(200, serde_json::json!({"status": "success", "data": {"resultType": "vector", "result": series}}))
    }

    pub fn of_100_mb() -> Self {
        Self { times: 100, ..Self::new(200, " ".repeat(1_000_000)) }
    }
}

/// Gives its URL, and serves until the process ends.
pub fn serve(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || exchange(stream, &*answer));
        }
    });
    url
}

/// An address that nothing listens on.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn exchange(mut stream: TcpStream, answer: &dyn Fn(&Request) -> Reply) -> std::io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [method, path, ..] = Vec::from_iter(head.iter().take(1).flat_map(|line| line.split(' ')))[..] else {
        return Ok(());
    };
    let headers: BTreeMap<String, String> = head
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.into()))
        .collect();
    let mut body = String::new();
    reader.take(headers.get("content-length").map_or(0, |length| length.parse().unwrap())).read_to_string(&mut body)?;

    let reply = answer(&Request { method: method.into(), path: path.into(), headers, body });
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    stream.set_nodelay(true)?;
    stream.write_all(
        format!("HTTP/1.1 {} Scripted\r\nconnection: close\r\n{headers}\r\n{}", reply.status, reply.body).as_bytes(),
    )?;
    (1..reply.times).try_for_each(|_| stream.write_all(reply.body.as_bytes()))
}
