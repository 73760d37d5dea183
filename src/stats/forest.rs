//! Sums that come out the same, bit for bit, however their terms are divided among workers.
//!
//! The terms are the leaves of one binary tree. A worker sums whole subtrees, and two sums are added only when
//! they are siblings, so every division takes the same additions.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

pub trait Summand {
    /// Adds the terms that follow these.
    fn add(&mut self, later: &Self);
}

impl Summand for Vec<f32> {
    fn add(&mut self, later: &Self) {
        self.iter_mut().zip(later).for_each(|(sum, x)| *sum += x);
    }
}

/// A subtree: `2^level` terms, from a multiple of that number on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    first: u64,
    level: u32,
}

impl Node {
    /// The fewest nodes that make up `range`, in order.
    pub fn cover(mut range: Range<u64>) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let level = (range.end - range.start).checked_ilog2()?.min(range.start.trailing_zeros());
            let node = Self { first: range.start, level };
            range.start = node.range().end;
            Some(node)
        })
    }

    pub fn range(self) -> Range<u64> {
        self.first..self.first + self.terms()
    }

    pub fn terms(self) -> u64 {
        1 << self.level
    }

    pub fn sum<T: Summand + Send>(self, term: &(impl Fn(u64) -> T + Sync)) -> T {
        const PARALLEL_LEVEL: u32 = 13;
        let Some(level) = self.level.checked_sub(1) else { return term(self.first) };
        let half = |offset: u64| move || Self { first: self.first + offset, level }.sum(term);
        let (earlier, later) = (half(0), half(1 << level));
        let (mut sum, later) =
            if level >= PARALLEL_LEVEL { rayon::join(earlier, later) } else { (earlier(), later()) };
        sum.add(&later);
        sum
    }
}

/// Two sums share the term with this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overlap(pub u64);

/// The sums of some nodes, none of which are siblings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forest<T>(BTreeMap<u64, (Node, T)>);

impl<T> Default for Forest<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Summand> Forest<T> {
    pub fn insert(&mut self, mut node: Node, mut sum: T) -> Result<(), Overlap> {
        let before = self.0.range(..node.range().end).next_back().map(|(_, (other, _))| other.range());
        if let Some(other) = before.filter(|other| other.end > node.first) {
            return Err(Overlap(other.start.max(node.first)));
        }
        loop {
            let sibling = Node { first: node.first ^ node.terms(), ..node };
            let is_here = self.0.get(&sibling.first).is_some_and(|(other, _)| *other == sibling);
            let Some((_, mut other)) = is_here.then(|| self.0.remove(&sibling.first)).flatten() else {
                break;
            };
            if sibling.first < node.first {
                std::mem::swap(&mut sum, &mut other);
            }
            sum.add(&other);
            node = Node { first: node.first.min(sibling.first), level: node.level + 1 };
        }
        self.0.insert(node.first, (node, sum));
        Ok(())
    }

    pub fn merge(&mut self, other: Self) -> Result<(), Overlap> {
        other.into_nodes().try_for_each(|(node, sum)| self.insert(node, sum))
    }

    /// In order.
    pub fn into_nodes(self) -> impl DoubleEndedIterator<Item = (Node, T)> {
        self.0.into_values()
    }

    /// The parts of `range` that no node holds. No node may straddle its start.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut reached) = (Vec::new(), range.start);
        for (node, _) in self.0.range(range.clone()).map(|(_, entry)| entry) {
            gaps.push(reached..node.first);
            reached = node.range().end;
        }
        gaps.push(reached..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The sum of all nodes, from the last one back, as the tree adds them.
    pub fn total(self) -> Option<T> {
        self.into_nodes().rev().map(|(_, sum)| sum).reduce(|later, mut sum| {
            sum.add(&later);
            sum
        })
    }
}
