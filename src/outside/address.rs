//! Where the server listens.

use crate::{Error, Result};
use socket2::{Domain, SockAddr, Socket, Type};
use std::fs;
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// What i-PI's clients put before the name of a Unix socket.
const PREFIX: &str = "/tmp/ipi_";
const BACKLOG: i32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    /// `HOST:PORT`.
    Tcp(String),
}

impl std::str::FromStr for Address {
    type Err = String;

    /// `ipi`, `ipi:NAME`, `ipi:PATH` with a slash, or `ipi:HOST:PORT`.
    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (scheme, name) = text.split_once(':').unwrap_or((text, "boltzjump"));
        match name.rsplit_once(':') {
            _ if !scheme.eq_ignore_ascii_case("ipi") || name.is_empty() => {
                Err("expected none, ipi, ipi:NAME or ipi:HOST:PORT".into())
            }
            _ if name.contains('/') => Ok(Self::Unix(name.into())),
            None => Ok(Self::Unix(format!("{PREFIX}{name}").into())),
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(name.into()))
            }
            Some(_) => Err("expected a host and a port up to 65535, such as ipi:localhost:31415".into()),
        }
    }
}

/// Removes the socket that a killed server left, and refuses anything else.
fn clear(path: &Path) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    // A live server refuses the type of this connection, and never learns of it.
    let probe = Socket::new(Domain::UNIX, Type::DGRAM, None)?.connect(&SockAddr::unix(path)?);
    match found.file_type().is_socket()
        && probe.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        true => fs::remove_file(path),
        false => Err(io::Error::other("another server or another file has this name")),
    }
}

/// A listening socket. A Unix one loses its name when this is dropped.
pub(super) struct Listener {
    pub socket: Socket,
    /// For the user.
    pub name: String,
    path: Option<PathBuf>,
}

impl Listener {
    pub fn open(address: &Address) -> Result<Self> {
        let (opened, name) = match address {
            Address::Unix(path) => (Self::unix(path), path.display().to_string()),
            Address::Tcp(name) => (Self::tcp(name), name.clone()),
        };
        opened.and_then(|listener| listener.socket.listen(BACKLOG).map(|()| listener)).map_err(|error| {
            Error::Invalid(format!("cannot listen on {name}: {error}; choose another address with --energy"))
        })
    }

    fn unix(path: &Path) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        clear(path)?;
        socket.bind(&SockAddr::unix(path)?)?;
        let listener = Self { socket, name: path.display().to_string(), path: Some(path.into()) };
        // Nobody can connect before it listens.
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| listener)
    }

    fn tcp(name: &str) -> io::Result<Self> {
        // Most clients speak IPv4 alone.
        let address = name.to_socket_addrs()?.min_by_key(|address| address.is_ipv6());
        let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        let bound = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { socket, name: bound.to_string(), path: None })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}
