//! The exact Wasserstein distance between two equally large sets of points.

use rayon::prelude::*;

/// The most points in a set. Their costs take 400 MB.
pub const MAX_MATCHED: usize = 10_000;
/// The least raise of a price, relative to the largest cost. The mean cost found is within that of the least.
const FINEST: f64 = 1e-10;
/// By this factor the least raise falls from one auction to the next.
const SHARPENING: f64 = 6.0;
const STRIP: usize = 16;

/// `W₂²`: the least mean of `|a − b|²` over all one-to-one matchings. NaN unless all points are finite.
pub fn squared_wasserstein(a: &[f64], b: &[f64], dim: usize) -> f64 {
    assert_eq!(a.len(), b.len(), "equally many points");
    let count = a.len() / dim;
    let cost = |i: usize, j: usize| -> f64 {
        a[i * dim..][..dim].iter().zip(&b[j * dim..][..dim]).map(|(a, b)| (a - b).powi(2)).sum()
    };
    if count == 0 || !a.iter().chain(b).all(|x| x.is_finite()) {
        return f64::NAN;
    }
    let partners = if dim == 1 { by_rank(a, b) } else { by_auction(count, cost) };
    partners.into_iter().map(|(i, j)| cost(i, j)).sum::<f64>() / count as f64
}

/// On a line, the best matching keeps the order.
fn by_rank(a: &[f64], b: &[f64]) -> Vec<(usize, usize)> {
    let order = |values: &[f64]| {
        let mut order: Vec<usize> = (0..values.len()).collect();
        order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
        order
    };
    order(a).into_iter().zip(order(b)).collect()
}

/// Bertsekas's auction: a point without a partner takes its cheapest, and raises that one's price until the
/// second cheapest would do as well. Each auction starts from the prices of a coarser one.
fn by_auction(count: usize, cost: impl Fn(usize, usize) -> f64 + Sync) -> Vec<(usize, usize)> {
    let largest = (0..count).map(|k| cost(0, k).max(cost(k, 0))).fold(f64::MIN_POSITIVE, f64::max);
    if count == 1 || largest.is_infinite() {
        return (0..count).zip(0..).collect();
    }
    let stride = count.next_multiple_of(STRIP);
    let mut costs = vec![f32::INFINITY; count * stride];
    costs.par_chunks_mut(stride).enumerate().for_each(|(i, row)| {
        row[..count].iter_mut().enumerate().for_each(|(j, out)| *out = (cost(i, j) / largest) as f32);
    });
    let (mut prices, mut owners, mut raise) = (vec![0.0; stride], Vec::new(), 0.1);
    while raise > FINEST {
        raise /= SHARPENING;
        owners = vec![None; count];
        let mut bidders: Vec<usize> = (0..count).collect();
        while let Some(bidder) = bidders.pop() {
            let (choice, margin) = cheapest(&costs[bidder * stride..][..stride], &prices);
            prices[choice] += margin + raise;
            bidders.extend(owners[choice].replace(bidder));
        }
    }
    owners.into_iter().flatten().zip(0..).collect()
}

/// The place of the least `cost + price`, and its lead over the second least.
fn cheapest(costs: &[f32], prices: &[f64]) -> (usize, f64) {
    let (mut choice, mut best, mut second) = (0, f64::INFINITY, f64::INFINITY);
    let strips = costs.as_chunks::<STRIP>().0.iter().zip(prices.as_chunks::<STRIP>().0);
    for (strip, (costs, prices)) in strips.enumerate() {
        let totals: [f64; STRIP] = std::array::from_fn(|k| f64::from(costs[k]) + prices[k]);
        // This test vectorises, and few strips pass it.
        if totals.iter().fold(false, |any, &total| any | (total < second)) {
            for (k, &total) in totals.iter().enumerate() {
                if total < best {
                    (choice, best, second) = (strip * STRIP + k, total, best);
                } else if total < second {
                    second = total;
                }
            }
        }
    }
    (choice, second - best)
}
