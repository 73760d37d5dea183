//! The `bridge` sampler: each way, a jump and then noise. With `ε = t_0 < … < t_N = T`,
//!
//! ```text
//! down:  x_{n−1} ~ N(f(x_n, t_n, p_{n−1}),      t_{n−1}² − p_{n−1}²)      ε ≤ p_{n−1} < t_{n−1}
//! up:    x_n     ~ N(f(x_{n−1}, t_{n−1}, r_{n−1}),  t_n² − r_{n−1}²)      t_{n−1} ≤ r_{n−1} < t_n
//! ```
//!
//! The last step down jumps to ε and adds noise up to `p_0 ≤ r_0`, where the first step up starts.

use super::markov::{Kernel, Link, Markov, Mean, variance_between};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{BridgeStep, BridgeTimes, Model, Scaling};
use crate::nets::Network;
use std::sync::Arc;

pub fn bridge<'a, B: Backend>(
    backend: &'a B,
    model: &Model,
    times: &BridgeTimes,
    precision: Precision,
) -> Result<Markov<'a, B>> {
    times.validate()?;
    Ok(assemble(backend, model.network(backend, times.network, precision)?.into(), model.scaling, times))
}

pub(super) fn assemble<'a, B: Backend>(
    backend: &'a B,
    network: Arc<Network<B>>,
    scaling: Scaling,
    times: &BridgeTimes,
) -> Markov<'a, B> {
    // Jumps from t to s, and adds noise up to the level `end`.
    let kernel = |t: f64, s: f64, end: f64| {
        let (from, to) = (t.atan(), s.atan());
        let [alpha, beta] = times.network.coefficients((from, to));
        let mean = Mean {
            times: scaling.conditioning(backend, &[(from, to)]),
            to_network: from.cos(),
            on_input: alpha * from.cos() / to.cos(),
            on_field: beta / to.cos(),
        };
        Kernel { mean: Some(mean), variance: variance_between(end, s) }
    };
    let link = |(BridgeStep { down, low, up }, high)| Link {
        down: kernel(high, down, low),
        up: kernel(low, up, high),
    };
    Markov { backend, network, links: times.spans().map(link).collect() }
}
