//! An exact confidence limit on a rate of failure.

use statrs::function::beta::beta_reg;

const CONFIDENCE: f64 = 0.95;

/// The one-sided 95% Clopper–Pearson limit: the rate at which `failures` or fewer in `trials` would have
/// probability 5%. It is 1 if no trial succeeded.
pub fn clopper_pearson_upper(failures: u64, trials: u64) -> f64 {
    if failures >= trials {
        return 1.0;
    }
    // The chance of more failures than were seen is a regularised beta function, which rises with the rate.
    let (a, b) = (failures as f64 + 1.0, (trials - failures) as f64);
    let (mut low, mut high) = (failures as f64 / trials as f64, 1.0);
    while high - low > 1e-13 * high {
        let rate = 0.5 * (low + high);
        if beta_reg(a, b, rate) < CONFIDENCE {
            low = rate;
        } else {
            high = rate;
        }
    }
    high
}
