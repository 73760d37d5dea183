//! `water-N`: clusters of flexible TIP3P water, with atoms in the order O H H.

use super::{Angle, Bond, COULOMB_FLOOR, Molecules, Particle, Target, Terms, Wall};
use crate::Result;
use crate::backend::MAX_ATOMS;
use crate::error::require;
use crate::stats::Estimate;
use std::f64::consts::PI;

const MAX_MOLECULES: usize = MAX_ATOMS / 3;
const TEMPERATURE: f64 = 200.0;

const OXYGEN: Particle = Particle { charge: -0.834, sigma: 0.315_075_240_657_512_4, epsilon: 0.635_968 };
const HYDROGEN: Particle = Particle { charge: 0.417, sigma: 0.0, epsilon: 0.0 };
const BOND: Bond = Bond { atoms: [0, 1], length: 0.09572, stiffness: 462_750.4 };
const ANGLE: Angle = Angle { atoms: [1, 0, 2], angle: 1.824_218_134_18, stiffness: 836.8 };

/// One bar, in kJ/(mol·nm³).
const STANDARD_PRESSURE: f64 = 0.060_221_407_6;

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
        torsions: Vec::new(),
        exceptions: None,
        coulomb_floor: COULOMB_FLOOR,
    };
    Ok(Molecules {
        name: format!("water-{count}"),
        temperature: TEMPERATURE,
        elements: ["O", "H", "H"].repeat(count).into_iter().map(String::from).collect(),
        force_field: terms.try_into()?,
        outside: false,
        wall: Some(Wall::usual(oxygens, count)),
        labels: Vec::new(),
        isomer: Default::default(),
        positions: lattice(count),
    })
}

/// The integral of one molecule's density over its hydrogens' positions, by the midpoint rule.
fn log_monomer(thermal_energy: f64) -> f64 {
    const POINTS: usize = 10_000;
    let integral = |end: f64, (rest, stiffness): (f64, f64), measure: fn(f64) -> f64| {
        let density = |x: f64| measure(x) * (-0.5 * stiffness * (x - rest).powi(2) / thermal_energy).exp();
        let step = end / POINTS as f64;
        step * (0..POINTS).map(|point| density((point as f64 + 0.5) * step)).sum::<f64>()
    };
    let stretch = integral(2.0 * BOND.length, (BOND.length, BOND.stiffness), |length| length * length);
    (8.0 * PI * PI * stretch * stretch * integral(PI, (ANGLE.angle, ANGLE.stiffness), f64::sin)).ln()
}

impl Molecules {
    /// The standard free energy of forming a built-in cluster from its monomers, given its log Z.
    pub fn formation_free_energy(&self, log_z: Estimate) -> Option<Estimate> {
        let monomer =
            || Estimate { value: log_monomer(self.thermal_energy()) - 1.5 * 3f64.ln(), stderr: 0.0 };
        if self.outside { None } else { self.formation_from(log_z, monomer()) }
    }

    /// The same with any energy, given a monomer's log Z too.
    pub fn formation_from(&self, log_z: Estimate, monomer: Estimate) -> Option<Estimate> {
        let count = self.elements.len() / 3;
        cluster(count).ok().filter(|cluster| count > 1 && cluster.force_field == self.force_field)?;
        let (n, thermal_energy) = (count as f64, self.thermal_energy());
        let log_orders: f64 = (1..=count).map(|k| (k as f64).ln()).sum();
        // A volume of centred frames is `atoms^(−3/2)` times that with one atom held.
        let log_constant =
            1.5 * (3.0 * n).ln() + log_z.value - log_orders - n * (1.5 * 3f64.ln() + monomer.value);
        let value = log_constant + (n - 1.0) * (STANDARD_PRESSURE / thermal_energy).ln();
        Some(Estimate { value, stderr: log_z.stderr.hypot(n * monomer.stderr) }.times(-thermal_energy))
    }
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
