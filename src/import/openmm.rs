//! A `System` as OpenMM's `XmlSerializer` writes it. Its units are ours.

use crate::backend::MAX_ATOMS;
use crate::io::frames::Parsed;
use crate::io::text::{self, MAX_SETTINGS_BYTES, quote};
use crate::target::{Angle, Bond, COULOMB_FLOOR, Exception, Particle, Terms, Torsion};
use crate::{Error, Result};
use roxmltree::{Document, Node};
use std::path::Path;

/// The parser recurses.
const MAX_DEPTH: i64 = 32;
const VACUUM: &str = "createSystem(nonbondedMethod=NoCutoff)";

/// The elements within `node`'s child of this name.
fn items<'a>(node: Node<'a, 'a>, list: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children()
        .filter(move |child| child.has_tag_name(list))
        .flat_map(|list| list.children())
        .filter(Node::is_element)
}

fn at(node: Node, problem: String) -> String {
    format!("line {}: {problem}", node.document().text_pos_at(node.range().start).row)
}

fn attribute<T>(node: Node, name: &str, parse: fn(&str) -> Option<T>) -> Parsed<T> {
    let found = node.attribute(name).unwrap_or_default();
    parse(found.trim())
        .ok_or_else(|| at(node, format!("expected a number as `{name}`, found {}", quote(found))))
}

fn numbers<const N: usize>(node: Node, names: [&str; N]) -> Parsed<[f64; N]> {
    let all: Vec<f64> =
        names.iter().map(|name| attribute(node, name, text::number)).collect::<Parsed<_>>()?;
    Ok(std::array::from_fn(|at| all[at]))
}

fn atoms<const N: usize>(node: Node) -> Parsed<[usize; N]> {
    let all: Vec<usize> = (1..=N)
        .map(|at| attribute(node, &format!("p{at}"), |text| text.parse().ok()))
        .collect::<Parsed<_>>()?;
    Ok(std::array::from_fn(|at| all[at]))
}

fn add_nonbonded(force: Node, terms: &mut Terms) -> Parsed<()> {
    let refuse = |problem: &str| Err(at(force, format!("this NonbondedForce {problem}")));
    if force.attribute("method") != Some("0") {
        return refuse(&format!("has a cutoff or a periodic box; use {VACUUM}"));
    }
    if items(force, "ParticleOffsets").chain(items(force, "ExceptionOffsets")).next().is_some() {
        return refuse("has parameter offsets; set the parameters themselves with setParticleParameters");
    }
    if force.attribute("includeDirectSpace") == Some("0") {
        return refuse("leaves out its direct terms; use setIncludeDirectSpace(True)");
    }
    if terms.exceptions.is_some() {
        return refuse("is the second; keep one, with System.removeForce");
    }
    let particle = |node| {
        numbers(node, ["q", "sig", "eps"]).map(|[charge, sigma, epsilon]| Particle { charge, sigma, epsilon })
    };
    let particles: Vec<_> = items(force, "Particles").map(particle).collect::<Parsed<_>>()?;
    if particles.len() != terms.particles.len() {
        return refuse(&format!(
            "has {} particles, and the system has {}",
            particles.len(),
            terms.particles.len()
        ));
    }
    let exception = |node| {
        let [charge_product, sigma, epsilon] = numbers(node, ["q", "sig", "eps"])?;
        Ok(Exception { atoms: atoms(node)?, charge_product, sigma, epsilon })
    };
    (terms.particles, terms.exceptions) =
        (particles, Some(items(force, "Exceptions").map(exception).collect::<Parsed<_>>()?));
    Ok(())
}

fn add_force(force: Node, terms: &mut Terms) -> Parsed<()> {
    let kind = force.attribute("type").unwrap_or_default();
    let refuse = |advice: &str| {
        Err(at(force, format!("a force of the type {} is not supported; {advice}", quote(kind))))
    };
    if force.attribute("usesPeriodic") == Some("1") {
        return Err(at(
            force,
            format!("{} uses a periodic box; use setUsesPeriodicBoundaryConditions(False)", quote(kind)),
        ));
    }
    // Terms without stiffness would pass for bonds.
    let stiff = |list| items(force, list).filter(|node| numbers(*node, ["k"]) != Ok([0.0]));
    let is_empty =
        |list| force.children().any(|child| child.has_tag_name(list)) && items(force, list).next().is_none();
    match kind {
        "HarmonicBondForce" => stiff("Bonds").try_for_each(|node| {
            let [length, stiffness] = numbers(node, ["d", "k"])?;
            atoms(node).map(|atoms| terms.bonds.push(Bond { atoms, length, stiffness }))
        }),
        "HarmonicAngleForce" => stiff("Angles").try_for_each(|node| {
            let [angle, stiffness] = numbers(node, ["a", "k"])?;
            // Force fields round π upwards.
            let angle = if (angle - std::f64::consts::PI).abs() < 1e-3 {
                angle.min(std::f64::consts::PI)
            } else {
                angle
            };
            atoms(node).map(|atoms| terms.angles.push(Angle { atoms, angle, stiffness }))
        }),
        "PeriodicTorsionForce" => stiff("Torsions").try_for_each(|node| {
            let ([phase, stiffness], periodicity) =
                (numbers(node, ["phase", "k"])?, attribute(node, "periodicity", |text| text.parse().ok())?);
            atoms(node).map(|atoms| terms.torsions.push(Torsion { atoms, periodicity, phase, stiffness }))
        }),
        "NonbondedForce" => add_nonbonded(force, terms),
        // These move atoms, and have no energy.
        "CMMotionRemover" | "AndersenThermostat" => Ok(()),
        _ if ["Bonds", "Angles", "Torsions"].into_iter().any(is_empty) => Ok(()),
        _ if kind.contains("Barostat") => {
            refuse(&format!("it needs a periodic box, so leave it out and use {VACUUM}"))
        }
        _ if kind.contains("GB") => {
            refuse("leave out the implicit solvent's file, or use createSystem(implicitSolvent=None)")
        }
        _ => refuse(
            "take a force field of harmonic bonds and angles, periodic torsions and a NonbondedForce, such as amber14-all.xml, \
             or drop it with System.removeForce. --energy takes any energy from another program",
        ),
    }
}

fn parse(text: &str) -> Parsed<(Terms, Vec<f64>)> {
    let mut depth = 0;
    for tag in text.split('<').skip(1).filter(|tag| !tag.starts_with(['?', '!'])) {
        let is_single = tag
            .split_once('>')
            .is_some_and(|(inside, _)| inside.ends_with('/') && inside.matches('"').count() % 2 == 0);
        depth = 0.max(depth + if tag.starts_with('/') { -1 } else { i64::from(!is_single) });
        if depth > MAX_DEPTH {
            return Err(format!("its elements nest more than {MAX_DEPTH} deep"));
        }
    }
    let document =
        Document::parse(text.trim_start()).map_err(|problem| format!("expected XML, but {problem}"))?;
    let system = document.root_element();
    if !system.has_tag_name("System") {
        let found = quote(system.tag_name().name());
        return Err(format!(
            "expected a System, found {found}; write one with XmlSerializer.serialize(forcefield.createSystem(…))"
        ));
    }
    let count = items(system, "Particles").count();
    if count > MAX_ATOMS {
        return Err(format!(
            "expected a molecule or a cluster of up to {MAX_ATOMS} atoms, found {count}; bulk systems are out of scope"
        ));
    }
    if let Some(site) = items(system, "Particles").find(|particle| particle.first_element_child().is_some()) {
        return Err(at(site, "virtual sites are not supported; take a model without them, such as tip3p.xml, and skip addExtraParticles".into()));
    }
    if let Some(first) = items(system, "Constraints").next() {
        return Err(at(
            first,
            "constraints are not supported; use createSystem(constraints=None, rigidWater=False)".into(),
        ));
    }
    let mass = |node| match numbers(node, ["mass"])? {
        [mass] if mass > 0.0 => Ok(mass),
        _ => Err(at(
            node,
            "an atom without mass is fixed in space, which is not supported; use setParticleMass".into(),
        )),
    };
    let masses = items(system, "Particles").map(mass).collect::<Parsed<_>>()?;
    let mut terms = Terms {
        particles: vec![Particle { charge: 0.0, sigma: 0.0, epsilon: 0.0 }; count],
        bonds: Vec::new(),
        angles: Vec::new(),
        torsions: Vec::new(),
        exceptions: None,
        coulomb_floor: COULOMB_FLOOR,
    };
    items(system, "Forces").try_for_each(|force| add_force(force, &mut terms))?;
    terms.validate().map_err(|problem| problem.to_string()).map(|()| (terms, masses))
}

/// With each atom's mass.
pub(super) fn read(path: &Path) -> Result<(Terms, Vec<f64>)> {
    parse(&text::read(path, MAX_SETTINGS_BYTES)?).map_err(|problem| Error::file(path, problem))
}
