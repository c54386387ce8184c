//! The OpenAPI document, generated from the same tables that parse requests and render jobs.

use serde_json::{Map, Value, json};

use super::Version::{V40, V41};
use super::input::Type;
use super::view::{self, Field};
use super::{Version, fields};
use crate::jobs::Job;

/// Builds the document. `base` is the cluster's URL path.
pub fn document(base: &str) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for version in Version::ALL {
        paths.extend(routes(version));
        schemas.extend(
            messages(version).map(|(name, schema)| (format!("{}_{name}", version.name()), schema)),
        );
    }
    let header = |name| json!({"type": "apiKey", "in": "header", "name": name});
    json!({
        "openapi": "3.0.3",
        "info": {"title": "Slurm jobs, served by Muster", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": base}],
        "security": [{"token": []}, {"token": [], "user": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "user": header("X-SLURM-USER-NAME"),
                "token": header("X-SLURM-USER-TOKEN"),
                "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
        },
    })
}

fn named(version: Version, name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{}_{name}", version.name())})
}

fn of(kind: &str) -> Value {
    if kind == "integer" { json!({"type": kind, "format": "int64"}) } else { json!({"type": kind}) }
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn object<'a>(properties: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    json!({"type": "object", "properties": Value::from_iter(properties)})
}

fn routes(version: Version) -> [(String, Value); 5] {
    let content = |name| json!({"application/json": {"schema": named(version, name)}});
    let operation = |id: &str, summary: &str, parameters: &[&Value], reply| {
        json!({
            "operationId": format!("slurm_{}_{id}", version.name().replace('.', "")),
            "summary": summary,
            "parameters": parameters,
            "responses": {
                "200": {"description": "It was done.", "content": content(reply)},
                "default": {"description": "`errors` says why not.", "content": content(reply)},
            },
        })
    };
    let parameter = |name: &str, place: &str, description: &str| json!({"name": name, "in": place, "required": place == "path", "description": description, "schema": of("string")});
    let id = parameter(
        "job_id",
        "path",
        "Such as 12, 12_3 for a task of an array, or 12+1 for a component.",
    );
    let since =
        parameter("update_time", "query", "Gives no jobs if none has changed since this time.");
    let signal = parameter("signal", "query", "A name or a number. KILL, the default, cancels.");
    let mut submit =
        operation("submit_job", "Runs a script as the token's user.", &[], "submission_reply");
    submit["requestBody"] = json!({"required": true, "content": content("submission")});
    let mut update = operation("update_job", "Changes a job.", &[&id], "update_reply");
    update["requestBody"] = json!({"required": true, "content": content("job_desc_msg")});
    let ids = parameter("job_id", "query", "Only these jobs, separated by commas.");
    let job = json!({
        "post": update,
        "get": operation("get_job", "Gives a job, with all its parts.", &[&id], "jobs_reply"),
        "delete": operation("cancel_job", "Cancels or signals a job.", &[&id, &signal], "reply"),
    });
    [
        ("ping", json!({"get": operation("ping", "Asks whether slurmctld answers.", &[], "ping_reply")})),
        ("jobs", json!({"get": operation("get_jobs", "Gives the jobs that Slurm has.", &[&since], "jobs_reply")})),
        ("jobs/state", json!({"get": operation("get_jobs_state", "Gives the jobs' states.", &[&ids], "states_reply")})),
        ("job/submit", json!({"post": submit})),
        ("job/{job_id}", job),
    ]
    .map(|(path, methods)| (format!("/slurm/{}/{path}", version.name()), methods))
}

fn messages(version: Version) -> [(&'static str, Value); 10] {
    let (text, number) = (|| of("string"), || named(version, "number"));
    let reply = |more: Vec<(&str, Value)>| {
        let note = || vec![("description", text()), ("source", text())];
        let error = [note(), vec![("error", text()), ("error_number", of("integer"))]].concat();
        let always = [
            ("meta", of("object")),
            ("errors", list(object(error))),
            ("warnings", list(object(note()))),
        ];
        let mut schema = object(always.into_iter().chain(more));
        schema["required"] = json!(["meta", "errors", "warnings"]);
        schema
    };
    let asked = fields::of(version).map(|(name, kind, effect)| {
        let mut schema = match kind {
            _ if name == "nodes" => text(),
            _ if name == "begin_time" && version >= V40 => json!({"allOf": [number()]}),
            _ if name == "distribution_plane_size" && version >= V41 => {
                json!({"allOf": [number()]})
            }
            Type::Text => text(),
            Type::Integer => of("integer"),
            Type::Flag => of("boolean"),
            Type::Number | Type::Megabytes => json!({"allOf": [number()]}),
            Type::Words => list(text()),
            Type::Object => of("object"),
        };
        schema["description"] = effect.describe().into();
        (name, schema)
    });
    let blank = Job::default();
    let shown = view::fields(&blank, version).into_iter().map(|(name, field)| match field {
        Field::Text(_) => (name, text()),
        Field::Integer(_) => (name, of("integer")),
        Field::Flag(_) => (name, of("boolean")),
        Field::Number(_) => (name, number()),
        Field::Words(_) => (name, list(text())),
        Field::Other(Value::Array(_)) => (name, list(of("object"))),
        Field::Other(_) => (name, of("object")),
    });
    let job = || named(version, "job_desc_msg");
    [
        (
            "number",
            object([
                ("set", of("boolean")),
                ("infinite", of("boolean")),
                ("number", of("integer")),
            ]),
        ),
        ("job_desc_msg", object(asked)),
        ("job_info", object(shown)),
        ("submission", object([("script", text()), ("job", job()), ("jobs", list(job()))])),
        ("reply", reply(Vec::new())),
        ("update_reply", reply(vec![("results", list(of("object")))])),
        (
            "states_reply",
            reply(vec![("jobs", list(object([("job_id", text()), ("state", list(text()))])))]),
        ),
        ("ping_reply", reply(vec![("pings", list(of("object")))])),
        ("jobs_reply", reply(vec![("jobs", list(named(version, "job_info")))])),
        (
            "submission_reply",
            reply(vec![
                ("job_id", of("integer")),
                ("step_id", text()),
                ("job_submit_user_msg", text()),
            ]),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Parses the table under `heading` in `docs/reference/job-fields.md`, mapping each field name in a row's
    /// first cell to its second cell.
    fn table(heading: &str) -> BTreeMap<String, String> {
        let page = std::fs::read_to_string("docs/reference/job-fields.md").unwrap();
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let rows = section
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |")?.split_once("` | "));
        rows.flat_map(|(names, said)| {
            names.split("`, `").map(move |name| (name.into(), said.into()))
        })
        .collect()
    }

    #[test]
    fn the_docs_say_what_becomes_of_every_field_of_a_request() {
        let all = Version::ALL.into_iter().flat_map(fields::of);
        let effects: BTreeMap<_, _> =
            all.map(|(name, _, effect)| (name.to_owned(), effect.describe())).collect();
        assert_eq!(table("JobDescMsg"), effects);
    }

    /// A field that differs between two unlike jobs is filled from Slurm; any other is constant.
    #[test]
    fn the_docs_say_which_fields_of_a_job_are_filled() {
        let documented = table("JobInfo");
        let (blank, full) = (Job::default(), Job::with_every_field());
        let mut is_filled = BTreeMap::new();
        for version in Version::ALL {
            for ((name, a), (_, b)) in
                view::fields(&blank, version).into_iter().zip(view::fields(&full, version))
            {
                *is_filled.entry(name.to_owned()).or_default() |= json!(a) != json!(b);
            }
        }
        let said = documented.into_iter().map(|(name, said)| (name, said.starts_with("Filled")));
        assert_eq!(BTreeMap::from_iter(said), is_filled);
    }
}
