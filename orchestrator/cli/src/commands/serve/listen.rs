//! The service's sockets.

use std::io::ErrorKind;

use anyhow::{Result, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::config::host_and_port;

/// For workers, tools, files and providers.
const OTHER_DESCRIPTORS: u64 = 4096;

pub async fn listen(key: &str, address: &str) -> Result<TcpListener> {
    TcpListener::bind(host_and_port(address)).await.map_err(|error| {
        let choose = format!("choose another address with --{key}, or with `{key}` under [server]");
        let hint = match error.kind() {
            ErrorKind::AddrInUse => {
                format!("HTTP and gRPC each need a free port; stop the program that uses it, which may be another Drover, or {choose}")
            }
            ErrorKind::PermissionDenied => format!("ports below 1024 need privileges; {choose}"),
            ErrorKind::AddrNotAvailable => format!("this machine has no such address; {choose}"),
            _ => "write it as HOST:PORT, such as 127.0.0.1:7430".into(),
        };
        anyhow!("cannot listen on {address}: {error}\nhint: {hint}")
    })
}

/// Raises the limit on open files, which starts at 256 under launchd and 1,024 under systemd.
pub fn allow_connections(on_each_listener: usize) {
    let wanted = 2 * on_each_listener as u64 + OTHER_DESCRIPTORS;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    if soft < wanted && (setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard).is_err() || hard < wanted)
    {
        tracing::warn!("`max_connections` can need {wanted} open files; raise `ulimit -n`, or lower it");
    }
}
