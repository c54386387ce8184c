//! Values that people write with units.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

/// A size such as `512GiB`. It needs a unit, since a bare number could mean bytes or megabytes.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!try_from, with = "String"))]
pub struct Mebibytes(pub u64);

impl TryFrom<Value> for Mebibytes {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parse = |text: &str| {
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let mut unit = unit.trim().chars().flat_map(char::to_lowercase);
            let power = 2 + "mgtp".find(unit.next()?)?;
            let base: f64 = match unit.collect::<String>().as_str() {
                "b" => 1000.0,
                "" | "i" | "ib" => 1024.0,
                _ => return None,
            };
            let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
            (0.0..1e18).contains(&bytes).then_some(Self(bytes as u64 >> 20))
        };
        value.as_str().and_then(parse).ok_or_else(|| format!("{value} is not a size such as 16GiB"))
    }
}

/// A duration such as `7d` or `90m`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!try_from, with = "String"))]
pub struct Period(pub Duration);

impl TryFrom<Value> for Period {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let period = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        let period = period.filter(|period| *period <= CENTURY).map(Self);
        period.ok_or_else(|| format!("{value} is not a time such as 7d or 90m"))
    }
}

/// The value of a Slurm setting, in whichever form YAML gave it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SettingValue(pub String);

impl TryFrom<Value> for SettingValue {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Ok(Self(match value {
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            Value::Bool(yes) => if yes { "YES" } else { "NO" }.into(),
            Value::Array(items) => {
                let items = items.into_iter().map(|item| Self::try_from(item).map(|item| item.0));
                items.collect::<Result<Vec<_>, _>>()?.join(",")
            }
            Value::Null | Value::Object(_) => return Err("must be text, a number or a list"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        let size = |text: &str| Mebibytes::try_from(Value::from(text)).ok().map(|size| size.0);
        assert_eq!(size("2TiB"), Some(2 << 20));
        assert_eq!(size("1.5 Gi"), Some(1536));
        assert_eq!(size("1GB"), Some(953));
        assert_eq!([size("16"), size("-1GiB"), size("1é"), size("GiB")], [None; 4]);
    }
}
