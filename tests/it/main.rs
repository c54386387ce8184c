//! Tests of the whole program, on real Slurm. They are one binary so that they link once.

mod api;
mod cli;
mod clients;
mod clusters;
mod every_step;
mod failures;
mod harness;
mod isolation;
mod machines;
mod placement;
