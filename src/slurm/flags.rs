//! The words of a node's state that Muster acts on, a bit for each.

pub const IDLE: u16 = 1 << 0;
pub const MIXED: u16 = 1 << 1;
pub const ALLOCATED: u16 = 1 << 2;
pub const NOT_RESPONDING: u16 = 1 << 3;
pub const POWERED_DOWN: u16 = 1 << 4;
pub const POWERING_DOWN: u16 = 1 << 5;
pub const POWERING_UP: u16 = 1 << 6;
pub const POWER_DOWN: u16 = 1 << 7;
pub const COMPLETING: u16 = 1 << 8;
pub const RESERVED: u16 = 1 << 9;
pub const MAINTENANCE: u16 = 1 << 10;
pub const DRAIN: u16 = 1 << 11;
pub const DOWN: u16 = 1 << 12;
pub const INVALID_REG: u16 = 1 << 13;
pub const FAIL: u16 = 1 << 14;

/// Reads a state such as `idle+drain`.
pub fn parse(state: &str) -> u16 {
    let flag = |word: &str| match word.trim_end_matches('*') {
        "idle" => IDLE,
        "mixed" => MIXED,
        "allocated" => ALLOCATED,
        "not_responding" => NOT_RESPONDING,
        "powered_down" => POWERED_DOWN,
        "powering_down" => POWERING_DOWN,
        "powering_up" => POWERING_UP,
        "power_down" => POWER_DOWN,
        "completing" => COMPLETING,
        "reserved" => RESERVED,
        "maintenance" | "maint" => MAINTENANCE,
        "drain" => DRAIN,
        "down" => DOWN,
        "invalid_reg" => INVALID_REG,
        "fail" => FAIL,
        _ => 0,
    };
    state.split('+').fold(0, |flags, word| flags | flag(word))
}
