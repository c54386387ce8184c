//! Remembers, for each shape, whether each cohort can take it and at what cost.
//!
//! A placement changes one host, so a request judges only the cohorts that are new since its shape
//! was last asked for. The lists are flat, since every request reads through them.

use std::collections::HashMap;

use super::Ignored;
use super::board::Board;
use super::filters::{Filters, Refusal};
use super::policy::{Cost, policy_of};
use crate::cluster::shape::{Policy, Shape};

/// Past this many verdicts, of 26 bytes each, all are forgotten.
const MAX_VERDICTS: usize = 1 << 21;
/// The outcome of a cohort that can take the shape. Any other is one more than an index of `reasons`.
const FITS: u16 = 0;

#[derive(Clone, Default)]
pub struct VerdictCache(HashMap<(Shape, Policy, Ignored), Verdicts>);

/// One shape's verdicts, by cohort. That of a vacant cohort means nothing.
#[derive(Clone, Default)]
pub struct Verdicts {
    /// The newest cohort that has been judged.
    last_serial: u64,
    are_costs_stale: bool,
    outcomes: Vec<u16>,
    costs: Vec<Cost>,
    reasons: Vec<Refusal>,
}

impl VerdictCache {
    pub fn of(&mut self, filters: &Filters, cohorts: usize) -> &mut Verdicts {
        if self.0.len() * cohorts.max(1000) > MAX_VERDICTS {
            self.0.clear();
        }
        self.0
            .entry((filters.request.shape.clone(), policy_of(filters), filters.ignored))
            .or_default()
    }

    /// Costs follow the workload mix, and refusals do not.
    pub fn forget_costs(&mut self) {
        self.0.values_mut().for_each(|verdicts| verdicts.are_costs_stale = true);
    }
}

impl Verdicts {
    /// Brings the verdicts up to date. `judge` is given one host of each cohort that needs a new one.
    pub fn refresh(&mut self, board: &Board, judge: impl Fn(usize) -> Result<Cost, Refusal>) {
        if self.last_serial == board.last_serial && !self.are_costs_stale {
            return;
        }
        self.outcomes.resize(board.summaries.len(), FITS);
        self.costs.resize(board.summaries.len(), Cost::default());
        for (index, summary) in board.summaries.iter().enumerate() {
            if (summary.serial > self.last_serial || (self.are_costs_stale && self.fits(index)))
                && let Some(host) = board.cohorts[index].members.first()
            {
                self.set(index, judge(*host));
            }
        }
        (self.last_serial, self.are_costs_stale) = (board.last_serial, false);
    }

    fn set(&mut self, cohort: usize, verdict: Result<Cost, Refusal>) {
        match verdict {
            Ok(cost) => (self.outcomes[cohort], self.costs[cohort]) = (FITS, cost),
            Err(refusal) => {
                let known = self.reasons.iter().position(|it| *it == refusal);
                self.outcomes[cohort] = 1 + known.unwrap_or(self.reasons.len()) as u16;
                self.reasons.extend(known.is_none().then_some(refusal));
            }
        }
    }

    fn fits(&self, cohort: usize) -> bool {
        self.outcomes[cohort] == FITS
    }

    pub fn get(&self, cohort: usize) -> Result<Cost, Refusal> {
        match self.outcomes[cohort] {
            FITS => Ok(self.costs[cohort]),
            outcome => Err(self.reasons[usize::from(outcome) - 1]),
        }
    }

    /// Sums the hosts that refuse, by reason. `sizes` has each cohort's number of hosts.
    pub fn count_refusals(
        &self,
        sizes: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = (Refusal, usize)> {
        let mut sums = vec![0; self.reasons.len() + 1];
        self.outcomes
            .iter()
            .zip(sizes)
            .for_each(|(outcome, size)| sums[usize::from(*outcome)] += size);
        self.reasons.iter().copied().zip(sums.into_iter().skip(1)).filter(|(_, hosts)| *hosts > 0)
    }
}
