//! A stand-in for the Hub on the loopback interface, which answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub const COMMIT: &str = "0123456789012345678901234567890123456789";
pub const CONTENTS: &str = "the contents of a model's file";
/// What `sha256sum` and `git hash-object` print for them.
pub const SHA256: &str = "cfd6658aa2639ba28acf3632ab8b14da4df656bc0dc686868483956dad620eec";
pub const GIT_HASH: &str = "388dc5a611f523be186d415a00eecd863eec3345";

const MAX_REQUESTS: usize = 64;
const MAX_SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Request {
    pub get: bool,
    pub path: String,
    pub authorization: Option<String>,
    /// How many requests with the same method came before.
    pub earlier: usize,
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: &'static str,
    pace: Duration,
    stalls: bool,
}

impl Reply {
    /// A page with no header of the Hub's.
    pub fn page(status: u16, body: &'static str) -> Self {
        Self {
            status,
            headers: vec![("Content-Length", body.len().to_string())],
            body,
            pace: Duration::ZERO,
            stalls: false,
        }
    }

    pub fn file() -> Self {
        Self::page(200, CONTENTS)
            .with("ETag", "W/\"tag\"")
            .with("X-Repo-Commit", COMMIT)
    }

    pub fn missing() -> Self {
        Self::page(404, "")
            .with("X-Error-Code", "EntryNotFound")
            .with("X-Repo-Commit", COMMIT)
    }

    pub fn redirect(location: &str) -> Self {
        Self::page(302, "moved").with("Location", location)
    }

    /// Not even a status line.
    pub fn silence() -> Self {
        Self::page(0, "").stalling()
    }

    pub fn with(self, name: &'static str, value: impl ToString) -> Self {
        let mut reply = self.without(name);
        reply.headers.push((name, value.to_string()));
        reply
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|header| header.0 != name);
        self
    }

    /// Sends only the start of the body.
    pub fn cut(mut self) -> Self {
        self.body = &self.body[..5];
        self
    }

    /// Keeps the connection open after the body.
    pub fn stalling(mut self) -> Self {
        self.stalls = true;
        self
    }

    /// Takes `time` over the body, a byte at a time.
    pub fn taking(mut self, time: Duration) -> Self {
        self.pace = time / self.body.len() as u32;
        self
    }

    fn send(&self, get: bool, mut stream: &TcpStream) -> std::io::Result<()> {
        if self.status != 0 {
            write!(
                stream,
                "HTTP/1.1 {} X\r\nConnection: close\r\n",
                self.status
            )?;
            for (name, value) in &self.headers {
                write!(stream, "{name}: {value}\r\n")?;
            }
            stream.write_all(b"\r\n")?;
        }
        for byte in self.body.bytes().filter(|_| get) {
            thread::sleep(self.pace);
            stream.write_all(&[byte])?;
        }
        if self.stalls {
            stream.read_to_end(&mut Vec::new())?;
        }
        Ok(())
    }
}

pub struct Mock {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            log: Arc::default(),
        };
        let log = Arc::clone(&mock.log);
        thread::spawn(move || {
            for stream in listener.incoming().take(MAX_REQUESTS).map(Result::unwrap) {
                stream.set_read_timeout(Some(MAX_SILENCE)).unwrap();
                let mut log = log.lock().unwrap();
                let request = read(&stream, &log);
                let (reply, get) = (answer(&request), request.get);
                log.push(request);
                // The client is free to hang up.
                thread::spawn(move || reply.send(get, &stream).ok());
            }
        });
        mock
    }

    pub fn healthy() -> Self {
        Self::new(|_| Reply::file())
    }

    /// Describes a file as it should, and answers its download with `reply`.
    pub fn on_get(reply: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        Self::new(move |request| {
            if request.get {
                reply(request)
            } else {
                Reply::file()
            }
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }

    pub fn gets(&self) -> usize {
        self.requests().iter().filter(|request| request.get).count()
    }
}

fn read(stream: &TcpStream, log: &[Request]) -> Request {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let get = lines[0].starts_with("GET");
    let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
    Request {
        get,
        path: lines[0].split(' ').nth(1).unwrap().into(),
        authorization: headers
            .find(|(name, _)| name.eq_ignore_ascii_case("authorization"))
            .map(|(_, value)| value.into()),
        earlier: log.iter().filter(|request| request.get == get).count(),
    }
}
