//! Random creates, updates, cancels and deletes, with jobs running and the server killed at random.
//!
//! The tests run a short one. `scripts/campaign` sets the length and the seed.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::harness::specs::{self, slurm};
use crate::harness::{World, eventually, setting};

struct Campaign {
    world: World,
    dice: TestRng,
    /// The jobs that were submitted to each live cluster and not yet checked.
    clusters: BTreeMap<String, Vec<String>>,
    tally: BTreeMap<String, u32>,
}

impl Campaign {
    fn roll(&mut self, sides: u32) -> u32 {
        self.dice.next_u32() % sides
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    fn random_spec(&mut self, id: &str) -> Value {
        let mut spec = specs::basic(id, 1 + self.roll(4));
        if self.roll(3) == 0 {
            spec = specs::with_other_compute(spec, "n2-standard-4");
        }
        spec = specs::with_startup(
            spec,
            ["", "", "true", "true", "sleep .1", "exit 1"][self.roll(6) as usize],
        );
        if self.roll(2) == 0 {
            spec = specs::with_nodeset(spec, "m", self.roll(3));
        }
        if self.roll(3) == 0 {
            spec = specs::with_bucket(spec, "data");
        }
        slurm(&mut spec)["loginNodes"]["count"] = json!(1 + self.roll(2));
        slurm(&mut spec)["prologBashScripts"] = json!(vec!["true"; self.roll(2) as usize]);
        spec
    }

    fn submit_jobs(&mut self, id: &str) {
        for _ in 0..1 + self.roll(4) {
            let (tenths, wide) = (self.roll(30), self.roll(2));
            let script = format!(
                "sbatch --parsable --no-requeue -o /dev/null -N1-{} --wrap 'srun sleep {}.{}'",
                1 + wide,
                tenths / 10,
                tenths % 10
            );
            let job = self.world.sh(id, &script).ok();
            self.clusters.get_mut(id).unwrap().push(job);
        }
    }

    /// Slurm forgets jobs after five minutes, so they are checked as they end.
    fn check_jobs(&mut self, id: &str) {
        let states = self.world.sh(id, "squeue -ah -t all -o '%i %T'").ok();
        let states: BTreeMap<_, _> =
            states.lines().filter_map(|line| line.split_once(' ')).collect();
        for job in self.clusters.insert(id.into(), Vec::new()).unwrap() {
            match states.get(&*job).copied() {
                Some("PENDING" | "RUNNING" | "COMPLETING") => {
                    self.clusters.get_mut(id).unwrap().push(job)
                }
                Some("COMPLETED") => self.count("jobs completed"),
                other => panic!("job {job} of {id} is {other:?}"),
            }
        }
    }

    fn one_operation(&mut self) {
        let id = format!("c{}", self.roll(3));
        let (spec, exists) = (self.random_spec(&id), self.clusters.contains_key(&id));
        if exists {
            self.submit_jobs(&id);
        }
        let operation = match exists {
            false => self.world.begin_create(&id, &spec),
            true if self.roll(6) > 0 => self.world.begin_update(&id, &spec),
            true => self.world.muster(&["cluster", "delete", &id, "--no-wait"]).ok(),
        };
        for _ in 0..self.roll(3) {
            let longest = [100, 400, 1500][self.roll(3) as usize];
            std::thread::sleep(Duration::from_millis(self.roll(longest).into()));
            if self.roll(4) == 0 {
                self.world.muster(&["operation", "cancel", &operation]);
            } else {
                let running = self.world.describe(&operation).get("endTime").is_none();
                self.count(if running {
                    "kills during an operation"
                } else {
                    "kills between operations"
                });
                self.world.restart();
            }
        }

        let ended = self.world.finish(&operation);
        let [verb, state] =
            ["verb", "state"].map(|field| ended[field].as_str().unwrap().to_lowercase());
        let error = ended["error"]["message"].as_str().unwrap_or_default();
        let is_meant = state != "failed" || error.contains("the startup script exited with code 1");
        assert!(is_meant && !error.contains("failed too"), "{ended:#}");
        match (&*verb, &*state) {
            ("create", "succeeded") => drop(self.clusters.insert(id, Vec::new())),
            ("delete", _) => drop(self.clusters.remove(&id)),
            _ => {}
        }
        self.count(format!("{verb} {state}"));
        Vec::from_iter(self.clusters.keys().cloned()).iter().for_each(|id| self.check_jobs(id));
    }

    fn wind_up(&mut self) {
        self.world.await_settled();
        for id in Vec::from_iter(self.clusters.keys().cloned()) {
            eventually("the jobs to end", || {
                self.check_jobs(&id);
                self.clusters[&id].is_empty().then_some(())
            });
            let nodesets = slurm(&mut self.world.get(&id))["nodeSets"].take();
            let wanted: usize = crate::harness::each(&nodesets, "staticNodeCount")
                .iter()
                .map(|it| it.parse().unwrap_or(0))
                .sum();
            assert_eq!(self.world.compute_nodes(&id).len(), wanted);
            assert_eq!(
                self.world.sh(&id, "sinfo -Nh -t idle -o %T").ok(),
                vec!["idle"; wanted].join("\n")
            );
            self.world.delete(&id);
        }
        self.world.assert_nothing_left();
    }
}

#[test]
fn no_job_is_killed_no_operation_sticks_and_nothing_leaks() {
    let seed = setting("MUSTER_CAMPAIGN_SEED", 1).to_le_bytes().repeat(4);
    let dice = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let mut campaign =
        Campaign { world: World::start(), dice, clusters: BTreeMap::new(), tally: BTreeMap::new() };
    for _ in 0..setting("MUSTER_CAMPAIGN_OPERATIONS", 15) {
        campaign.one_operation();
    }
    campaign.wind_up();
    assert!(campaign.tally.contains_key("kills during an operation"), "{:?}", campaign.tally);
    for (what, count) in campaign.tally {
        println!("{count:6} {what}");
    }
}
