//! A web server on loopback that stands in for a registry, or for a service of the user's.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct Site {
    pub port: u16,
    pub url: String,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` gets the site's address and a request's path. It serves until the tests end.
    pub fn start(answer: impl Fn(&str, &str) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let site = Self {
            port,
            url: format!("http://127.0.0.1:{port}"),
            paths: Arc::default(),
        };
        let url = site.url.clone();
        let paths = site.paths.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                paths.lock().unwrap().push(path.to_owned());
                let body = answer(&url, path);
                let status = if body.is_some() {
                    "200 OK"
                } else {
                    "404 Not Found"
                };
                let body = body.unwrap_or_default();
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                );
                let _ = client.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        site
    }

    pub fn saying(text: &'static str) -> Self {
        Self::start(move |_, _| Some(text.into()))
    }

    /// The paths that it has been asked for.
    pub fn paths(&self) -> Vec<String> {
        self.paths.lock().unwrap().clone()
    }
}
