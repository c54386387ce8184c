//! An operation's state machine. Pure: events come in, and what to do next follows from the state,
//! so a server that starts from a stored state carries on exactly where the last one stopped.

use serde::{Deserialize, Serialize};

use super::Action;
use crate::error::{Error, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Waiting,
    Running,
    Done,
    Failed,
    Interrupted,
    Undoing,
    Undone,
    UndoFailed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub action: Action,
    /// The indexes of the steps that it waits for, all lower than its own.
    pub after: Vec<usize>,
    pub irreversible: bool,
    pub state: StepState,
    /// Whether it was ever done, even if it has been undone since.
    pub completed: bool,
    pub attempts: u32,
    pub message: String,
    pub start_time: Option<i64>,
    pub end_time: Option<i64>,
    pub error: Option<Error>,
    pub undo_error: Option<Error>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub steps: Vec<Step>,
    pub committed: bool,
    pub cancel_requested: bool,
    /// The first thing that went wrong, and after it any undo that failed.
    pub error: Option<Error>,
}

#[derive(Debug, Clone)]
pub enum OperationEvent {
    Said(usize, String),
    Retried(usize, String),
    Succeeded(usize, String),
    Failed(usize, Error),
    Undone(usize),
    UndoFailed(usize, Error),
    /// Every running step has been stopped.
    Interrupted,
    /// A new server has taken the operation up.
    Resumed,
    CancelRequested,
    Preempted(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Store the state, and then see that each running or undoing step has a task.
    Work,
    Interrupt,
    Finish,
}

impl Step {
    pub fn new(id: String, action: Action, after: Vec<usize>, irreversible: bool) -> Self {
        Self {
            id,
            action,
            after,
            irreversible,
            state: StepState::Waiting,
            completed: false,
            attempts: 0,
            message: String::new(),
            start_time: None,
            end_time: None,
            error: None,
            undo_error: None,
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, StepState::Running | StepState::Undoing)
    }

    fn end(&mut self, state: StepState, message: String, now: i64) -> &mut Self {
        (self.state, self.message) = (state, message);
        self.end_time.get_or_insert(now);
        self
    }
}

impl Progress {
    pub fn new(steps: Vec<Step>) -> Self {
        Self { committed: steps.iter().all(|step| step.irreversible), steps, ..Self::default() }
    }

    /// With no steps known, nothing can be undone, so the cluster stays for a delete to clear.
    pub fn lost(mut error: Error) -> Self {
        error.message += "\nhint: delete the cluster, which removes whatever was made";
        Self { committed: true, error: Some(error), ..Self::default() }
    }

    pub fn is_undoing(&self) -> bool {
        self.error.is_some() && !self.committed
    }

    /// Whether nothing is left of what the steps did.
    pub fn is_undone(&self) -> bool {
        let gone = |step: &Step| matches!(step.state, StepState::Waiting | StepState::Undone);
        self.is_undoing() && self.steps.iter().all(gone)
    }

    pub fn on(&mut self, event: OperationEvent, now: i64) {
        match event {
            OperationEvent::Said(index, message) => self.steps[index].message = message,
            OperationEvent::Retried(index, message) => {
                self.steps[index].attempts += 1;
                self.steps[index].message = message;
            }
            OperationEvent::Succeeded(index, message) => {
                self.steps[index].end(StepState::Done, message, now).completed = true;
            }
            OperationEvent::Failed(index, error) => {
                let summary = error.message.lines().next().unwrap_or_default().into();
                let step = self.steps[index].end(StepState::Failed, summary, now);
                step.error = Some(error.clone());
                self.error.get_or_insert(error.within(format!("step `{}` failed", step.id)));
            }
            OperationEvent::Undone(index) => {
                self.steps[index].end(StepState::Undone, String::new(), now);
            }
            OperationEvent::UndoFailed(index, error) => {
                let step = self.steps[index].end(StepState::UndoFailed, String::new(), now);
                if let Some(first) = &mut self.error {
                    first.message += &format!("\nundoing step `{}` failed too: {error}", step.id);
                }
                step.undo_error = Some(error);
            }
            OperationEvent::Interrupted => self.interrupt(now),
            OperationEvent::Resumed => {
                let running = self.steps.iter_mut().filter(|step| step.state == StepState::Running);
                running.for_each(|step| step.attempts += 1);
            }
            OperationEvent::CancelRequested => {
                self.cancel_requested = true;
                self.error.get_or_insert(Kind::Cancelled.because("the operation was cancelled"));
            }
            OperationEvent::Preempted(by) => {
                self.interrupt(now);
                self.error.get_or_insert(
                    Kind::Aborted.because(format!("the cluster is being deleted by `{by}`")),
                );
            }
        }
    }

    /// Starts whatever can start, and passes the commit point once everything before it is done.
    pub fn advance(&mut self, now: i64) -> Next {
        if !self.is_undoing() {
            self.committed |= self.steps.iter().all(|step| step.irreversible || step.completed);
            self.start_ready_steps(now);
        } else if self.steps.iter().any(|step| step.state == StepState::Running) {
            return Next::Interrupt;
        } else {
            self.start_ready_undos();
        }
        if self.steps.iter().any(Step::is_active) { Next::Work } else { Next::Finish }
    }

    fn interrupt(&mut self, now: i64) {
        for step in self.steps.iter_mut().filter(|step| step.is_active()) {
            step.end(StepState::Interrupted, String::new(), now);
        }
    }

    /// After the commit point, a failure stops only the steps that depend on it.
    fn start_ready_steps(&mut self, now: i64) {
        for index in 0..self.steps.len() {
            let step = &self.steps[index];
            let ready = step.state == StepState::Waiting
                && (self.committed || !step.irreversible)
                && step
                    .after
                    .iter()
                    .all(|before| self.steps.get(*before).is_none_or(|s| s.completed));
            if ready {
                let step = &mut self.steps[index];
                (step.state, step.attempts, step.start_time) = (StepState::Running, 1, Some(now));
            }
        }
    }

    /// Undoes whatever began, finished or not. What a stuck step stands on stays in place.
    fn start_ready_undos(&mut self) {
        use StepState::{Done, Failed, Interrupted, Undoing, Undone, Waiting};
        for index in 0..self.steps.len() {
            let mut dependents = self.steps.iter().filter(|step| step.after.contains(&index));
            let free = dependents.all(|step| matches!(step.state, Waiting | Undone));
            if free && matches!(self.steps[index].state, Done | Failed | Interrupted) {
                self.steps[index].state = Undoing;
                self.steps[index].message.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn graph(edges: &[u8], reversible: usize) -> Progress {
        let step = |(index, bits): (usize, &u8)| {
            let after = (0..index).filter(|before| bits >> before & 1 == 1).collect();
            Step::new(index.to_string(), Action::CheckHealth, after, index >= reversible)
        };
        Progress::new(edges.iter().enumerate().map(step).collect())
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(2000) })]

        #[test]
        fn any_graph_ends_in_order_whatever_happens(
            edges in vec(any::<u8>(), 1..8),
            reversible in 0..9usize,
            dice in vec((any::<usize>(), 0..16u8), 16),
        ) {
            use StepState::*;
            let mut progress = graph(&edges, reversible);
            let mut dice = dice.into_iter();
            loop {
                match progress.advance(0) {
                    Next::Finish => break,
                    Next::Interrupt => { progress.on(OperationEvent::Interrupted, 0); continue }
                    Next::Work => {}
                }
                for step in &progress.steps {
                    prop_assert!(progress.committed || !step.irreversible || step.state == Waiting);
                    // Whatever stands, or is being worked on, stands on steps that are done.
                    if !matches!(step.state, Waiting | Undone) {
                        prop_assert!(step.after.iter().all(|before| progress.steps[*before].state == Done));
                    }
                }
                let (pick, luck) = dice.next().expect("a step ends at most twice");
                if luck == 0 && !progress.committed {
                    progress.on(OperationEvent::CancelRequested, 0);
                }
                let active: Vec<_> = (0..edges.len()).filter(|i| progress.steps[*i].is_active()).collect();
                let (index, error) = (active[pick % active.len()], Kind::Internal.because("x"));
                progress.on(match (progress.steps[index].state, luck == 1) {
                    (Running, false) => OperationEvent::Succeeded(index, String::new()),
                    (Running, true) => OperationEvent::Failed(index, error),
                    (_, false) => OperationEvent::Undone(index),
                    (_, true) => OperationEvent::UndoFailed(index, error),
                }, 0);
            }
            let any = |state| progress.steps.iter().any(|step| step.state == state);
            match &progress.error {
                None => prop_assert!(progress.steps.iter().all(|step| step.state == Done)),
                Some(_) if progress.committed => prop_assert!(any(Failed) && !any(Undone)),
                Some(error) if any(UndoFailed) => prop_assert!(error.message.contains("failed too")),
                Some(_) => prop_assert!(progress.is_undone()),
            }
        }
    }
}
