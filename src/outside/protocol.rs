//! The server's side of i-PI's protocol, with one client. Each message starts with a word padded to 12 bytes. Numbers
//! are f64 or i32 in the machine's byte order, and in atomic units.

use crate::io::units::{BOHR, HARTREE};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

/// Of the text that may follow the forces.
const MAX_EXTRA_BYTES: i32 = 64 << 20;

/// The edges of a rectangular cell, in nm. Frames go to its middle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell(pub [f64; 3]);

impl Default for Cell {
    fn default() -> Self {
        Self([2.0; 3])
    }
}

impl std::str::FromStr for Cell {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let edge = |text: &str| text.trim().parse().ok().filter(|edge| (0.1..=1e4).contains(edge));
        match text.split(',').map(edge).collect::<Vec<_>>()[..] {
            [Some(edge)] => Ok(Self([edge; 3])),
            [Some(a), Some(b), Some(c)] => Ok(Self([a, b, c])),
            _ => Err("expected one edge or three, from 0.1 to 10000 nm, such as 2.5 or 2,2,3"),
        }
    }
}

impl Cell {
    pub fn place(self, frame: &[f32]) -> impl Iterator<Item = f64> {
        frame.iter().zip(self.0.into_iter().cycle()).map(|(&x, edge)| f64::from(x) + 0.5 * edge)
    }
}

/// In kJ/mol and nm.
pub struct Answer {
    /// +∞ forbids the frame.
    pub energy: f64,
    pub forces: Vec<f32>,
}

pub(super) struct Fault {
    /// What a client did wrong, as the end of a sentence about it.
    pub text: String,
    /// Whether its frame may be the cause.
    pub may_be_frame: bool,
}

impl From<String> for Fault {
    fn from(text: String) -> Self {
        Self { text, may_be_frame: true }
    }
}

impl Fault {
    /// One that no frame causes.
    pub fn own(text: String) -> Self {
        Self { text, may_be_frame: false }
    }
}

fn broken(error: io::Error) -> Fault {
    Fault::from(match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => "went away".into(),
        _ => format!("could not be reached ({error})"),
    })
}

fn header(word: &str) -> Vec<u8> {
    format!("{word:<12}").into_bytes()
}

pub(super) struct Connection {
    socket: Socket,
    is_tcp: bool,
}

impl Connection {
    pub fn new(socket: Socket) -> io::Result<Self> {
        // An accepted socket inherits the listener's timeout.
        socket.set_read_timeout(None)?;
        let is_tcp = !socket.local_addr()?.is_unix();
        if is_tcp {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(Self { socket, is_tcp })
    }

    fn send(&self, bytes: &[u8]) -> Result<(), Fault> {
        (&self.socket).write_all(bytes).map_err(broken)
    }

    fn receive<T: bytemuck::Pod>(&self, count: usize) -> Result<Vec<T>, Fault> {
        // Clients write an answer in parts, and each would wait 40 ms for a delayed acknowledgement.
        if self.is_tcp {
            self.socket.set_tcp_quickack(true).map_err(broken)?;
        }
        let mut values = vec![T::zeroed(); count];
        (&self.socket).read_exact(bytemuck::cast_slice_mut(&mut values)).map(|()| values).map_err(broken)
    }

    /// Sends `message`, and gives the one of `replies` that comes back.
    fn ask(&self, message: &[u8], replies: &[&'static str]) -> Result<&'static str, Fault> {
        self.send(message)?;
        let found = self.receive::<u8>(12)?;
        replies.iter().copied().find(|reply| header(reply) == found).ok_or_else(|| {
            Fault::own(format!(
                "sent \"{}\" where i-PI's protocol has {}",
                found.escape_ascii(),
                replies.join(" or ")
            ))
        })
    }

    /// Waits until the client can take a frame.
    pub fn await_ready(&self) -> Result<(), Fault> {
        if self.ask(&header("STATUS"), &["READY", "NEEDINIT"])? == "NEEDINIT" {
            // Bead 0, and a text of one byte, since some clients take an empty one for a closed socket.
            let numbers = [0, 1].map(i32::to_ne_bytes).concat();
            self.ask(&[header("INIT"), numbers, b" ".into(), header("STATUS")].concat(), &["READY"])?;
        }
        Ok(())
    }

    pub fn evaluate(&self, cell: Cell, frame: &[f32]) -> Result<Answer, Fault> {
        let (atoms, mut message) = (frame.len() as i32 / 3, header("POSDATA"));
        for diagonal in [cell.0.map(|edge| edge / BOHR), cell.0.map(|edge| BOHR / edge)] {
            message
                .extend((0..9).flat_map(|at| if at % 4 == 0 { diagonal[at / 4] } else { 0.0 }.to_ne_bytes()));
        }
        message.extend(atoms.to_ne_bytes());
        message.extend(cell.place(frame).flat_map(|x| (x / BOHR).to_ne_bytes()));
        self.ask(&[message, header("STATUS")].concat(), &["HAVEDATA"])?;
        self.ask(&header("GETFORCE"), &["FORCEREADY"])?;

        let (energy, found) = (HARTREE * self.receive::<f64>(1)?[0], self.receive::<i32>(1)?[0]);
        if found != atoms {
            return Err(Fault::own(format!("sent forces on {found} atoms, and the system has {atoms}")));
        }
        // The virial follows the forces.
        let forces = self.receive::<f64>(frame.len() + 9)?.into_iter().take(frame.len());
        let forces: Vec<f32> = forces.map(|force| (force * HARTREE / BOHR) as f32).collect();
        let extra = self.receive::<i32>(1)?[0];
        if !(0..=MAX_EXTRA_BYTES).contains(&extra) {
            return Err(format!("announced {extra} further bytes, and the limit is {MAX_EXTRA_BYTES}").into());
        }
        self.receive::<u8>(extra as usize)?;
        match forces.iter().find(|force| !force.is_finite()) {
            _ if energy == f64::INFINITY => Ok(Answer { energy, forces: vec![0.0; frame.len()] }),
            _ if !energy.is_finite() => Err(format!("sent an energy of {energy}").into()),
            _ if energy == 0.0 => Err(String::from("sent an energy of exactly 0, as after a failure").into()),
            Some(force) => Err(format!("sent a force of {force}").into()),
            None => Ok(Answer { energy, forces }),
        }
    }

    /// Tells the client to end, and ends any wait for it.
    pub fn close(&self) {
        let _ = self.socket.set_nonblocking(true).and_then(|()| (&self.socket).write_all(&header("EXIT")));
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
