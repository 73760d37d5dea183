//! The exact Wasserstein distance between two equally large sets of points.

use rayon::prelude::*;

/// The most points in a set. Their costs take 400 MB.
pub const MAX_MATCHED: usize = 10_000;
/// The mean cost found is within the last auction's least raise of the least possible. That is this share of
/// the mean itself, as fine as the costs are stored, or else the second share of the largest cost.
const FINEST: [f64; 2] = [1e-7, 1e-30];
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
    let (mut prices, mut raise) = (vec![0.0_f64; stride], 0.1);
    loop {
        raise /= SHARPENING;
        let (mut owners, mut bidders) = (vec![None; count], Vec::from_iter(0..count));
        while let Some(bidder) = bidders.pop() {
            let (choice, margin) = cheapest(&costs[bidder * stride..][..stride], &prices);
            prices[choice] = (prices[choice] + margin + raise).max(prices[choice].next_up());
            bidders.extend(owners[choice].replace(bidder));
        }
        let partners: Vec<(usize, usize)> = owners.into_iter().flatten().zip(0..).collect();
        let mean =
            partners.iter().map(|&(i, j)| f64::from(costs[i * stride + j])).sum::<f64>() / count as f64;
        if mean == 0.0 || raise < (FINEST[0] * mean).max(FINEST[1]) {
            return partners;
        }
        // Only differences count, and small prices keep more of their digits.
        let mut sorted = prices[..count].to_vec();
        let median = *sorted.select_nth_unstable_by(count / 2, f64::total_cmp).1;
        prices.iter_mut().for_each(|price| *price -= median);
    }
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
