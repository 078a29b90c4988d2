//! An HTTP server on loopback that answers as a test tells it to.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::fixtures;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// As it was sent, with its escapes.
    pub path: String,
    pub headers: HashMap<String, String>,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// Says nothing at all.
    Silent,
    /// Sends half of the body, and then nothing.
    Stalls,
    /// Sends half of the body, and closes the connection.
    CutOff,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn file(body: Vec<u8>, etag: &str) -> Self {
        let modified = "Mon, 01 Jan 2024 00:00:00 GMT";
        Self { body, ..Self::status(200) }
            .with("etag", &format!("\"{etag}\""))
            .with("last-modified", modified)
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }
}

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    handler: Arc<Mutex<Handler>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// It has no files until it is told what to [`answer`](Self::answer).
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            handler: Arc::new(Mutex::new(Arc::new(|_: &Request| Reply::status(404)))),
            requests: Arc::default(),
        };
        let shared = server.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let server = shared.clone();
                thread::spawn(move || server.converse(connection));
            }
        });
        server
    }

    pub fn answer(&self, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.handler.lock() = Arc::new(handler);
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    /// The paths that were read since the last call.
    pub fn downloads(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .filter(|request| request.method == "GET")
            .map(|request| request.path)
            .collect()
    }

    fn converse(&self, mut connection: TcpStream) -> Option<()> {
        connection.set_nodelay(true).ok()?;
        let mut lines = BufReader::new(connection.try_clone().ok()?).lines().map_while(Result::ok);
        loop {
            let first = lines.next()?;
            let mut words = first.split(' ').map(str::to_owned);
            let header = |line: String| {
                line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            };
            let headers = lines.by_ref().map_while(header).collect();
            let request = Request { method: words.next()?, path: words.next()?, headers };
            self.requests.lock().push(request.clone());
            let handler = Arc::clone(&self.handler.lock());
            let Reply { status, headers, mut body, fault } = handler(&request);

            let headers: String =
                headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n{headers}\r\n", body.len());
            match fault {
                Some(Fault::Silent) => continue,
                _ if request.method == "HEAD" => body.clear(),
                Some(_) => body.truncate(body.len() / 2),
                None => {}
            }
            connection.write_all(&[head.as_bytes(), &body].concat()).ok()?;
            if request.method == "GET" && matches!(fault, Some(Fault::CutOff)) {
                return None;
            }
        }
    }
}

/// A model of one feature that gives `factor` times it, `outputs` times.
pub fn scaling_model(factor: f32, outputs: usize) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fixtures::write_model(file.path(), &[(vec![factor; outputs], vec![0.0; outputs])], fixtures::LINEAR);
    std::fs::read(file.path()).unwrap()
}
