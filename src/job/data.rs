//! A user's frames of a system: read, made whole, thinned, and checked against it.

use super::corpus::effective;
use super::distance::thinned;
use super::frames::{MIN_FRAMES, require_array};
use crate::import::Mender;
use crate::io::frames::{self, Expected, Parsed};
use crate::stats::Mixing;
use crate::target::{Bond, Molecules, System, Target, energies, forces, thermal_reach};
use crate::{Error, Result};
use nalgebra::Vector3;
use std::path::Path;

/// The frames that a temperature is measured on.
const CHECKED_FRAMES: usize = 4000;
/// A long time step and XTC's rounding heat the bonds by up to this share.
const TEMPERATURE_SLACK: f64 = 0.15;
/// No thermal motion changes a bond by this factor.
const BROKEN: f64 = 1.5;

#[derive(Default)]
pub struct Kept {
    /// In the system's unit, and not centred.
    pub frames: Vec<f64>,
    /// Empty unless each frame has some.
    pub forces: Vec<f64>,
    /// Whether they are known to be a model's samples.
    pub is_drawn: bool,
    /// One frame in so many was kept.
    pub spacing: u64,
}

/// Keeps the first of every two frames.
fn halve(values: &mut Vec<f64>, n: usize) {
    let count = (values.len() / n).div_ceil(2);
    (1..count).for_each(|frame| values.copy_within(2 * frame * n..(2 * frame + 1) * n, frame * n));
    values.truncate(count * n);
}

/// All frames or else evenly spaced ones, of which there are over half of `most`.
pub fn read_kept(system: &System, path: &Path, most: usize) -> Result<Kept> {
    let (molecules, n) = (system.molecules().ok(), system.space().coordinates());
    if molecules.is_none() {
        require_array(path)?;
    }
    let mender = molecules.map(|own| Mender::new(&own.bonding()));
    let expected = Expected {
        space: Some(system.space()),
        elements: molecules.map_or(Vec::new(), |own| own.elements.clone()),
    };
    let is_drawn = path.ends_with("positions.npy") && path.with_file_name("run.json").exists();
    let mut kept = Kept { is_drawn, spacing: 1, ..Kept::default() };
    frames::read_each(path, expected, |frame| {
        if frame.number % kept.spacing == 0 && kept.frames.len() / n == most {
            [&mut kept.frames, &mut kept.forces].into_iter().for_each(|values| halve(values, n));
            kept.spacing *= 2;
        }
        if frame.number % kept.spacing == 0 {
            mender.iter().for_each(|mender| mender.mend(&mut frame.positions, frame.cell));
            kept.frames.extend(&frame.positions);
            kept.forces.extend(&frame.forces);
            kept.is_drawn |= frame.number == 0 && frame.is_drawn();
        }
        Ok(())
    })?;
    if kept.forces.len() != kept.frames.len() {
        kept.forces = Vec::new();
    }
    Ok(kept)
}

/// In the system's unit, and not centred.
pub fn read_frames(system: &System, path: &Path) -> Result<Vec<f64>> {
    read_kept(system, path, usize::MAX).map(|kept| kept.frames)
}

/// Centred.
pub fn read_centred(system: &System, path: &Path) -> Result<Vec<f64>> {
    let mut frames = read_frames(system, path)?;
    system.space().centre(&mut frames);
    Ok(frames)
}

/// Centred frames that may be of the system in equilibrium.
pub fn read_checked(system: &System, path: &Path, most: usize) -> Result<Kept> {
    let mut kept = read_kept(system, path, most.max(2 * MIN_FRAMES))?;
    system.space().centre(&mut kept.frames);
    let check = || {
        let (count, molecules) = (kept.frames.len() / system.space().coordinates(), system.molecules().ok());
        if count < MIN_FRAMES {
            return Err(format!("training needs at least {MIN_FRAMES} frames, and this file has {count}"));
        }
        molecules.map_or(Ok(()), |molecules| kept.check_shapes(molecules))?;
        let (Ok(target), Some(start)) = (system.target(), system.start()) else { return Ok(()) };
        kept.check_energies(system, target, &start)?;
        molecules.map_or(Ok(()), |molecules| kept.check_temperature(molecules))
    };
    check().map_err(|problem| Error::file(path, problem)).map(|()| kept)
}

fn offset(frame: &[f64], [a, b]: [usize; 2]) -> Vector3<f64> {
    Vector3::from_fn(|axis, _| frame[3 * b + axis] - frame[3 * a + axis])
}

impl Kept {
    fn name(&self, row: usize) -> String {
        format!("frame {} (from 0)", row as u64 * self.spacing)
    }

    /// What needs no energy: the unit, the order, constraints and the isomer.
    fn check_shapes(&self, system: &Molecules) -> Parsed<()> {
        let (frames, bonds) =
            (self.frames.chunks_exact(system.space().coordinates()), &system.force_field.terms().bonds);
        let is_whole = |ratio: &f64| (BROKEN.recip()..BROKEN).contains(ratio);
        for (row, frame) in frames.clone().enumerate() {
            let ratios = || bonds.iter().map(|bond| offset(frame, bond.atoms).norm() / bond.length);
            let Some((broken, ratio)) = bonds.iter().zip(ratios()).find(|(_, ratio)| !is_whole(ratio)) else {
                continue;
            };
            let ([a, b], name) = (broken.atoms, self.name(row));
            return Err(match ratios().all(|other| (other / ratio - 1.0).abs() < 0.2) {
                true => format!(
                    "all bonds of {name} are {ratio:.2} times their length; check the unit (nm in .npy, GRO and XTC, and otherwise ångström)"
                ),
                false => format!(
                    "atoms {a} and {b} are bonded, and {:.3} nm apart in {name}; check the order of the atoms ({}), and that a \
                     frame which a periodic box splits comes with that box",
                    ratio * broken.length,
                    system.elements.join(" ")
                ),
            });
        }
        let bonding = system.bonding();
        for &Bond { atoms, stiffness, .. } in
            bonds.iter().filter(|bond| bonding.neighbours[bond.atoms[0]].contains(&bond.atoms[1]))
        {
            let lengths =
                Vec::from_iter(frames.clone().take(CHECKED_FRAMES).map(|frame| offset(frame, atoms).norm()));
            if Mixing::of(&lengths, 1).variance < 0.07 * system.thermal_energy() / stiffness {
                let [a, b] = atoms;
                return Err(format!(
                    "the bond of atoms {a} and {b} hardly vibrates; the frames must come from a flexible model, without constraints, at {} K",
                    system.temperature
                ));
            }
        }
        match frames.clone().position(|frame| !system.isomer.holds(frame)) {
            Some(row) => Err(format!(
                "{} is another stereoisomer than the system's structure; --free-bonds allows both cis and trans",
                self.name(row)
            )),
            None => Ok(()),
        }
    }

    /// Refuses a frame that no thermal motion reaches.
    fn check_energies(&self, system: &System, target: &dyn Target, start: &[f64]) -> Parsed<()> {
        let (limit, energies) =
            (energies(target, start)[0] + thermal_reach(target), energies(target, &self.frames));
        let Some(row) = energies.iter().position(|energy| energy.is_nan() || *energy > limit) else {
            return Ok(());
        };
        let (unit, advice) = match system.molecules() {
            Ok(_) => (
                " kJ/mol",
                "the order of the atoms, and that no molecule has left the cluster or is split from it by a periodic box",
            ),
            Err(_) => ("", "the unit, and that the frames are of this system"),
        };
        Err(format!(
            "{} has an energy of {:.3e}{unit}, which {system} does not reach; check {advice}",
            self.name(row),
            energies[row]
        ))
    }

    /// In equilibrium, `⟨B·∇U⟩ = kT·⟨∇·B⟩` for any field `B`. Here it moves each bond's atoms by its stretch or,
    /// without bonds, all atoms outwards.
    fn check_temperature(&self, system: &Molecules) -> Parsed<()> {
        let (space, bonds) = (system.space(), &system.force_field.terms().bonds);
        let frames =
            thinned(&self.frames, space, CHECKED_FRAMES.min(self.frames.len() / space.coordinates()));
        let (forces, mut divergence, n) = (forces(system, &frames), 0.0, space.coordinates());
        let work = |(frame, forces): (&[f64], &[f64])| {
            if bonds.is_empty() {
                divergence += space.freedoms() as f64;
                return -frame.iter().zip(forces).map(|(x, force)| x * force).sum::<f64>();
            }
            let term = |bond: &Bond| {
                let along = offset(frame, bond.atoms);
                let strain = 1.0 - bond.length / along.norm();
                divergence += 2.0 + 4.0 * strain;
                -strain * along.dot(&offset(forces, bond.atoms))
            };
            bonds.iter().map(term).sum::<f64>()
        };
        let works = Vec::from_iter(frames.chunks_exact(n).zip(forces.chunks_exact(n)).map(work));
        let (count, unit) = (works.len() as f64, divergence * system.thermal_energy());
        let (ratio, error) = (
            works.iter().sum::<f64>() / unit,
            count * (Mixing::of(&works, 1).variance / effective(&works)).sqrt() / unit,
        );
        match (ratio - 1.0).abs() > TEMPERATURE_SLACK + 4.0 * error {
            true => Err(format!(
                "its atoms vibrate as at {:.0} K, and the system is at {} K; check --temperature, and that the frames are of this force field",
                ratio * system.temperature,
                system.temperature
            )),
            false => Ok(()),
        }
    }
}
