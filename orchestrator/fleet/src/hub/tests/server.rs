//! A hub on loopback that misbehaves on request. Like the real one, it lists files in pages and redirects
//! large ones to a storage host.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const PAGE: usize = 3;

pub struct Server {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: String,
    /// One is used up by each download from the storage host.
    pub faults: VecDeque<Fault>,
    /// The hub refuses any request that carries this.
    pub stale_token: Option<&'static str>,
    pub gate_token: Option<&'static str>,
    /// Replaces the `lfs` object of every large file.
    pub claimed: Option<Value>,
    /// Where each download from the storage host was asked to start.
    pub offsets: Vec<usize>,
    pub token_reached_storage: bool,
    storage: String,
}

#[derive(Clone, Copy)]
pub enum Fault {
    DropAfter(usize),
    StallAfter(usize),
    Status(u16),
    RateLimit,
    IgnoreRange,
    FlipByte,
    ExtraBytes,
}

impl Server {
    pub async fn start(files: &[(&str, Vec<u8>)]) -> Self {
        let files = files.iter().map(|(path, bytes)| (path.to_string(), bytes.clone())).collect();
        let state = Arc::new(Mutex::new(State { files, commit: "c".repeat(40), ..State::default() }));
        let storage = listen(&state).await;
        state.lock().storage = storage;
        Self { endpoint: listen(&state).await, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

async fn listen(state: &Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, state) = (listener.local_addr().unwrap(), Arc::clone(state));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(socket), Arc::clone(&state)));
        }
    });
    format!("http://{address}")
}

async fn serve(mut socket: BufReader<TcpStream>, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let mut request = String::new();
    while socket.read_line(&mut request).await? > 2 {}
    let Reply { status, headers, body, fault } = state.lock().reply(&request);
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    let sent = match fault {
        Some(Fault::DropAfter(bytes) | Fault::StallAfter(bytes)) => bytes.min(length),
        _ => length,
    };
    socket.write_all(&[head.as_bytes(), &body[..sent]].concat()).await?;
    if matches!(fault, Some(Fault::StallAfter(_))) {
        socket.read_u8().await?;
    }
    Ok(())
}

struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    fault: Option<Fault>,
}

fn reply(status: u16, header: &str, body: impl Into<Vec<u8>>) -> Reply {
    let headers = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
    Reply { status, headers, body: body.into(), fault: None }
}

impl State {
    fn reply(&mut self, request: &str) -> Reply {
        let target = request.split(' ').nth(1).unwrap_or_default().replace("%20", " ");
        let header = |name| request.lines().find_map(|line| line.strip_prefix(name));
        let token = header("authorization: Bearer ");
        let allowed = self.gate_token.is_none_or(|wanted| token == Some(wanted));
        let resolve = format!("/owner/repo/resolve/{}/", self.commit);

        if token.is_some() && token == self.stale_token {
            reply(401, "", "")
        } else if let Some(path) = target.strip_prefix("/moved/") {
            reply(302, &format!("location: /storage/{path}"), "")
        } else if let Some(path) = target.strip_prefix("/storage/") {
            self.token_reached_storage |= token.is_some();
            self.download(path, header("range: bytes="))
        } else if target.eq_ignore_ascii_case("/api/models/owner/repo/revision/main") {
            reply(200, "", json!({"sha": self.commit}).to_string())
        } else if target.to_lowercase().starts_with("/api/models/owner/repo/tree/") {
            self.page(target.split_once("cursor=").map_or(0, |(_, from)| from.parse().unwrap()), allowed)
        } else if target.to_lowercase().starts_with(&resolve) {
            match &target[resolve.len()..] {
                _ if !allowed => {
                    reply(if token.is_some() { 403 } else { 401 }, "x-error-code: GatedRepo", "")
                }
                path if is_large(path) => reply(302, &format!("location: {}/moved/{path}", self.storage), ""),
                path => reply(200, "", self.files[path].clone()),
            }
        } else {
            reply(401, "", "")
        }
    }

    fn page(&self, from: usize, allowed: bool) -> Reply {
        let entry = |(path, bytes): (&String, &Vec<u8>)| {
            let git = Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat());
            let hash = if allowed { hex::encode(Sha256::digest(bytes)) } else { "*".repeat(64) };
            let lfs = self.claimed.clone().unwrap_or(json!({"oid": hash, "size": bytes.len()}));
            let lfs = is_large(path).then_some(lfs);
            json!({"type": "file", "path": path, "size": bytes.len(), "oid": hex::encode(git), "lfs": lfs})
        };
        let entries: Value = self.files.iter().skip(from).take(PAGE).map(entry).collect();
        let link = format!("link: <?cursor={}>; rel=\"next\"", from + PAGE);
        reply(200, if from + PAGE < self.files.len() { &link } else { "" }, entries.to_string())
    }

    fn download(&mut self, path: &str, range: Option<&str>) -> Reply {
        let mut bytes = self.files[path].clone();
        let (start, end) = range.and_then(|range| range.split_once('-')).unwrap_or(("0", ""));
        let (start, size): (usize, _) = (start.parse().unwrap(), bytes.len());
        if let Ok(end) = end.parse::<usize>() {
            // A look at the header is no download.
            self.offsets.extend((end > 1 << 16).then_some(start));
            return reply(
                206,
                &format!("content-range: bytes {start}-{end}/{size}"),
                &bytes[start..size.min(end + 1)],
            );
        }
        self.offsets.push(start);
        let fault = self.faults.pop_front();
        match fault {
            Some(Fault::Status(status)) => return reply(status, "retry-after: 0", ""),
            Some(Fault::RateLimit) => return reply(429, r#"ratelimit: "resolvers";r=0;t=0"#, ""),
            Some(Fault::IgnoreRange) => return reply(200, "", bytes),
            Some(Fault::FlipByte) => bytes[size - 1] ^= 1,
            Some(Fault::ExtraBytes) => bytes.insert(size - 1, !bytes[size - 1]),
            _ => {}
        }
        let part = format!("content-range: bytes {start}-{}/{size}", size - 1);
        Reply {
            fault,
            ..if range.is_some() { reply(206, &part, &bytes[start..]) } else { reply(200, "", bytes) }
        }
    }
}

fn is_large(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}
