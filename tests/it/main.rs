//! Tests of the whole program, on real Slurm. They are one binary so that they link once.

mod accounting;
mod api;
mod bad_scripts;
mod campaign;
mod capacity;
mod cli;
mod clients;
mod clusters;
mod every_step;
mod every_update_step;
mod exposure;
mod failures;
mod harness;
mod healing;
mod isolation;
mod jobs;
mod machines;
mod orphans;
mod placement;
mod replicas;
mod scaling;
mod slurm_rest;
mod storage;
mod strict_host;
mod updates;
mod users;
