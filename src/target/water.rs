//! `water-N`: clusters of flexible TIP3P water, with atoms in the order O H H.

use super::{Angle, Bond, Molecules, Particle, Terms, Wall};
use crate::Result;
use crate::backend::MAX_ATOMS;
use crate::error::require;

const MAX_MOLECULES: usize = MAX_ATOMS / 3;
const TEMPERATURE: f64 = 200.0;

const OXYGEN: Particle = Particle { charge: -0.834, sigma: 0.315_075_240_657_512_4, epsilon: 0.635_968 };
const HYDROGEN: Particle = Particle { charge: 0.417, sigma: 0.0, epsilon: 0.0 };
const BOND: Bond = Bond { atoms: [0, 1], length: 0.09572, stiffness: 462_750.4 };
const ANGLE: Angle = Angle { atoms: [1, 0, 2], angle: 1.824_218_134_18, stiffness: 836.8 };
const COULOMB_FLOOR: f64 = 0.08;
const WALL_STIFFNESS: f64 = 1e4;

/// Between neighbouring oxygens of the starting frame, in nm.
const SPACING: f64 = 0.3;

pub(super) fn cluster(count: usize) -> Result<Molecules> {
    require!(
        (1..=MAX_MOLECULES).contains(&count),
        "there is no built-in system 'water-{count}': expected water-1 to water-{MAX_MOLECULES} \
         (at most {MAX_ATOMS} atoms)"
    );
    let oxygens: Vec<usize> = (0..count).map(|molecule| 3 * molecule).collect();
    let terms = Terms {
        particles: [OXYGEN, HYDROGEN, HYDROGEN].repeat(count),
        bonds: oxygens.iter().flat_map(|&o| [1, 2].map(|h| Bond { atoms: [o, o + h], ..BOND })).collect(),
        angles: oxygens.iter().map(|o| Angle { atoms: ANGLE.atoms.map(|atom| o + atom), ..ANGLE }).collect(),
        coulomb_floor: COULOMB_FLOOR,
    };
    let radius = 0.15 + 0.15 * (count as f64).cbrt();
    Ok(Molecules {
        name: format!("water-{count}"),
        temperature: TEMPERATURE,
        elements: ["O", "H", "H"].repeat(count).into_iter().map(String::from).collect(),
        force_field: terms.try_into()?,
        wall: Some(Wall { atoms: oxygens, radius, stiffness: WALL_STIFFNESS }),
        positions: lattice(count),
    })
}

/// Relaxed molecules on the `count` sites of a cubic lattice that are nearest its origin.
fn lattice(count: usize) -> Vec<[f64; 3]> {
    let mut sites: Vec<[i32; 3]> =
        (0..27).map(|site| [1, 3, 9].map(|stride| site / stride % 3 - 1)).collect();
    sites.sort_by_key(|site| site.iter().map(|step| step * step).sum::<i32>());
    let (sine, cosine) = (0.5 * ANGLE.angle).sin_cos();
    let (across, along) = (BOND.length * sine, BOND.length * cosine);
    let molecule = |site: &[i32; 3]| {
        let [x, y, z] = site.map(|step| SPACING * f64::from(step));
        [[x, y, z], [x + across, y + along, z], [x - across, y + along, z]]
    };
    sites[..count].iter().flat_map(molecule).collect()
}
