//! What each release took and stored, which every later one must still read. A release adds a
//! folder, and none is ever edited. `records.json` holds columns of a real server's database.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::ClusterSpec;
use crate::cluster::user::User;
use crate::config::Config;
use crate::control::Caller;
use crate::jobs::Job;
use crate::operation::Progress;
use crate::placement::{Decision, Hold};
use crate::reconcile::ClusterState;
use crate::storage::Backing;

const CONFIGURATIONS: [&[u8]; 2] =
    [include_bytes!("0.1/local.yaml"), include_bytes!("0.1/kubernetes.yaml")];
const RECORDS: [&str; 1] = [include_str!("0.1/records.json")];

/// Whether `now` has all that `then` had.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().all(|(key, it)| keeps(&now[key], it))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

fn read<T: Serialize + DeserializeOwned>(records: &Value, column: &str) -> Vec<T> {
    let all: Vec<T> = serde_json::from_value(records[column].clone()).expect(column);
    assert!(
        !all.is_empty() && keeps(&serde_json::to_value(&all).unwrap(), &records[column]),
        "{column}"
    );
    all
}

#[test]
fn configurations_are_still_valid() {
    for text in CONFIGURATIONS {
        Config::parse(text).unwrap();
    }
}

#[test]
fn records_are_read_whole_and_replace_no_node() {
    for records in RECORDS.map(|text| serde_json::from_str::<Value>(text).unwrap()) {
        read::<Progress>(&records, "progress");
        read::<Hold>(&records, "hold");
        read::<Decision>(&records, "decision");
        read::<Backing>(&records, "backing");
        read::<Job>(&records, "job");
        read::<User>(&records, "account");
        read::<Caller>(&records, "holder");
        let specs = read::<ClusterSpec>(&records, "model");
        for (spec, desired) in specs.iter().zip(read::<ClusterState>(&records, "desired")) {
            assert!(!desired.needs_restart());
            let templates = spec.nodesets.values().map(|it| &it.template);
            for template in templates.chain([&spec.controller, &spec.login.template]) {
                assert_eq!(desired.templates.get(&template.digest()), Some(template));
            }
        }
    }
}
