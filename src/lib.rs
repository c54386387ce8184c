//! Muster creates, changes and deletes real Slurm clusters on your own machines.
//!
//! This crate is a program. Its interfaces are the gRPC and REST APIs and the command line, and
//! `docs/architecture.md` is the map of its source.

mod agent;
mod api;
mod cli;
mod cluster;
mod config;
mod control;
mod data_dir;
mod document;
mod error;
mod faults;
mod jobs;
mod keeper;
mod keyed;
mod keys;
mod metrics;
mod nodes;
mod operation;
mod pb;
mod placement;
mod provider;
#[cfg(test)]
mod released;
#[cfg(test)]
mod seeded;
mod server;
mod slurm;
mod status;
mod steps;
mod storage;
mod store;
mod wait;
mod words;

pub use cli::main;
