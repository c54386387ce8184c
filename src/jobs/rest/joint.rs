//! Converts the request fields that `sbatch` spells differently, or combines into one option.

use super::fields::{IGNORED_FLAGS, MAIL_EVENTS};
use super::input::Input;
use super::request::Component;
use crate::jobs::description::Choice::{self, Is, Off, On};
use crate::jobs::{Answer, Signal};
use crate::slurm::Code;
use crate::words::quoted;

/// A word in a list field, with the `sbatch` option and value that it stands for.
type Meaning = (&'static str, &'static str, &'static str);

const FLAGS: &[Meaning] = &[
    ("KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "yes"),
    ("NO_KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "no"),
    ("GRES_BINDING_ENFORCED", "gres-flags", "enforce-binding"),
    ("GRES_BINDING_DISABLED", "gres-flags", "disable-binding"),
    // v0.0.39 has this misspelling.
    ("GRED_BINDING_DISABLED", "gres-flags", "disable-binding"),
    ("SPREAD_JOB", "spread-job", ""),
    ("PREFER_MINIMUM_NODE_COUNT", "use-min-nodes", ""),
];
const OPEN_MODES: &[Meaning] =
    &[("APPEND", "open-mode", "append"), ("TRUNCATE", "open-mode", "truncate")];
const SHARED: &[Meaning] = &[
    ("none", "exclusive", ""),
    ("oversubscribe", "oversubscribe", ""),
    ("user", "exclusive", "user"),
    ("mcs", "exclusive", "mcs"),
    ("topo", "exclusive", "topo"),
];
const EXCLUSIVE: &[Meaning] = &[
    ("true", "exclusive", ""),
    ("false", "oversubscribe", ""),
    ("user", "exclusive", "user"),
    ("mcs", "exclusive", "mcs"),
    ("topo", "exclusive", "topo"),
];
const PROFILES: &[&str] = &["NOT_SET", "NONE", "ENERGY", "LUSTRE", "NETWORK", "TASK"];
#[rustfmt::skip]
const WARNING_FLAGS: &[&str] = &[
    "RESERVATION_JOB", "BATCH_JOB", "ARRAY_TASK", "FULL_STEPS_ONLY", "FULL_JOB",
    "FEDERATION_REQUEUE", "HURRY", "OUT_OF_MEMORY", "NO_SIBLING_JOBS", "WARNING_SENT",
    "CRON_JOBS", "NO_CRON_JOBS", "VERBOSE",
];
const GPU_OPTIONS: [(&str, &str); 7] = [
    ("cpus_per_tres", "cpus-per-gpu"),
    ("memory_per_tres", "mem-per-gpu"),
    ("tres_bind", "gpu-bind"),
    ("tres_freq", "gpu-freq"),
    ("tres_per_job", "gpus"),
    ("tres_per_socket", "gpus-per-socket"),
    ("tres_per_task", "gpus-per-task"),
];

impl Component<'_> {
    pub fn join(&mut self) -> Answer<()> {
        self.times()?;
        self.node_count()?;
        self.resources()?;
        self.lists()?;
        self.warning_signal()?;
        self.layout()?;
        if let Input::Flag(requeues) = self.input("requeue") {
            self.set("requeue", if requeues { "requeue" } else { "no-requeue" }, On);
        }
        if let Input::Flag(kills) = self.input("kill_on_node_fail") {
            self.set("kill_on_node_fail", "no-kill", if kills { Off } else { On });
        }
        Ok(())
    }

    /// The field as a count. Zero gives `None`, because Slurm uses zero for "unset".
    fn count(&self, field: &str) -> Answer<Option<i64>> {
        match self.input(field) {
            Input::Unlimited => Err(self.refusal(Code::BAD_VALUE, field, "cannot be infinite")),
            other => Ok(other.integer().filter(|number| *number != 0)),
        }
    }

    fn times(&mut self) -> Answer<()> {
        for (field, option, prefix) in [
            ("begin_time", "begin", "uts"),
            ("deadline", "deadline", "uts"),
            ("delay_boot", "delay-boot", "0:"),
        ] {
            if let Some(seconds) = self.count(field)? {
                self.set(field, option, Is(format!("{prefix}{seconds}")));
            }
        }
        match (self.count("required_switches")?, self.count("wait_for_switch")?) {
            (Some(count), wait) => {
                let wait = wait.map(|seconds| format!("@0:{seconds}")).unwrap_or_default();
                self.set("required_switches", "switches", Is(format!("{count}{wait}")));
            }
            (None, Some(_)) => {
                self.warn("wait_for_switch", "is ignored without `required_switches`")
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn node_count(&mut self) -> Answer<()> {
        let (given, least, most) =
            (self.input("nodes"), self.count("minimum_nodes")?, self.count("maximum_nodes")?);
        let (field, range) = match (given.words(), least, most) {
            ([], None, None) => return Ok(()),
            ([], Some(least), None) => ("minimum_nodes", least.to_string()),
            ([], least, Some(most)) => ("maximum_nodes", format!("{}-{most}", least.unwrap_or(1))),
            (words, ..) => {
                for (field, _) in [("minimum_nodes", least), ("maximum_nodes", most)]
                    .into_iter()
                    .filter(|it| it.1.is_some())
                {
                    self.warn(field, "is ignored, since `nodes` is given");
                }
                ("nodes", words.join("-"))
            }
        };
        self.set(field, "nodes", Is(range));
        Ok(())
    }

    fn resources(&mut self) -> Answer<()> {
        let items = |input: Input| {
            let bare = |item: &str| {
                let item =
                    item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item);
                item.to_owned()
            };
            Vec::from_iter(input.option_value().iter().flat_map(|list| list.split(';')).map(bare))
        };
        if let Some(list) = self.input("tres_per_node").option_value() {
            let list = list.replace("gres:", "").replace("gres/", "").replace('=', ":");
            self.set("tres_per_node", "gres", Is(list));
        }
        for (field, option) in GPU_OPTIONS {
            let mut input = self.input(field);
            if let Input::Text(list) = &mut input
                && field.starts_with("tres_per")
            {
                *list = list.replace(',', ";").replace('=', ":");
            }
            let mut gpus = Vec::new();
            for item in items(input) {
                match item.split_once([':', '=']).unwrap_or((&item, "1")) {
                    ("gpu", rest) => gpus.push(rest.to_owned()),
                    ("cpu", count) if field == "tres_per_task" => {
                        self.set(field, "cpus-per-task", Is(count.into()))
                    }
                    _ => {
                        let why = format!(
                            "can name only GPUs, as in `gres/gpu:2`, and not {}",
                            quoted(&item)
                        );
                        return Err(self.refusal(Code::BAD_VALUE, field, &why));
                    }
                }
            }
            if !gpus.is_empty() {
                self.set(field, option, Is(gpus.join(",")));
            }
        }
        Ok(())
    }

    /// The index in `known` of each of the field's words.
    fn choices(&self, field: &str, known: &[&str]) -> Answer<Vec<usize>> {
        let place = |word: &String| {
            known.iter().position(|it| it.eq_ignore_ascii_case(word)).ok_or_else(|| {
                let why =
                    format!("has no flag {}{}", quoted(word), crate::words::suggest(word, known));
                self.refusal(Code::BAD_FLAG, field, &why)
            })
        };
        self.input(field).words().iter().map(place).collect()
    }

    fn lists(&mut self) -> Answer<()> {
        for (field, meanings, ignored) in [
            ("flags", FLAGS, IGNORED_FLAGS),
            ("open_mode", OPEN_MODES, &[]),
            ("shared", SHARED, &[]),
            ("exclusive", EXCLUSIVE, &[]),
        ] {
            let known: Vec<&str> =
                meanings.iter().map(|it| it.0).chain(ignored.iter().copied()).collect();
            for place in self.choices(field, &known)? {
                match meanings.get(place) {
                    Some((_, option, "")) => self.set(field, option, On),
                    Some((_, option, value)) => self.set(field, option, Is(value.to_string())),
                    None => self.warn(field, &format!("has {}, which is ignored", known[place])),
                }
            }
        }
        let events = self.choices("mail_type", &MAIL_EVENTS.map(|it| it.0))?;
        if events.is_empty() && !self.input("mail_user").is_default() {
            self.warn("mail_user", "has no effect, and is not shown, without `mail_type`");
        }
        self.set_list(
            "mail_type",
            "mail-type",
            events.into_iter().map(|place| MAIL_EVENTS[place].1),
        );
        let profiles = self.choices("profile", PROFILES)?.into_iter().filter(|place| *place > 0);
        self.set_list("profile", "profile", profiles.map(|place| PROFILES[place]));
        Ok(())
    }

    fn set_list<'a>(&mut self, field: &str, option: &str, words: impl Iterator<Item = &'a str>) {
        let list = Vec::from_iter(words).join(",");
        if !list.is_empty() {
            self.set(field, option, Is(list));
        }
    }

    fn warning_signal(&mut self) -> Answer<()> {
        let (flags, delay) =
            (self.choices("kill_warning_flags", WARNING_FLAGS)?, self.count("kill_warning_delay")?);
        let Some(name) = self.input("kill_warning_signal").option_value() else {
            for field in ["kill_warning_flags", "kill_warning_delay"] {
                if !self.input(field).is_default() {
                    self.warn(field, "is ignored without `kill_warning_signal`");
                }
            }
            return Ok(());
        };
        let refuse =
            |why| self.refusal(Code::BAD_VALUE, "kill_warning_signal", &format!("is wrong: {why}"));
        let Signal(number) = Signal::parse(&name).map_err(refuse)?;
        for place in flags.iter().filter(|place| **place > 1) {
            self.warn(
                "kill_warning_flags",
                &format!("has {}, which is ignored", WARNING_FLAGS[*place]),
            );
        }
        let whom: String = ['R', 'B']
            .into_iter()
            .enumerate()
            .filter(|it| flags.contains(&it.0))
            .map(|it| it.1)
            .collect();
        let whom = if whom.is_empty() { whom } else { whom + ":" };
        let delay = delay.map(|seconds| format!("@{seconds}")).unwrap_or_default();
        self.set("kill_warning_signal", "signal", Is(format!("{whom}{number}{delay}")));
        Ok(())
    }

    fn layout(&mut self) -> Answer<()> {
        match (self.input("distribution").option_value(), self.count("distribution_plane_size")?) {
            (Some(name), size) if size.is_none() || !name.eq_ignore_ascii_case("plane") => {
                size.inspect(|_| {
                    self.warn(
                        "distribution_plane_size",
                        "is ignored unless `distribution` is `plane`",
                    )
                });
                self.set("distribution", "distribution", Is(name.to_lowercase()));
            }
            (_, Some(size)) => {
                self.set("distribution_plane_size", "distribution", Is(format!("plane={size}")))
            }
            _ => {}
        }
        let Some(cpus) = self.count("minimum_cpus")? else { return Ok(()) };
        let each = self.count("cpus_per_task")?.unwrap_or(1);
        let needed = (cpus + each - 1) / each;
        match self.count("tasks")? {
            None => self.set("minimum_cpus", "ntasks", Choice::Is(needed.to_string())),
            Some(tasks) if tasks < needed => {
                self.warn("minimum_cpus", "is ignored: raise `tasks` or `cpus_per_task`")
            }
            Some(_) => {}
        }
        Ok(())
    }
}
