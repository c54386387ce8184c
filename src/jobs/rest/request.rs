//! Converts the body of `POST job/submit` to a job description.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::fields::{self, Effect};
use super::input::{Input, Type};
use super::{Version, Warning};
use crate::jobs::description::Choice;
use crate::jobs::{Answer, Description, Refusal, Setting};
use crate::slurm::Code;
use crate::words::{quoted, suggest};

/// Warnings beyond this many are dropped.
const MAX_WARNINGS: usize = 300;

/// One `JobDescMsg` that is being converted to `sbatch` settings.
pub struct Component<'a> {
    /// The message's place in the request, such as `#/jobs[1]/`.
    path: String,
    inputs: HashMap<&'static str, Input>,
    pub settings: Vec<Setting>,
    warnings: &'a mut Vec<Warning>,
}

pub fn read(body: &Value, version: Version, warnings: &mut Vec<Warning>) -> Answer<Description> {
    let refuse = |source, why| Err(Refusal::bad_request(source, why));
    let messages: Vec<(String, &Value)> = match (&body["job"], &body["jobs"]) {
        (job @ Value::Object(_), Value::Null) => vec![("#/job/".into(), job)],
        (Value::Null, Value::Array(jobs)) if !jobs.is_empty() => jobs
            .iter()
            .take(crate::jobs::description::MAX_COMPONENTS + 1)
            .enumerate()
            .map(|(index, job)| (format!("#/jobs[{index}]/"), job))
            .collect(),
        _ => return refuse("#/", "give either `job`, an object, or `jobs`, a list of one or more"),
    };
    let keys = body.as_object().into_iter().flat_map(|it| it.keys());
    for key in keys.filter(|key| !["job", "jobs", "script"].contains(&key.as_str())) {
        warn(warnings, "#/", format!("{} is ignored: a job's fields go inside `job`", quoted(key)));
    }
    let script = match &body["script"] {
        Value::Null => None,
        Value::String(script) if !script.is_empty() => Some(script.clone()),
        _ => return refuse("#/script/", "`script` must be a string, and not empty"),
    };

    let mut description =
        Description { script: script.unwrap_or_default().into(), ..Description::default() };
    for (path, message) in messages {
        let mut component = Component::at(path, warnings);
        component.read_fields(message, version)?;
        component.join()?;
        component.add_to(&mut description)?;
    }
    Ok(description)
}

fn warn(warnings: &mut Vec<Warning>, source: &str, description: String) {
    if warnings.len() < MAX_WARNINGS {
        warnings.push(Warning { description, source: source.into() });
    }
}

impl<'a> Component<'a> {
    pub fn at(path: String, warnings: &'a mut Vec<Warning>) -> Self {
        Self { path, inputs: HashMap::new(), settings: Vec::new(), warnings }
    }

    pub fn input(&self, field: &str) -> Input {
        self.inputs.get(field).cloned().unwrap_or(Input::Absent)
    }

    fn source(&self, field: &str) -> String {
        format!("{}{field}/", self.path)
    }

    pub fn set(&mut self, field: &str, option: &str, choice: Choice) {
        self.settings.push(Setting { option: option.into(), choice, source: self.source(field) });
    }

    /// Adds a warning that consists of the field's name followed by `what`.
    pub fn warn(&mut self, field: &str, what: &str) {
        let source = self.source(field);
        warn(self.warnings, &source, format!("`{field}` {what}"));
    }

    pub fn refusal(&self, code: Code, field: &str, what: &str) -> Refusal {
        Refusal::invalid(code, self.source(field), format!("`{field}` {what}"))
    }

    pub fn read_fields(&mut self, message: &Value, version: Version) -> Answer<()> {
        let not_an_object =
            || Refusal::invalid(Code::NOT_AN_OBJECT, &*self.path, "a job must be an object");
        for (key, value) in message.as_object().ok_or_else(not_an_object)? {
            match fields::of(version).find(|(name, ..)| name == key) {
                Some((field, kind, effect)) => {
                    let (input, was_converted) =
                        kind.read(value).map_err(|(code, why)| self.refusal(code, field, &why))?;
                    // Skip the warning for a plain number after v0.0.39, where it is valid, and for
                    // `nodes`, which has several forms.
                    if was_converted
                        && field != "nodes"
                        && (version == Version::V39 || !value.is_i64())
                    {
                        self.warn(
                            field,
                            &format!("should be {}, and was converted", kind.describe()),
                        );
                    }
                    self.apply(field, kind, effect, input)?;
                }
                None if self.warnings.len() < MAX_WARNINGS => {
                    let nearest = suggest(key, fields::of(version).map(|(name, ..)| name));
                    let nearest = if nearest.ends_with('?') { &nearest } else { "" };
                    let what = format!(
                        "{} is not a field of {}, and is ignored{nearest}",
                        quoted(key),
                        version.name()
                    );
                    warn(self.warnings, &self.path, what);
                }
                None => {}
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        field: &'static str,
        kind: Type,
        effect: Effect,
        input: Input,
    ) -> Answer<()> {
        // Check ranges here: sbatch would let some large values wrap around, and read others as
        // "unset".
        let range = match field {
            "begin_time" | "deadline" | "end_time" | "priority" => 0..=i64::from(u32::MAX - 2),
            "nice" => i64::from(i32::MIN + 3)..=i64::from(i32::MAX - 2),
            "time_limit" | "time_minimum" => 0..=i64::from(i32::MAX / 60),
            _ if field.contains("tasks_per")
                || ["cpus_per_task", "kill_warning_delay"].contains(&field) =>
            {
                0..=65_533
            }
            _ => 0..=i64::from(i32::MAX),
        };
        if input.integer().is_some_and(|number| !range.contains(&number))
            && !matches!(effect, Effect::Ignored(_))
        {
            let why = format!("must be from {} to {}", range.start(), range.end());
            return Err(self.refusal(Code::BAD_VALUE, field, &why));
        }
        let Some(value) = input.option_value() else { return Ok(()) };
        match effect {
            // To Slurm, 0 means all of a node's memory.
            Effect::Option(option) if kind == Type::Megabytes && input == Input::Unlimited => {
                self.set(field, option, Choice::Is("0".into()));
            }
            Effect::Option(option) => self.set(field, option, Choice::Is(value)),
            Effect::Switch(option) => {
                self.set(field, option, if input.is_default() { Choice::Off } else { Choice::On })
            }
            Effect::Needs("priority", _) if input.is_default() => {
                self.set(field, "hold", Choice::On)
            }
            Effect::Needs(option, what) => {
                self.set(field, option, Choice::Is(value));
                self.warn(field, &format!("reaches Slurm, which acts on it only with {what}"));
            }
            Effect::Refused(why) if !input.is_default() => {
                return Err(self.refusal(
                    Code::UNSUPPORTED,
                    field,
                    &format!("cannot be used: {why}"),
                ));
            }
            Effect::Ignored(why) | Effect::Refused(why) => {
                self.warn(field, &format!("is ignored: {why}"))
            }
            Effect::Joint(_) => {}
        }
        self.inputs.insert(field, input);
        Ok(())
    }

    /// Adds this component to the job. A job has one script and one environment, which come from
    /// its first component.
    fn add_to(mut self, description: &mut Description) -> Answer<()> {
        let (script, argv) =
            (self.input("script").option_value(), self.input("argv").words().to_vec());
        let pair =
            |entry: &String| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let environment: Option<BTreeMap<_, _>> =
            self.input("environment").words().iter().map(pair).collect();
        let environment = environment.ok_or_else(|| {
            self.refusal(Code::BAD_VALUE, "environment", "has an entry that is not NAME=VALUE")
        })?;
        let arguments = argv.get(1..).unwrap_or_default();
        if description.components.is_empty() {
            if environment.is_empty() {
                return Err(self.refusal(
                    Code::MISSING_FIELD,
                    "environment",
                    "is required, with at least one NAME=VALUE",
                ));
            }
            (description.environment, description.arguments) =
                (environment.clone(), arguments.to_vec());
            description.script_name =
                argv.first().and_then(|it| it.rsplit('/').next()).unwrap_or_default().into();
        }
        if description.script.is_empty() {
            description.script = script.clone().unwrap_or_default().into();
        }
        for (field, differs) in [
            ("script", script.is_some_and(|it| it.as_bytes() != description.script)),
            ("argv", !argv.is_empty() && arguments != description.arguments),
            ("environment", !environment.is_empty() && environment != description.environment),
        ] {
            if differs {
                self.warn(field, "is ignored: a job has only one, and another came first");
            }
        }
        description.users.extend(self.input("user_id").option_value());
        description.groups.extend(self.input("group_id").option_value());
        description.components.push(self.settings);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn outcome(field: &str, value: Value, version: Version) -> (Answer<Description>, Vec<Warning>) {
        let mut body = json!({"job": {"script": "#!/bin/sh", "environment": ["A=1"]}});
        body["job"][field] = value;
        let mut warnings = Vec::new();
        (read(&body, version, &mut warnings), warnings)
    }

    fn values() -> impl Strategy<Value = Value> {
        let words = "gres/gpu:2|gpu:1|cpu=2|BEGIN|APPEND|none|true|TERM|ENERGY|BATCH_JOB|SPREAD_JOB|plane|2|[a-z é\n=,:-]{1,5}";
        let number = (1..3i64).prop_union(-2..i64::MAX).prop_filter("is something", |it| *it != 0);
        prop_oneof![
            words.prop_map(Value::from),
            prop::collection::vec(words, 1..3).prop_map(Value::from),
            number.clone().prop_map(Value::from),
            number.prop_map(|number| json!({"set": true, "number": number})),
            Just(json!(true)),
            Just(json!({"infinite": true})),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::seeded::config() })]

        #[test]
        fn no_value_of_any_field_is_dropped_silently(value in values()) {
            for version in Version::ALL {
                let plain = outcome("name", Value::Null, version).0;
                for (field, ..) in fields::of(version) {
                    let (described, warnings) = outcome(field, value.clone(), version);
                    let names_it = |text: &str| text.contains(&format!("`{field}`")) && !text.contains("converted");
                    let is_answered = match &described {
                        Ok(_) => described != plain || warnings.iter().any(|it| names_it(&it.description)),
                        Err(refusal) => names_it(&refusal.error.message),
                    };
                    prop_assert!(is_answered, "{field}: {described:?}");
                }
            }
        }
    }

    #[test]
    fn fuzzed_jobs_are_described_or_refused_in_words() {
        let job = json!({
            "script": "#!/bin/sh\n#SBATCH -N2", "environment": ["A=1"], "nodes": "1-2", "array": "1-9:2%3",
            "time_limit": {"set": true, "number": 5}, "memory_per_node": 100, "tres_per_node": "gres/gpu:h100:2",
            "mail_type": ["BEGIN"], "kill_warning_signal": "TERM", "begin_time": 1, "nice": -1, "argv": ["a"],
        });
        let samples =
            [json!({"job": job}).to_string(), json!({"jobs": [job, {"tasks": 2}]}).to_string()];
        crate::seeded::fuzz!(&[&samples[0], &samples[1]], |text| {
            for (body, version) in serde_json::from_str::<Value>(text)
                .iter()
                .flat_map(|it| Version::ALL.map(|version| (it, version)))
            {
                if let Err(refusal) = read(body, version, &mut Vec::new()) {
                    assert!((1..2000).contains(&refusal.error.message.len()), "{refusal:?}");
                }
            }
        });
    }
}
