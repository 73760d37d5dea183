//! The models that are timed: the shipped trimer, and networks of other sizes with random weights.

use boltzjump::internals::Space;
use boltzjump::internals::backend::{Graph, Length, Noise};
use boltzjump::internals::job::open_model;
use boltzjump::internals::model::{Model, Role, Route, Scaling, Trained};
use boltzjump::internals::nets::{Architecture, Design, Kind, Topology};
use boltzjump::internals::target::{PairPotential, Particles, System};
use half::f16;
use rand_distr::{Distribution, StandardNormal};

pub const SEED: u64 = 1;
const LAYERS: usize = 4;

#[derive(Clone, Copy)]
pub enum Subject {
    Shipped(&'static str),
    /// Atoms, dimensions and width.
    Random([usize; 3]),
}

/// The first two are the headline sizes, and nothing was tuned on the last two.
pub const SUBJECTS: [Subject; 9] = [
    Subject::Shipped("water-3"),
    Subject::Random([13, 3, 128]),
    Subject::Random([3, 3, 32]),
    Subject::Random([4, 2, 64]),
    Subject::Random([9, 3, 256]),
    Subject::Random([18, 3, 64]),
    Subject::Random([55, 3, 64]),
    Subject::Random([7, 3, 80]),
    Subject::Random([22, 3, 80]),
];

impl Subject {
    pub fn name(self) -> String {
        match self {
            Self::Shipped(name) => name.into(),
            Self::Random([atoms, 3, width]) => format!("{atoms}x{width}"),
            Self::Random([atoms, dim, width]) => format!("{atoms}x{width}-{dim}d"),
        }
    }

    /// With the route that it samples by.
    pub fn model(self) -> (Model, Route) {
        match self {
            Self::Shipped(name) => {
                let model = open_model(name.as_ref()).unwrap();
                let route = model.certificate(None).unwrap().route.clone();
                (model, route)
            }
            Self::Random([atoms, dim, width]) => {
                let model = random_model(Space { atoms, dim }, width);
                // One midpoint step in a weak field is a map that can be inverted.
                let route = Route { network: Role::Denoiser, angles: model.scaling.clock(1.0).grid(1) };
                (model, route)
            }
        }
    }
}

pub fn random_weights(design: &Design) -> Trained {
    // Heads and biases start at zero, where the output is zero whatever the other weights are.
    let (architecture, mut parameters) = (design.architecture, design.initial_parameters(SEED));
    let normals = StandardNormal.sample_iter(Noise { seed: SEED, draw: 0, first: 0 }.stream(0));
    let size = 0.05 / (design.space.atoms as f32 * (architecture.width as f32).sqrt());
    let zeros = parameters.iter_mut().filter(|x| **x == 0.0);
    zeros.zip(normals).for_each(|(x, normal): (_, f32)| *x = size * normal);
    Trained { architecture, route: None, parameters: parameters.into_iter().map(f16::from_f32).collect() }
}

fn random_model(space: Space, width: usize) -> Model {
    let (architecture, topology) =
        (Architecture { kind: Kind::Egnn, width, layers: LAYERS, attention: false }, topology(space));
    let trained = random_weights(&Design::egnn(architecture, &topology).unwrap());
    let potential = PairPotential::LennardJones { factor: 2.0 };
    let system = System::Particles(Particles { name: "cluster".into(), space, potential, temperature: 1.0 });
    Model {
        networks: [(Role::Denoiser, trained)].into(),
        ..Model::new(system, Scaling { length: 1.0, stiffest: 0.05 }, Some(topology))
    }
}

/// Two classes of atoms, and a class of edges for each ordered pair of them.
fn topology(space: Space) -> Topology {
    let atom_classes: Vec<u32> = (0..space.atoms).map(|atom| u32::from(atom % 3 != 0)).collect();
    let class = |i: usize, j: usize| if i == j { 0 } else { 2 * atom_classes[i] + atom_classes[j] };
    let edge_classes = (0..space.atoms.pow(2)).map(|k| class(k / space.atoms, k % space.atoms)).collect();
    let lengths = [(2.5, 0.4), (1.0, 0.3), (1.1, 0.3), (1.6, 0.3)];
    let lengths = lengths.map(|(mean, spread)| Length { mean, spread }).into();
    Topology { atom_classes, graph: Graph { space, edge_classes, lengths } }
}
