//! Converts the body of `POST job/{id}` to the settings that are to change.

use serde_json::Value;

use super::input::Type;
use super::request::Component;
use super::{Version, Warning};
use crate::jobs::description::Choice;
use crate::jobs::{Answer, Refusal, Setting};

/// A submission cannot set these fields, so `sbatch` has no options for them.
const ONLY_IN_UPDATES: [(&str, Type, &str); 2] =
    [("admin_comment", Type::Text, "admin-comment"), ("site_factor", Type::Integer, "site-factor")];

/// An empty string clears these fields. In any other it means that the field is absent.
const CLEARABLE: [(&str, &str); 4] = [
    ("comment", "comment"),
    ("constraints", "constraint"),
    ("dependency", "dependency"),
    ("reservation", "reservation"),
];

const FIXED_AT_SUBMISSION: [&str; 5] = ["argv", "environment", "group_id", "script", "user_id"];

/// The body is one `JobDescMsg`, which may be inside `job` as in a submission.
pub fn read_update(
    body: &Value,
    version: Version,
    warnings: &mut Vec<Warning>,
) -> Answer<Vec<Setting>> {
    let (path, message) =
        if body["job"].is_object() { ("#/job/", &body["job"]) } else { ("#/", body) };
    let Value::Object(mut fields) = message.clone() else {
        return Err(Refusal::bad_request(
            path,
            "give an object with the fields that are to change",
        ));
    };
    let mut component = Component::at(path.into(), warnings);
    for (field, kind, option) in ONLY_IN_UPDATES {
        let value = fields.shift_remove(field).unwrap_or_default();
        let (input, _) =
            kind.read(&value).map_err(|(code, why)| component.refusal(code, field, &why))?;
        if let Some(value) = input.option_value() {
            component.set(field, option, Choice::Is(value));
        }
    }
    for (field, option) in CLEARABLE.into_iter().filter(|(field, _)| message[field] == "") {
        component.set(field, option, Choice::Is(String::new()));
    }
    component.read_fields(&fields.into(), version)?;
    component.join()?;
    for field in FIXED_AT_SUBMISSION {
        if component.input(field).option_value().is_some() {
            component.warn(field, "is ignored: it is fixed when a job is submitted");
        }
    }
    Ok(component.settings)
}
