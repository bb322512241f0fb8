//! A graph that is ready to run.

use quantlane::{FloatReason, Result};
use smallvec::SmallVec;

use super::ir::{Graph, Id, Node};
use super::key::{Form, Join};
use super::library::{Library, Shared};
use super::op::{Op, Pool};
use super::operations::{evaluate, has_kernel};
use super::runtime::{Runtime, reshape};
use super::weights::Weights;
use crate::backend::Data;
use crate::nn::feature_map::FeatureMap;
use crate::stopwatch::timed;

/// The steps of a model for one set of input shapes. Its layers are its program's, in whatever state they are.
pub struct Plan<R: Runtime> {
    steps: Vec<Step<R>>,
    outputs: Vec<Id>,
    /// How often each value is read.
    readers: Vec<usize>,
}

struct Step<R: Runtime> {
    node: Node<R>,
    /// Its value, if it is a parameter or a constant.
    tensor: Option<R::Floats>,
    layers: SmallVec<[Shared<R>; 2]>,
}

enum Value<R: Runtime> {
    Tensor(R::Floats),
    /// It has four axes, though its node may be a batch of sequences.
    Images(FeatureMap<R>),
    Tuple(Vec<R::Floats>),
}

/// The values that still have readers, and how many. The last takes the value, so that it may write over it, and
/// the buffer is free for the next result.
struct Values<'a, R: Runtime> {
    plan: &'a Plan<R>,
    held: Vec<Option<Value<R>>>,
    readers: Vec<usize>,
}

impl<R: Runtime> Plan<R> {
    /// That of a sorted `graph`.
    pub(crate) fn new(graph: Graph<R>, library: &mut Library<R>) -> Result<Self> {
        let readers = Vec::from_iter(graph.live().map(|v| graph.readers(v)));
        let norms = graph
            .live()
            .filter(|&v| matches!(graph.op(v), Op::Norm(..) | Op::BatchNorm(..)));
        for slice in norms
            .flat_map(|v| &graph.inputs(v)[1..])
            .filter_map(|&v| graph.slice(v))
        {
            library.read(slice.param, FloatReason::Norm)?;
        }
        let step = |node: Node<R>| {
            let (mut tensor, mut layers) = (None, SmallVec::new());
            match &node.op {
                &Op::Param(param) => tensor = Some(library.read(param, FloatReason::Foreign)?),
                &Op::Constant(constant) => tensor = Some(graph.constants[constant].clone()),
                Op::Layer(key) => layers.push(library.layer(key)?),
                Op::Attention(..) => layers.push(library.attention.clone()),
                Op::ConvSum(keys) => {
                    layers.extend([library.layer(&keys[0])?, library.layer(&keys[1])?])
                }
                _ => {}
            }
            Ok(Step {
                node,
                tensor,
                layers,
            })
        };
        let steps = graph.nodes.into_iter().map(step).collect::<Result<_>>()?;
        Ok(Self {
            steps,
            outputs: graph.outputs,
            readers,
        })
    }

    /// The model's outputs for `inputs`, which have the shapes and the types that it was made for.
    pub fn run(&self, inputs: &[R::Floats]) -> Result<Vec<R::Floats>> {
        let mut values = Values {
            plan: self,
            held: Vec::with_capacity(self.steps.len()),
            readers: self.readers.clone(),
        };
        for step in &self.steps {
            let value = match (&step.tensor, &step.node.op) {
                (Some(_), _) => None,
                (_, &Op::Input(number)) => Some(Value::Tensor(inputs[number].clone())),
                _ => Some(step.run(&mut values)?),
            };
            values.held.push(value);
        }
        self.outputs.iter().map(|&v| values.tensor(v)).collect()
    }

    /// What each step that computes anything is called, in order.
    pub fn steps(&self) -> impl Iterator<Item = String> {
        self.steps
            .iter()
            .filter_map(|Step { node, layers, .. }| match (&node.op, &node.native) {
                (Op::Input(_) | Op::Param(_) | Op::Constant(_) | Op::Part(_) | Op::View(_), _) => {
                    None
                }
                (op, Some(native)) if !has_kernel(op) => Some(R::describe(native)),
                (op, _) => {
                    Some(op.describe(node.inputs.len(), layers.first().map(|layer| layer.spec())))
                }
            })
    }
}

impl<R: Runtime> Step<R> {
    fn run(&self, values: &mut Values<R>) -> Result<Value<R>> {
        let (node, inputs) = (&self.node, &self.node.inputs[..]);
        let in_float = |float: &Weights<R>, x| float.convolve(&self.layers[0].spec().kind, x);
        let y = match &node.op {
            Op::Layer(key) => match &key.form {
                Form::Linear | Form::Table => {
                    return self
                        .product(values)
                        .map(|y| Value::Tensor(reshape::<R>(y, &node.shape)));
                }
                Form::Conv(_) => values
                    .images(inputs[0])
                    .convolve(&self.layers[0], in_float)?,
                Form::Join(join, _) => {
                    let parts = Vec::from_iter(inputs.iter().map(|&v| values.images(v)));
                    match join {
                        Join::Sum => parts[0].join(&parts[1], &self.layers[0])?,
                        Join::Product => parts[0].multiply(&parts[1], &self.layers[0])?,
                        Join::Cat => FeatureMap::cat(&Vec::from_iter(&parts), &self.layers[0])?,
                    }
                }
            },
            Op::ConvSum(_) => values.images(inputs[0]).convolve_and_join(
                &self.layers[0],
                in_float,
                &values.images(inputs[1]),
                &self.layers[1],
            )?,
            &Op::Pool(pool) if node.native.is_none() => match (pool, values.images(inputs[0])) {
                (Pool::Max(options), x) => x.max_pool(options)?,
                (Pool::Average(options), x) => x.avg_pool(options)?,
                (Pool::Nearest, x) => x.upsample([node.shape[2], node.shape[3]])?,
                (Pool::Global, x) => {
                    return Ok(Value::Tensor(reshape::<R>(
                        x.global_avg_pool()?,
                        &node.shape,
                    )));
                }
            },
            &Op::Part(number) => match values.take(inputs[0]) {
                Value::Tuple(mut all) => return Ok(Value::Tensor(all.swap_remove(number))),
                _ => unreachable!("a part is of a tuple"),
            },
            op => {
                let operands = inputs
                    .iter()
                    .map(|&v| values.tensor(v))
                    .collect::<Result<SmallVec<[_; 3]>>>()?
                    .into_iter();
                return match (op, &node.native) {
                    (Op::Tuple, Some(native)) => Ok(Value::Tuple(R::interpret(native, operands))),
                    (Op::Attention(..), _) => self.layers[0]
                        .call(|state| evaluate(node, operands, state.is_integer_attention()))
                        .map(Value::Tensor),
                    _ if has_kernel(op) => {
                        timed(|| evaluate(node, operands, false)).map(Value::Tensor)
                    }
                    _ => evaluate(node, operands, false).map(Value::Tensor),
                };
            }
        };
        Ok(Value::Images(y))
    }

    fn product(&self, values: &mut Values<R>) -> Result<R::Floats> {
        let (layer, inputs) = (&self.layers[0], &self.node.inputs);
        let (x, own) = (
            values.tensor(inputs[0])?,
            &values.plan.steps[inputs[0]].node,
        );
        if !own.dtype.is_float() {
            let ids = reshape::<R>(x, &[own.shape.iter().product()]);
            let look_up =
                |table: &_, ids| R::look_up(table, ids).map_err(|cause| layer.about(cause));
            return layer.embed::<R, _>(ids, |float, ids| Ok(float.look_up(ids)), look_up);
        }
        let residual = inputs.get(1).map(|&v| -> Result<_> {
            let shape = [&own.shape[..own.shape.len() - 1], &layer.spec().shape[..1]].concat();
            Ok(reshape::<R>(values.tensor(v)?, &shape))
        });
        layer.forward::<R>("Linear", x, residual.transpose()?, Weights::project)
    }
}

impl<R: Runtime> Values<'_, R> {
    fn take(&mut self, v: Id) -> Value<R> {
        self.readers[v] -= 1;
        match (&self.plan.steps[v].tensor, &mut self.held[v]) {
            (Some(tensor), _) => Value::Tensor(tensor.clone()),
            (_, held) if self.readers[v] == 0 => held.take().expect("it has been computed"),
            (_, Some(Value::Tensor(x))) => Value::Tensor(x.clone()),
            (_, Some(Value::Images(x))) => Value::Images(x.clone()),
            (_, Some(Value::Tuple(all))) => Value::Tuple(all.clone()),
            (_, None) => unreachable!("it has been computed"),
        }
    }

    fn tensor(&mut self, v: Id) -> Result<R::Floats> {
        match self.take(v) {
            Value::Tensor(x) => Ok(x),
            Value::Images(x) => Ok(reshape::<R>(x.to_floats()?, &self.plan.steps[v].node.shape)),
            Value::Tuple(_) => unreachable!("only parts read a tuple"),
        }
    }

    fn images(&mut self, v: Id) -> FeatureMap<R> {
        match (self.take(v), &self.plan.steps[v].node.shape[..]) {
            (Value::Images(x), _) => x,
            (Value::Tensor(x), &[batch, channels, len]) => {
                FeatureMap::new(Data::Floats(reshape::<R>(x, &[batch, channels, 1, len])))
            }
            (Value::Tensor(x), _) => FeatureMap::new(Data::Floats(x)),
            (Value::Tuple(_), _) => unreachable!("only parts read a tuple"),
        }
    }
}
