//! Tests that need the Kubernetes to themselves. Their name sorts last, so the others run together first.

mod hosts;
mod outages;
