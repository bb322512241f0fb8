//! A model's input as its peers take it, and their ways through a batch.

use crate::compare::answer::Answer;

/// What every graph calls its output.
pub const OUTPUT: &str = "y";

#[derive(Clone)]
pub enum Values {
    F32(Vec<f32>),
    I64(Vec<i64>),
}

/// The inputs of one run of a graph.
#[derive(Clone)]
pub struct Feed {
    pub inputs: Vec<(&'static str, Values)>,
    /// The shape of every input. The batch comes first.
    pub shape: Vec<usize>,
    /// How many values the graph gives for each item of the batch.
    pub outputs: usize,
}

/// How a peer spends its threads on a batch.
#[derive(Clone, Copy)]
pub enum Schedule {
    /// One run for the whole batch, on all threads.
    Together,
    /// A run for each item, on all threads.
    InTurn,
    /// A run for each item on one thread, with as many at once as there are threads.
    SideBySide,
}

impl Schedule {
    pub fn way(self, graph: &'static str) -> &'static str {
        match self {
            Self::Together => graph,
            Self::InTurn => "one at a time",
            Self::SideBySide => "one to a thread",
        }
    }
}

impl Feed {
    pub fn batch(&self) -> usize {
        self.shape[0]
    }

    /// Those that differ for this batch.
    pub fn schedules(&self) -> &'static [Schedule] {
        match self.batch() {
            1 => &[Schedule::Together],
            _ => &[Schedule::Together, Schedule::InTurn, Schedule::SideBySide],
        }
    }

    /// The feeds of the runs that `schedule` makes, which all have one shape.
    pub fn runs(&self, schedule: Schedule) -> Vec<Self> {
        match schedule {
            Schedule::Together => vec![self.clone()],
            Schedule::InTurn | Schedule::SideBySide => {
                (0..self.batch()).map(|at| self.item(at)).collect()
            }
        }
    }

    /// `values` holds the outputs of every run, in order.
    pub fn answer(&self, values: &[f32]) -> Answer {
        Answer::new(&[self.batch(), self.outputs], values)
    }

    fn item(&self, at: usize) -> Self {
        let shape = [&[1], &self.shape[1..]].concat();
        let len: usize = shape.iter().product();
        let part = |values: &Values| match values {
            Values::F32(values) => Values::F32(values[at * len..][..len].to_vec()),
            Values::I64(values) => Values::I64(values[at * len..][..len].to_vec()),
        };
        let inputs = self.inputs.iter();
        Self {
            inputs: inputs.map(|(name, values)| (*name, part(values))).collect(),
            shape,
            outputs: self.outputs,
        }
    }
}
