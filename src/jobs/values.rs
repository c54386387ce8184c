//! The value types of a job's fields, and parsers for how Slurm's commands print them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    #[default]
    Unset,
    Unlimited,
    #[serde(untagged)]
    Is(i64),
}

impl Amount {
    pub fn get(self) -> Option<i64> {
        if let Self::Is(number) = self { Some(number) } else { None }
    }
}

/// How a script ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub code: u8,
    pub signal: u8,
}

pub fn text(printed: &str) -> String {
    if printed == "(null)" { "" } else { printed }.into()
}

/// Like [`text`], but also reads `N/A` as empty. Use it only for values that users do not choose,
/// since a user's text could really be `N/A`.
pub fn word(printed: &str) -> String {
    if ["N/A", "n/a", "NA"].contains(&printed) { String::new() } else { text(printed) }
}

/// Parses a resource list. Slurm 22.05 writes `gres:gpu:2` where later versions write `gres/gpu:2`.
pub fn resources(printed: &str) -> String {
    word(printed).replace("gres:", "gres/")
}

/// Parses the name from `NAME(NUMBER)`.
pub fn name(printed: &str) -> String {
    printed.split('(').next().unwrap_or_default().into()
}

pub fn flag(printed: &str) -> bool {
    printed == "1"
}

/// Parses a 32-bit amount. Slurm uses a type's two highest values for "unlimited" and "unset".
pub fn amount(printed: &str) -> Amount {
    match printed.trim_end_matches('M').parse() {
        Ok(0xffff_ffff) => Amount::Unlimited,
        Ok(0xffff_fffe) | Err(_) => Amount::Unset,
        Ok(number) => Amount::Is(number),
    }
}

/// Like [`amount`], for a 16-bit value.
pub fn small(printed: &str) -> Amount {
    match amount(printed) {
        Amount::Is(0xffff) => Amount::Unlimited,
        Amount::Is(0xfffe) => Amount::Unset,
        other => other,
    }
}

/// Parses a number, or returns zero if it is unset. Times are such numbers, in seconds since 1970.
pub fn number(printed: &str) -> i64 {
    amount(printed).get().unwrap_or(0)
}

pub fn id(printed: &str) -> u32 {
    number(printed).try_into().unwrap_or(0)
}

/// Parses `[[DAYS-]HOURS:]MINUTES:SECONDS`.
pub fn seconds(printed: &str) -> Amount {
    let (days, rest) = printed.split_once('-').unwrap_or(("0", printed));
    let mut parts = rest.rsplit(':').zip([1, 60, 3600]).chain([(days, 86_400)]);
    let add = |sum: i64, (part, unit): (&str, i64)| {
        Some(sum + i64::from(part.parse::<u32>().ok()?) * unit)
    };
    match parts.try_fold(0, add) {
        Some(seconds) => Amount::Is(seconds),
        // squeue prints `INVALID` for any duration of over a year.
        None if ["UNLIMITED", "INVALID"].contains(&printed) => Amount::Unlimited,
        None => Amount::Unset,
    }
}

pub fn minutes(printed: &str) -> Amount {
    let seconds = seconds(printed);
    seconds.get().map_or(seconds, |seconds| Amount::Is(seconds / 60))
}

/// Parses an exit status. Slurm 22.05 prints the raw status from `wait`, and later versions print
/// `CODE:SIGNAL`.
pub fn exit(printed: &str) -> Option<Exit> {
    if let Some((code, signal)) = printed.split_once(':') {
        return Some(Exit { code: code.parse().ok()?, signal: signal.parse().ok()? });
    }
    let [signal, code] = printed.parse::<u16>().ok()?.to_le_bytes();
    Some(match signal & 0x7f {
        0 => Exit { code, signal: 0 },
        signal => Exit { code: 0, signal },
    })
}

pub fn list(printed: &str) -> Vec<String> {
    word(printed).split(',').filter(|item| !item.is_empty()).map(String::from).collect()
}

/// Parses a CPU frequency: kilohertz, or Slurm's number for a named level or governor.
pub fn frequency(printed: &str) -> Amount {
    let named = [
        ("Low", 0x8000_0001),
        ("Medium", 0x8000_0002),
        ("High", 0x8000_0003),
        ("Highm1", 0x8000_0004),
        ("Conservative", 0x8800_0000),
        ("OnDemand", 0x8400_0000),
        ("Performance", 0x8200_0000),
        ("PowerSave", 0x8100_0000),
        ("UserSpace", 0x8080_0000),
        ("SchedUtil", 0x8040_0000),
    ];
    let found = named.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(printed));
    found.map_or_else(|| amount(printed), |(_, number)| Amount::Is(number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn times_are_read_in_every_form(days in 0..365i64, hours in 0..24i64, m in 0..60i64, s in 0..60i64) {
            let short = m * 60 + s;
            prop_assert_eq!(seconds(&format!("{m}:{s:02}")), Amount::Is(short));
            prop_assert_eq!(seconds(&format!("{hours}:{m:02}:{s:02}")), Amount::Is(hours * 3600 + short));
            let long = format!("{days}-{hours:02}:{m:02}:{s:02}");
            prop_assert_eq!(minutes(&long), Amount::Is(days * 1440 + hours * 60 + m));
        }

        #[test]
        fn both_versions_exit_codes_agree(code: u8, signal in 1..65u8, dumped_core: bool) {
            prop_assert_eq!(exit(&(u16::from(code) << 8).to_string()), exit(&format!("{code}:0")));
            let status = signal | if dumped_core { 0x80 } else { 0 };
            prop_assert_eq!(exit(&status.to_string()), Some(Exit { code: 0, signal }));
        }
    }

    #[test]
    fn no_mark_of_slurms_passes_for_a_number() {
        assert_eq!([amount("4294967294"), small("65534"), amount("*")], [Amount::Unset; 3]);
        assert_eq!(
            [amount("4294967295"), small("65535"), minutes("UNLIMITED")],
            [Amount::Unlimited; 3]
        );
        assert_eq!((amount("4294967293"), exit("-2")), (Amount::Is(4_294_967_293), None));
    }
}
