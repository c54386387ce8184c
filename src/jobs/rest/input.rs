//! Parses one field of a request, as leniently as slurmrestd does.

use serde_json::Value;

use crate::slurm::Code;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Text,
    Integer,
    Flag,
    /// `{"set": …, "infinite": …, "number": …}`.
    Number,
    /// Like `Number`, or a string such as `1G`.
    Megabytes,
    Words,
    Object,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Absent,
    Text(String),
    Integer(i64),
    Unlimited,
    Flag(bool),
    Words(Vec<String>),
}

pub type Problem = (Code, String);

impl Type {
    /// Parses a value of this type. Also returns whether it had another JSON type and was
    /// converted.
    pub fn read(self, value: &Value) -> Result<(Input, bool), Problem> {
        let input = match (self, value) {
            (_, Value::Null) => return Ok((Input::Absent, false)),
            (Self::Object, _) => Input::Flag(value.as_object().is_none_or(|it| !it.is_empty())),
            (Self::Text, Value::String(text)) if text.is_empty() => Input::Absent,
            (Self::Text, _) => Input::Text(scalar(value).ok_or_else(|| self.expected())?),
            (Self::Flag, _) => Input::Flag(flag(value).ok_or_else(|| self.expected())?),
            (Self::Integer | Self::Number | Self::Megabytes, Value::Object(_)) => number(value)?,
            (Self::Integer, _) => Input::Integer(integer(value).ok_or_else(|| self.expected())?),
            (Self::Megabytes, Value::String(text)) => Input::Text(text.clone()),
            (Self::Number | Self::Megabytes, _) => match value.as_i64() {
                Some(-1) => Input::Unlimited,
                Some(number) => Input::Integer(number),
                None => return Err((Code::NOT_AN_OBJECT, self.expected().1)),
            },
            (Self::Words, _) => Input::Words(words(value).ok_or_else(|| self.expected())?),
        };
        let is_exact = match self {
            Self::Text => value.is_string(),
            Self::Integer => value.is_i64() || value.is_object(),
            Self::Flag => value.is_boolean(),
            Self::Number | Self::Object => value.is_object(),
            Self::Megabytes => !value.is_number(),
            Self::Words => value.is_array(),
        };
        Ok((input, !is_exact))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Text => "a string",
            Self::Integer => "an integer",
            Self::Flag => "true or false",
            Self::Number | Self::Megabytes => r#"an object such as {"set": true, "number": 5}"#,
            Self::Words => "a list of strings",
            Self::Object => "an object",
        }
    }

    fn expected(self) -> Problem {
        (Code::BAD_VALUE, format!("must be {}", self.describe()))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn integer(value: &Value) -> Option<i64> {
    let whole =
        value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15).map(|it| it as i64);
    value.as_i64().or(whole).or_else(|| value.as_str()?.trim().parse().ok())
}

fn flag(value: &Value) -> Option<bool> {
    match &*scalar(value)?.to_lowercase() {
        "true" | "yes" | "1" => Some(true),
        "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Parses a number object. A `number` without `set` counts as set, though slurmrestd would ignore
/// it.
fn number(object: &Value) -> Result<Input, Problem> {
    let bad = |key: &str| {
        (Code::BAD_VALUE, format!("has a `{key}` that is missing or of the wrong type"))
    };
    let switch = |key: &str| match &object[key] {
        Value::Null => Ok(None),
        value => flag(value).map(Some).ok_or_else(|| bad(key)),
    };
    match (switch("infinite")?, switch("set")?, &object["number"]) {
        (Some(true), ..) => Ok(Input::Unlimited),
        (_, Some(false), _) | (_, None, Value::Null) => Ok(Input::Absent),
        (_, _, number) => integer(number).map(Input::Integer).ok_or_else(|| bad("number")),
    }
}

/// Parses a list of strings. An object yields `KEY=VALUE` for each of its fields.
fn words(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) => items.iter().map(scalar).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| Some(format!("{key}={}", scalar(it)?))).collect()
        }
        other => Some(Vec::from_iter(scalar(other).filter(|word| !word.is_empty()))),
    }
}

impl Input {
    /// The value as an option of `sbatch` takes it, or `None` if it is absent or an empty list.
    pub fn option_value(&self) -> Option<String> {
        match self {
            Self::Absent => None,
            Self::Text(text) => Some(text.clone()),
            Self::Integer(number) => Some(number.to_string()),
            Self::Unlimited => Some("UNLIMITED".into()),
            Self::Flag(flag) => Some(u8::from(*flag).to_string()),
            Self::Words(words) => Some(words.join(",")).filter(|_| !words.is_empty()),
        }
    }

    /// Whether the value asks for nothing, like the defaults that some clients always send.
    pub fn is_default(&self) -> bool {
        self.option_value().is_none_or(|text| text == "0")
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn words(&self) -> &[String] {
        if let Self::Words(words) = self { words } else { &[] }
    }
}
