//! Derivatives by bookkeeping, so that the specification states each formula once and forwards only.

/// A number, and its place in a [`Trace`].
#[derive(Clone, Copy)]
pub struct Number {
    pub value: f64,
    place: usize,
}

/// For each number made, its derivatives by the numbers that it was made from.
#[derive(Default)]
pub struct Trace(Vec<Vec<(usize, f64)>>);

impl Trace {
    fn make(&mut self, value: f64, parents: Vec<(usize, f64)>) -> Number {
        self.0.push(parents);
        Number { value, place: self.0.len() - 1 }
    }

    pub fn inputs(&mut self, values: &[f64]) -> Vec<Number> {
        values.iter().map(|&value| self.make(value, Vec::new())).collect()
    }

    /// `Σ factor·x`.
    pub fn linear(&mut self, terms: &[(f64, Number)]) -> Number {
        self.make(
            terms.iter().map(|(c, x)| c * x.value).sum(),
            terms.iter().map(|(c, x)| (x.place, *c)).collect(),
        )
    }

    pub fn sum(&mut self, terms: &[Number]) -> Number {
        self.linear(&terms.iter().map(|&x| (1.0, x)).collect::<Vec<_>>())
    }

    /// `Σ a·b`.
    pub fn dot(&mut self, pairs: impl IntoIterator<Item = (Number, Number)>) -> Number {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let parents = pairs.iter().flat_map(|(a, b)| [(a.place, b.value), (b.place, a.value)]).collect();
        self.make(pairs.iter().map(|(a, b)| a.value * b.value).sum(), parents)
    }

    /// `f(x)`, with the derivative by a five-point difference.
    pub fn apply(&mut self, x: Number, f: impl Fn(f64) -> f64) -> Number {
        self.make(f(x.value), vec![(x.place, derivative(&f, x.value))])
    }

    pub fn sqrt(&mut self, x: Number) -> Number {
        self.make(x.value.sqrt(), vec![(x.place, 0.5 / x.value.sqrt())])
    }

    /// Every number's tangent, given those of some inputs.
    pub fn tangents(&self, seeds: impl IntoIterator<Item = (Number, f64)>) -> Derivatives {
        let mut all = self.seeded(seeds);
        for (place, parents) in self.0.iter().enumerate() {
            all[place] += parents.iter().map(|&(parent, slope)| slope * all[parent]).sum::<f64>();
        }
        Derivatives(all)
    }

    /// Every number's gradient, given those of some outputs.
    pub fn gradients(&self, seeds: impl IntoIterator<Item = (Number, f64)>) -> Derivatives {
        let mut all = self.seeded(seeds);
        for (place, parents) in self.0.iter().enumerate().rev() {
            parents.iter().for_each(|&(parent, slope)| all[parent] += slope * all[place]);
        }
        Derivatives(all)
    }

    fn seeded(&self, seeds: impl IntoIterator<Item = (Number, f64)>) -> Vec<f64> {
        let mut all = vec![0.0; self.0.len()];
        seeds.into_iter().for_each(|(number, seed)| all[number.place] += seed);
        all
    }
}

pub struct Derivatives(Vec<f64>);

impl Derivatives {
    pub fn of(&self, numbers: &[Number]) -> Vec<f64> {
        numbers.iter().map(|number| self.0[number.place]).collect()
    }
}

pub fn derivative(f: impl Fn(f64) -> f64, x: f64) -> f64 {
    let h = 1e-4;
    (8.0 * (f(x + h) - f(x - h)) - f(x + 2.0 * h) + f(x - 2.0 * h)) / (12.0 * h)
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}
