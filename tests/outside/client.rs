//! An i-PI client of a force field, written apart from the server.

use crate::program::Scratch;
use boltzjump::internals::target::{Molecules, Target};
use std::io::{Read, Result, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const BOHR: f64 = 0.052_917_721_054_4;
pub const HARTREE: f64 = 2_625.499_639_479;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Vanishes,
    Garbage,
    NanEnergy,
    NanForce,
    WrongAtoms,
    HugeExtra,
}

#[derive(Clone)]
pub struct Client {
    /// Without a wall.
    pub system: Molecules,
    /// Added to each energy.
    pub offset: f64,
    pub gives_forces: bool,
    /// What it does after so many answers.
    pub fault: Option<(usize, Fault)>,
    /// The positions, in nm, that it and its clones have answered for.
    pub answered: Arc<Mutex<Vec<Vec<f64>>>>,
    pub cell: Arc<Mutex<Vec<f64>>>,
}

fn numbers<const N: usize>(stream: &mut impl Read, count: usize) -> Result<Vec<[u8; N]>> {
    let mut bytes = vec![0; N * count];
    stream.read_exact(&mut bytes).map(|()| bytes.as_chunks().0.to_vec())
}

fn floats(stream: &mut impl Read, count: usize) -> Result<Vec<f64>> {
    Ok(numbers(stream, count)?.into_iter().map(f64::from_ne_bytes).collect())
}

fn integer(stream: &mut impl Read) -> Result<usize> {
    Ok(i32::from_ne_bytes(numbers(stream, 1)?[0]) as usize)
}

impl Client {
    pub fn water(molecules: usize) -> Self {
        let system = Molecules { wall: None, ..Molecules::water(molecules).unwrap() };
        Self {
            system,
            offset: 0.0,
            gives_forces: true,
            fault: None,
            answered: Arc::default(),
            cell: Arc::default(),
        }
    }

    pub fn failing(&self, after: usize, fault: Fault) -> Self {
        Self { fault: Some((after, fault)), ..self.clone() }
    }

    pub fn count(&self) -> usize {
        self.answered.lock().unwrap().len()
    }

    /// How many answers were for a frame that had had one.
    pub fn repeats(&self) -> usize {
        let answered = self.answered.lock().unwrap();
        let bits = |frame: &Vec<f64>| Vec::from_iter(frame.iter().map(|x| x.to_bits()));
        answered.len() - answered.iter().map(bits).collect::<std::collections::BTreeSet<_>>().len()
    }

    /// Serves the scratch folder's `socket`, once it is there.
    pub fn start(&self, scratch: &Scratch) -> JoinHandle<()> {
        let (client, path) = (self.clone(), scratch.path("socket"));
        let attempt =
            || UnixStream::connect(&path).inspect_err(|_| thread::sleep(Duration::from_millis(5))).ok();
        let stream = (0..20_000).find_map(|_| attempt()).expect("the server never listened");
        thread::spawn(move || drop(client.serve(stream)))
    }

    pub fn serve(&self, mut stream: impl Read + Write) -> Result<()> {
        let (mut status, mut positions, mut answers) = (b"NEEDINIT    ", Vec::new(), 0);
        loop {
            match &numbers::<12>(&mut stream, 1)?[0] {
                b"STATUS      " => stream.write_all(status)?,
                b"INIT        " => {
                    let (_bead, length) = (integer(&mut stream)?, integer(&mut stream)?);
                    numbers::<1>(&mut stream, length)?;
                    status = b"READY       ";
                }
                b"POSDATA     " => {
                    assert_eq!(status, b"READY       ");
                    *self.cell.lock().unwrap() = floats(&mut stream, 18)?;
                    let atoms = integer(&mut stream)?;
                    positions = floats(&mut stream, 3 * atoms)?.into_iter().map(|x| x * BOHR).collect();
                    status = b"HAVEDATA    ";
                }
                b"GETFORCE    " => {
                    let fault = self.fault.filter(|&(after, _)| answers == after).map(|(_, fault)| fault);
                    match fault {
                        Some(Fault::Vanishes) => return Ok(()),
                        Some(_) => {}
                        None => self.answered.lock().unwrap().push(positions.clone()),
                    }
                    stream.write_all(&self.answer(&positions, fault))?;
                    // Some codes ask to be initialised before every frame.
                    (status, answers) =
                        (if answers % 7 == 0 { b"NEEDINIT    " } else { b"READY       " }, answers + 1);
                }
                b"EXIT        " => return Ok(()),
                other => panic!("the server sent {}", other.escape_ascii()),
            }
        }
    }

    fn answer(&self, positions: &[f64], fault: Option<Fault>) -> Vec<u8> {
        let (mut energy, mut forces) = ([0.0], vec![0.0; positions.len()]);
        self.system.evaluate(positions, &mut energy, self.gives_forces.then_some(&mut forces));
        let (mut atoms, mut extra) = (positions.len() as i32 / 3, 2);
        match fault {
            Some(Fault::Garbage) => return b"\x1b[2J HTTP/1.1 400".into(),
            Some(Fault::NanEnergy) => energy[0] = f64::NAN,
            Some(Fault::NanForce) => forces[1] = f64::NAN,
            Some(Fault::WrongAtoms) => atoms = i32::MAX,
            Some(Fault::HugeExtra) => extra = i32::MAX,
            Some(Fault::Vanishes) | None => {}
        }
        let mut bytes = b"FORCEREADY  ".to_vec();
        bytes.extend(((energy[0] + self.offset) / HARTREE).to_ne_bytes());
        bytes.extend(atoms.to_ne_bytes());
        bytes.extend(forces.iter().chain(&[0.0; 9]).flat_map(|force| (force * BOHR / HARTREE).to_ne_bytes()));
        bytes.extend(extra.to_ne_bytes());
        bytes.extend(b"{}");
        bytes
    }
}
