//! All the chains of a run, and the observables by which their mixing is judged.

use super::group::{Group, Standing, Tally, Trajectory};
use crate::io::{Journal, Parts};
use crate::stats::Mixing;
use crate::target::{LANES, Target, energies};
use crate::{Result, Space};
use rayon::prelude::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub const ENERGY: usize = 0;
pub const SQUARED_NORM: usize = 1;
const OBSERVABLES: usize = 5;

/// A trajectory, and how many of them separate the frames that are kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    pub trajectory: Trajectory,
    pub thinning: usize,
}

/// Groups draw their own random numbers and are read in order, so threads do not affect the result.
pub struct Chains<'a> {
    groups: Vec<Group<'a>>,
    target: &'a dyn Target,
    journal: &'a Journal<'a>,
    pub space: Space,
}

/// Frames and their observables, draw by draw and within a draw chain by chain.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub frames: Vec<f64>,
    observables: Vec<[f64; OBSERVABLES]>,
    chains: usize,
}

impl<'a> Chains<'a> {
    pub fn new(target: &'a dyn Target, standings: Vec<Standing>, journal: &'a Journal) -> Self {
        let groups = standings.into_iter().map(|standing| Group::at(target, standing)).collect();
        Self { groups, target, journal, space: target.space() }
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.groups.iter().map(Group::standing).collect()
    }

    /// Moves the chains by `work`, or else to where the journal has them after it.
    pub fn step<T: Serialize + DeserializeOwned>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let (value, standings) = self.journal.step("chains", || Ok((work(self), self.standings())))?;
        *self = Self::new(self.target, standings, self.journal);
        Ok(value)
    }

    pub fn count(&self) -> usize {
        self.groups.len() * LANES
    }

    /// The energy of the first chain.
    pub fn energy(&self) -> f64 {
        self.groups[0].energies()[0]
    }

    /// Forks the present groups in turn until there are `groups`.
    pub fn grow(&mut self, groups: usize) {
        let parents = self.groups.len();
        for child in parents..groups {
            let fork = self.groups[child % parents].fork();
            self.groups.push(fork);
        }
    }

    pub fn tally(&self) -> Tally {
        self.groups.iter().fold(Tally::default(), |sum, group| Tally {
            proposals: sum.proposals + group.tally.proposals,
            accepted: sum.accepted + group.tally.accepted,
            energy_calls: sum.energy_calls + group.tally.energy_calls,
        })
    }

    /// The mean probability of acceptance since `earlier` was tallied.
    pub fn acceptance_since(&self, earlier: Tally) -> f64 {
        let now = self.tally();
        (now.accepted - earlier.accepted) / (now.proposals - earlier.proposals) as f64
    }

    /// Moves every chain along `count` trajectories.
    pub fn advance(&mut self, trajectory: Trajectory, count: usize) {
        self.groups.par_iter_mut().for_each(|group| (0..count).for_each(|_| group.advance(trajectory)));
    }

    /// The same at `heat` times the temperature.
    pub fn advance_heated(&mut self, trajectory: Trajectory, count: usize, heat: f64) {
        let thermal_energy = heat * self.target.thermal_energy();
        self.groups
            .par_iter_mut()
            .for_each(|group| (0..count).for_each(|_| _ = group.follow(trajectory, thermal_energy)));
    }

    /// A record of these chains that starts with `frames`.
    pub fn record_of(&self, frames: Vec<f64>) -> Record {
        let states = frames.par_chunks_exact(self.space.coordinates()).zip(energies(self.target, &frames));
        let observables = states.map(|(frame, energy)| observe(self.space, frame, energy)).collect();
        Record { frames, observables, chains: self.count() }
    }

    /// Adds to `record` until it has `draws` frames of every chain. `grown` gets its frames before and after each part.
    pub fn record(
        &mut self,
        record: &mut Record,
        (pace, draws): (Pace, usize),
        grown: impl Fn(usize, usize),
    ) -> Result<()> {
        let mut parts = Parts::new((record.count() / self.count()) as u64..draws as u64, 1);
        record
            .frames
            .reserve_exact((draws * self.count()).saturating_sub(record.count()) * self.space.coordinates());
        while let Some((part, standings)) = self
            .journal
            .part("draws", &mut parts, |draws| Ok((self.draw(pace, draws.count()), self.standings())))?
        {
            *self = Self::new(self.target, standings, self.journal);
            grown(record.count(), record.count() + part.count());
            record.frames.extend(part.frames);
            record.observables.extend(part.observables);
        }
        Ok(())
    }

    /// A record of `draws` new frames of every chain.
    pub fn pilot(&mut self, pace: Pace, draws: usize) -> Result<Record> {
        let mut record = self.record_of(Vec::new());
        self.record(&mut record, (pace, draws), |_, _| ()).map(|()| record)
    }

    fn draw(&mut self, pace: Pace, draws: usize) -> Record {
        let (space, chains) = (self.space, self.count());
        let mut frames = vec![0.0; draws * chains * space.coordinates()];
        let mut observables = vec![[0.0; OBSERVABLES]; draws * chains];
        let mut slots: Vec<Vec<_>> = self.groups.iter().map(|_| Vec::with_capacity(draws)).collect();
        let pieces =
            frames.chunks_exact_mut(LANES * space.coordinates()).zip(observables.as_chunks_mut::<LANES>().0);
        for (index, piece) in pieces.enumerate() {
            slots[index % self.groups.len()].push(piece);
        }
        self.groups.par_iter_mut().zip(slots).with_max_len(1).for_each(|(group, slots)| {
            for (frames, observables) in slots {
                (0..pace.thinning).for_each(|_| group.advance(pace.trajectory));
                group.copy_frames(frames);
                let states = frames.chunks_exact(space.coordinates()).zip(group.energies());
                for (values, (frame, energy)) in observables.iter_mut().zip(states) {
                    *values = observe(space, frame, energy);
                }
            }
        });
        Record { frames, observables, chains }
    }
}

impl Record {
    pub fn count(&self) -> usize {
        self.observables.len()
    }

    pub fn values(&self, observable: usize) -> Vec<f64> {
        self.observables.iter().map(|values| values[observable]).collect()
    }

    /// For each observable.
    pub fn mixing(&self) -> Vec<Mixing> {
        (0..OBSERVABLES).into_par_iter().map(|index| Mixing::of(&self.values(index), self.chains)).collect()
    }
}

/// The energy; the squared norm; the elongation `tr(G²)/tr(G)²` of the gyration tensor `G`, which tells
/// rings from chains; the sum of inverse distances, which counts contacts; and `G_xy`, which follows the
/// orientation. None depends on how like atoms are labelled. A point has its ends and its sum for the last three.
fn observe(space: Space, frame: &[f64], energy: f64) -> [f64; OBSERVABLES] {
    let atoms = frame.chunks_exact(space.dim);
    let gyration = |a: usize, b: usize| atoms.clone().map(|atom| atom[a] * atom[b]).sum::<f64>();
    let squared_norm: f64 = frame.iter().map(|x| x * x).sum();
    if space.is_point() {
        return [energy, squared_norm, frame[0], frame[frame.len() - 1], frame.iter().sum()];
    }
    let squared_gyration: f64 =
        (0..space.dim).flat_map(|a| (0..space.dim).map(move |b| gyration(a, b).powi(2))).sum();
    let mut contacts = 0.0;
    for (i, a) in atoms.clone().enumerate() {
        for b in atoms.clone().take(i) {
            contacts += a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt().recip();
        }
    }
    [energy, squared_norm, squared_gyration / squared_norm.powi(2), contacts, gyration(0, 1)]
}
