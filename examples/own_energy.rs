use boltzjump::{Accumulator, Fit, Options, Sampler, Source, System, Target, TargetError, fit};

/// Two atoms on a spring: U = 50·(r − 1)².
struct Spring;

impl Target for Spring {
    fn evaluate(&mut self, x: &[f64], u: &mut [f64], mut f: Option<&mut [f64]>) -> Result<(), TargetError> {
        for (i, x) in x.chunks(6).enumerate() {
            let d = [0, 1, 2].map(|k| x[k] - x[3 + k]);
            let r = d.iter().map(|d| d * d).sum::<f64>().sqrt();
            u[i] = 50.0 * (r - 1.0).powi(2);
            if let Some(f) = &mut f {
                let pull = d.map(|d| 100.0 * (r - 1.0) * d / r);
                f[6 * i..][..6].copy_from_slice([pull.map(|p| -p), pull].as_flattened());
            }
        }
        Ok(())
    }
}

fn main() -> boltzjump::Result<()> {
    let (system, start) = (System::new(2, 3, 1.0), [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    let fitted = fit(&system, Source::start(&start), Fit::default(), &mut Spring)?;
    let samples = Sampler::new(&fitted.model, Options::default())?.sample(0, 0..100_000, &mut Spring)?;
    let mut sums = Accumulator::new(1)?;
    sums.add(&samples.log_weights, &samples.energies)?;
    println!("{:#?}\nbias bound: {:?}", sums.estimates(), fitted.bias_bound);
    Ok(())
}
