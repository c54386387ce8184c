//! Dry runs of scheduling: what a request would get, and each host's verdict on it. Nothing is
//! held.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::choose::{Rank, Search};
use super::filters::Filters;
use super::verdicts::VerdictCache;
use super::{Decision, Filter, HoldState, Ignored, Request, Scheduler, explain};
use crate::error::Result;

/// A host's capacity is counted only up to this many copies.
const MAX_COPIES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Forecast {
    /// The host of each copy that would fit.
    pub hosts: Vec<String>,
    pub evicted: Vec<String>,
    pub refusal: String,
    pub feasible_hosts: usize,
    /// The chosen hosts, then the other feasible hosts with the best first, then the hosts that
    /// refuse.
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    pub host: String,
    pub chosen: usize,
    pub capacity: usize,
    pub rank: Option<Rank>,
    /// Each filter's name, and its reason if it refuses.
    pub verdicts: Vec<(&'static str, Option<String>)>,
}

impl Scheduler {
    /// Forecasts the request. The rows cover every chosen host and up to `limit` others, which
    /// include refusing hosts if `all` is set.
    pub fn forecast(&mut self, request: &Request, limit: usize, all: bool) -> Forecast {
        // Scheduling adds the request to the mix before it chooses, so do the same and then restore
        // the mix.
        let (mix, cache) = (self.mix.clone(), std::mem::take(&mut self.cache));
        self.learn(request);
        let forecast = self.build_forecast(request, limit, all);
        (self.mix, self.cache) = (mix, cache);
        forecast
    }

    /// Schedules the request as if the holds `freed` were released. Call it only on a copy from
    /// `Placement::sketch`, because on success the changes stay for later calls.
    pub fn try_without(&mut self, request: Request, freed: &[&str]) -> Result<Decision> {
        let mut trial = self.clone();
        freed.iter().for_each(|id| trial.release(id));
        let decision = trial.schedule(request, crate::clock::now());
        decision.granted()?;
        *self = trial;
        Ok(decision)
    }

    /// Releases the cluster's holds but those that are `kept`. Call it only on a copy from `Placement::sketch`.
    pub fn release_all_but(&mut self, cluster: &str, kept: &BTreeSet<&str>) {
        let holds = self.board.holds.values();
        let others = holds.filter(|hold| hold.cluster == cluster && !kept.contains(&*hold.id));
        Vec::from_iter(others.map(|hold| hold.id.clone())).iter().for_each(|id| self.release(id));
    }

    /// Like [`Self::try_without`], as if every other cluster and caller had released its holds.
    pub fn try_alone(&mut self, request: Request) -> Result<Decision> {
        let others =
            self.board.holds.values().filter(|hold| {
                hold.cluster != request.cluster && hold.state != HoldState::Reserved
            });
        let others: Vec<String> = others.map(|hold| hold.id.clone()).collect();
        self.try_without(request, &others.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn build_forecast(&mut self, request: &Request, limit: usize, all: bool) -> Forecast {
        let (outcome, map) = (self.decide(request), self.board.map.clone());
        let mut chosen: BTreeMap<usize, usize> = BTreeMap::new();
        outcome
            .assignments
            .iter()
            .for_each(|assignment| *chosen.entry(assignment.host).or_default() += 1);

        let filters = Filters::new(request, &self.settings, request.ignored);
        let mut feasible = Search::new(&mut self.board, &self.mix, &mut self.cache, filters, None)
            .candidates(None, MAX_COPIES);
        feasible.sort_by_key(|(host, rank, _)| (*rank, *host));
        let found: HashMap<usize, _> =
            feasible.iter().map(|(host, rank, capacity)| (*host, (*rank, *capacity))).collect();
        let refusing = (0..map.hosts.len()).filter(|host| all && !found.contains_key(host));
        let others = feasible
            .iter()
            .map(|it| it.0)
            .chain(refusing)
            .filter(|host| !chosen.contains_key(host));
        let shown: Vec<usize> = chosen.keys().copied().chain(others.take(limit)).collect();

        let row = |host: &usize| Row {
            host: map.hosts[*host].name.clone(),
            chosen: chosen.get(host).copied().unwrap_or(0),
            capacity: found.get(host).map_or(0, |it| it.1),
            rank: found.get(host).map(|it| it.0),
            verdicts: Vec::new(),
        };
        let mut rows: Vec<Row> = shown.iter().map(row).collect();
        for (filter, name) in Filter::NAMED
            .into_iter()
            .filter(|(it, _)| *it != Filter::Quota && request.ignored.enforces(*it))
        {
            let (filters, mut cache) = (
                Filters::new(request, &self.settings, Ignored::all_but(filter)),
                VerdictCache::default(),
            );
            let mut alone = Search::new(&mut self.board, &self.mix, &mut cache, filters, None);
            for (row, host) in rows.iter_mut().zip(&shown) {
                let reason = alone
                    .evaluate(*host)
                    .err()
                    .map(|refusal| explain::reason(&alone.filters, refusal));
                row.verdicts.push((name, reason.map(|[of_one, _]| of_one)));
            }
        }
        Forecast {
            hosts: outcome
                .assignments
                .iter()
                .map(|assignment| map.hosts[assignment.host].name.clone())
                .collect(),
            evicted: outcome.victims,
            refusal: outcome.refusal,
            feasible_hosts: feasible.len(),
            rows,
        }
    }
}
