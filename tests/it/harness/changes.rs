//! Updating clusters, and the jobs that run meanwhile.

use serde_json::Value;

use super::{Output, World, eventually, run_with_input};

/// The step of an operation's description that has this id.
#[track_caller]
pub fn step<'a>(operation: &'a Value, id: &str) -> &'a Value {
    let found = operation["steps"].as_array().unwrap().iter().find(|step| step["id"] == id);
    found.unwrap_or_else(|| panic!("no step {id} in {operation:#}"))
}

/// One text field of each item of a list, which may be absent.
pub fn each(list: &Value, field: &str) -> Vec<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|item| item[field].as_str().unwrap_or_default().into())
        .collect()
}

impl World {
    pub fn with_spec(&self, arguments: &[&str], spec: &Value) -> Output {
        let mut spec = spec.clone();
        if let Some(release) = &self.slurm_layer {
            spec["labels"]["muster-slurm"] = release.clone().into();
        }
        run_with_input(
            self.command(&self.client_program).args(arguments).args(["-f", "-"]),
            spec.to_string().as_bytes(),
        )
    }

    pub fn update(&self, id: &str, spec: &Value) -> Output {
        self.with_spec(&["cluster", "update", id, "--yes"], spec)
    }

    /// Gives the operation's name.
    pub fn begin_update(&self, id: &str, spec: &Value) -> String {
        self.with_spec(&["cluster", "update", id, "--yes", "--no-wait"], spec).ok()
    }

    pub fn plan(&self, id: &str, spec: &Value) -> Value {
        self.with_spec(&["cluster", "plan", id, "-o", "json"], spec).json()
    }

    pub fn get(&self, id: &str) -> Value {
        self.muster(&["cluster", "get", id, "-o", "json"]).json()
    }

    /// Waits until a step's message holds `words`, and gives it.
    pub fn await_message(&self, operation: &str, id: &str, words: &str) -> String {
        eventually(words, || {
            let operation = self.describe(operation);
            assert!(operation.get("endTime").is_none(), "{operation:#}");
            step(&operation, id)["message"]
                .as_str()
                .filter(|said| said.contains(words))
                .map(String::from)
        })
    }

    /// Waits until no update has left anything for the background.
    pub fn await_settled(&self) {
        eventually("the clusters to settle", || {
            (self.sql("select count(*) from clusters where unsettled") == "0").then_some(())
        });
    }

    pub fn holds(&self) -> Value {
        self.muster(&["placement", "holds", "-o", "json"]).json()["holds"].take()
    }

    pub fn compute_nodes(&self, cluster: &str) -> Vec<String> {
        let nodes = self.nodes(cluster).into_iter().filter(|node| node["role"] == "COMPUTE");
        nodes
            .map(|node| node["name"].as_str().unwrap().rsplit('/').next().unwrap().into())
            .collect()
    }

    /// Submits a job that runs `script` over and over until it is released. It needs a shared home.
    pub fn submit(&self, cluster: &str, options: &str, script: &str) -> String {
        let body = format!(
            "set -e; echo $$ >>began-$SLURM_JOB_ID; until [ -e go-$SLURM_JOB_ID ]; do {script}; sleep .05; done"
        );
        self.sh(cluster, &format!("sbatch --parsable --no-requeue {options} --wrap '{body}'")).ok()
    }

    /// The same, and waits until it runs.
    pub fn occupy(&self, cluster: &str, options: &str, script: &str) -> String {
        let job = self.submit(cluster, options, script);
        eventually("the job to begin", || {
            (self.sh(cluster, &format!("ls began-{job}")).code == 0).then_some(())
        });
        job
    }

    /// Lets the job end, and checks that it ran once and to its end.
    #[track_caller]
    pub fn release(&self, cluster: &str, job: &str) {
        self.sh(cluster, &format!("touch go-{job}")).ok();
        assert_eq!(self.final_state(cluster, job), "COMPLETED");
        assert_eq!(self.sh(cluster, &format!("wc -l <began-{job}")).ok(), "1");
    }

    pub fn final_state(&self, cluster: &str, job: &str) -> String {
        eventually("the job to end", || {
            let state = self.sh(cluster, &format!("squeue -ah -t all -j {job} -o %T")).ok();
            (!["PENDING", "CONFIGURING", "RUNNING", "COMPLETING"].contains(&&*state))
                .then_some(state)
        })
    }
}
