//! How Slurm's REST API writes a number that may be unset or infinite.

use serde::Serialize;

use crate::jobs::values::Amount;

#[derive(Serialize)]
pub struct Number {
    set: bool,
    infinite: bool,
    number: i64,
}

impl From<Amount> for Number {
    fn from(amount: Amount) -> Self {
        let (set, infinite) = (amount.get().is_some(), amount == Amount::Unlimited);
        Self { set, infinite, number: amount.get().unwrap_or(0) }
    }
}
