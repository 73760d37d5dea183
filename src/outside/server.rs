//! Deals frames out to any number of clients. Each has a thread, which tells the job's thread what happens.

use super::Address;
use super::address::Listener;
use super::protocol::{Answer, Cell, Connection, Fault};
use crate::error::require;
use crate::target::{Molecules, thermal_reach};
use crate::{Error, Progress, Result};
use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// A frame is given up once so many clients have failed on it, and a new client after so many strange energies.
const TRIES: u32 = 3;
const USUAL_ENERGIES: usize = 31;
/// How long a job that is to stop waits for the energies under way.
const GRACE: Duration = Duration::from_secs(20);
/// A client hangs if it keeps others idle for this long, and this many times as long as the slowest answer took.
const HANGING: (Duration, u32) = (Duration::from_secs(60), 20);

/// How a job gets its outside energies.
#[derive(Clone, Debug, Default)]
pub struct Service {
    /// Without one, they come from files.
    pub address: Option<Address>,
    pub cell: Cell,
}

impl Service {
    pub fn check(&self, system: &Molecules) -> Result<()> {
        let reach = system.start().into_iter().fold(0.0, |reach: f64, x| reach.max(x.abs()));
        let size = 2.0 * system.wall.as_ref().map_or(reach, |wall| reach.max(wall.radius));
        require!(
            self.cell.0.iter().all(|&edge| edge > size),
            "{} spans {size:.2} nm, and does not fit the cell {:?}; --cell is in nm",
            system.name,
            self.cell.0
        );
        Ok(())
    }
}

enum Event {
    Joined(Client),
    Answered(Answer),
    Failed(Fault),
}

struct Task {
    number: u64,
    frame: Vec<f32>,
    failures: u32,
}

struct Client {
    connection: Arc<Connection>,
    frames: Sender<Vec<f32>>,
    task: Option<(Task, Instant)>,
    /// Its energies so far, if all were far from the other clients'.
    strange: Option<u32>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.close();
    }
}

fn converse(connection: Arc<Connection>, cell: Cell, tell: impl Fn(Event)) {
    if let Err(fault) = connection.await_ready() {
        return tell(Event::Failed(Fault::own(fault.text)));
    }
    let (frames, inbox) = mpsc::channel();
    tell(Event::Joined(Client { connection: connection.clone(), frames, task: None, strange: Some(0) }));
    for frame in inbox {
        let ready = connection.await_ready().map_err(|fault| Fault::own(fault.text));
        match ready.and_then(|()| connection.evaluate(cell, &frame)) {
            Ok(answer) => tell(Event::Answered(answer)),
            Err(fault) => return tell(Event::Failed(fault)),
        }
    }
}

/// Numbers the clients from 1, for as long as the server is there.
fn accept(socket: &socket2::Socket, server: &Weak<()>, cell: Cell, events: &Sender<(u64, Event)>) {
    let mut count = 0;
    while server.strong_count() > 0 {
        match socket.accept().and_then(|(socket, _)| Connection::new(socket)) {
            Ok(connection) => {
                count += 1;
                let events = events.clone();
                let tell = move |event| drop(events.send((count, event)));
                // A client that gets no thread sees its connection close.
                let _ = std::thread::Builder::new().spawn(move || converse(connection.into(), cell, tell));
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            // Out of descriptors, until a client leaves.
            Err(_) => std::thread::sleep(TICK),
        }
    }
}

pub struct Server<'a> {
    listener: Listener,
    progress: &'a dyn Progress,
    events: Receiver<(u64, Event)>,
    clients: BTreeMap<u64, Client>,
    idle: VecDeque<u64>,
    /// Frames to send again, once the new ones have run out.
    again: VecDeque<Task>,
    given_up: Vec<u64>,
    slowest: Option<Duration>,
    /// The job's first energies in order of size, and how far from their median thermal motion stays.
    usual: Vec<f64>,
    reach: f64,
    _alive: Arc<()>,
}

impl<'a> Server<'a> {
    pub fn listen(
        address: &Address,
        cell: Cell,
        system: &Molecules,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let (listener, (sender, events), alive) = (Listener::open(address)?, mpsc::channel(), Arc::new(()));
        let start = || {
            let (socket, server) = (listener.socket.try_clone()?, Arc::downgrade(&alive));
            socket.set_read_timeout(Some(TICK))?;
            std::thread::Builder::new().spawn(move || accept(&socket, &server, cell, &sender))
        };
        start().map_err(Error::io(listener.name.as_ref()))?;
        let remark =
            if let Address::Tcp(_) = address { ", where anyone who can reach it may answer" } else { "" };
        progress.note(&format!("listening for i-PI clients on {}{remark}", listener.name));
        Ok(Self {
            listener,
            progress,
            events,
            clients: BTreeMap::new(),
            idle: VecDeque::new(),
            again: VecDeque::new(),
            given_up: Vec::new(),
            slowest: None,
            usual: Vec::new(),
            reach: thermal_reach(system),
            _alive: alive,
        })
    }

    /// Tells of an energy of this job, by which a new client with another one is known.
    pub fn expect(&mut self, energy: f64) {
        if energy.is_finite() && self.usual.len() < USUAL_ENERGIES {
            self.usual.insert(self.usual.partition_point(|&other| other < energy), energy);
        }
    }

    /// Passes each numbered frame with its answer to `take`, in any order, and advances the progress. It returns the
    /// numbers of those that it gave up.
    pub fn evaluate(
        &mut self,
        frames: impl Iterator<Item = Result<(u64, Vec<f32>)>>,
        mut take: impl FnMut(u64, &[f32], Answer) -> Result<()>,
    ) -> Result<Vec<u64>> {
        let (mut frames, mut stopped, mut alone) = (frames.peekable(), None, Some(Instant::now()));
        loop {
            if self.progress.stopping() {
                stopped.get_or_insert_with(Instant::now);
            }
            while stopped.is_none()
                && let Some(&id) = self.idle.front()
            {
                let new =
                    frames.next().transpose()?.map(|(number, frame)| Task { number, frame, failures: 0 });
                let Some(task) = new.or_else(|| self.again.pop_front()) else { break };
                let client = self.clients.get_mut(&id).expect("an idle client is known");
                // A thread that has ended has said so.
                let _ = client.frames.send(task.frame.clone());
                client.task = Some((task, Instant::now()));
                self.idle.pop_front();
            }
            let is_quiet = self.idle.len() == self.clients.len();
            if is_quiet && self.again.is_empty() && frames.peek().is_none() {
                return Ok(std::mem::take(&mut self.given_up));
            }
            if stopped.is_some_and(|since| is_quiet || since.elapsed() > GRACE) {
                return Err(Error::Stopped);
            }
            if !self.clients.is_empty() {
                alone = Some(Instant::now());
            } else if alone.take_if(|since| since.elapsed() > 10 * TICK).is_some() {
                self.progress.note(&format!("waiting for a client on {}", self.listener.name));
            }
            match self.events.recv_timeout(TICK) {
                Ok((id, Event::Joined(client))) => {
                    self.clients.insert(id, client);
                    self.idle.push_back(id);
                }
                Ok((id, Event::Answered(answer))) => {
                    if let Some(Task { number, frame, .. }) = self.admit(id, answer.energy) {
                        take(number, &frame, answer)?;
                        self.progress.advance(1);
                    }
                }
                // A client that was dropped here then finds its connection closed.
                Ok((id, Event::Failed(fault))) if !fault.may_be_frame || self.clients.contains_key(&id) => {
                    self.dismiss(id, fault)
                }
                Ok(_) => {}
                Err(_) => self.dismiss_hanging(),
            }
        }
    }

    /// The task that a client has answered, unless the answer is in doubt.
    fn admit(&mut self, id: u64, energy: f64) -> Option<Task> {
        let client = self.clients.get_mut(&id)?;
        let (task, began) = client.task.take()?;
        self.slowest = self.slowest.max(Some(began.elapsed()));
        self.idle.push_back(id);
        let usual = self.usual.get(self.usual.len() / 2).copied().unwrap_or(energy);
        let is_strange = energy.is_finite() && (energy - usual).abs() > self.reach;
        if let Some(count) = client.strange.as_mut().filter(|_| is_strange) {
            *count += 1;
            if *count == TRIES {
                let text = format!(
                    "sent energies near {energy:.0} kJ/mol, and this job's are near {usual:.0}; is it another method?"
                );
                self.dismiss(id, Fault::own(text));
            }
            self.retry(task, true);
            return None;
        }
        client.strange.take_if(|_| energy.is_finite());
        self.expect(energy);
        Some(task)
    }

    fn dismiss(&mut self, id: u64, Fault { text, may_be_frame }: Fault) {
        self.idle.retain(|&other| other != id);
        self.progress.note(&format!("dropped client {id}, which {text}"));
        if let Some((task, _)) = self.clients.remove(&id).and_then(|mut client| client.task.take()) {
            // Clients that have never answered say nothing of a frame.
            self.retry(task, may_be_frame && !self.usual.is_empty());
        }
    }

    fn retry(&mut self, mut task: Task, has_failed: bool) {
        task.failures += u32::from(has_failed);
        if task.failures < TRIES {
            return self.again.push_back(task);
        }
        self.progress.note(&format!("frame {} is given up, after {TRIES} tries", task.number));
        self.given_up.push(task.number);
    }

    fn dismiss_hanging(&mut self) {
        let Some(slowest) = self.slowest.filter(|_| !self.idle.is_empty()) else { return };
        let limit = HANGING.0.max(HANGING.1 * slowest);
        let hangs = |client: &Client| client.task.as_ref().is_some_and(|(_, began)| began.elapsed() > limit);
        if let Some((&id, _)) = self.clients.iter().find(|(_, client)| hangs(client)) {
            self.dismiss(id, format!("gave no answer in {} s", limit.as_secs()).into());
        }
    }
}
