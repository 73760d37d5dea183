//! Draws samples of one water molecule with its built-in energy: `cargo run --release --example water [SAMPLES]`.

use boltzjump::{Accumulator, Callbacks, Estimate, Model, Options, Sampler};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let count = std::env::args().nth(1).map_or(Ok(10_000), |text| text.parse())?;
    let sampler = Sampler::new(&Model::open("water-1")?, Options::default())?;
    let (samples, mut sums) = (sampler.sample(0, 0..count, Callbacks::default())?, Accumulator::new(1)?);
    sums.add(&samples.log_weights, &samples.energies)?;
    let estimates = sums.estimates();
    for (name, Estimate { value, stderr }) in [("log Z ", estimates.log_z), ("energy", estimates.means[0])] {
        println!("{name} {value:.10} +- {stderr:.10}");
    }
    Ok(())
}
