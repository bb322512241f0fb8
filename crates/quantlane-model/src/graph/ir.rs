//! A graph of values, which knows how many readers each has.

use smallvec::SmallVec;

use super::key::Slice;
use super::op::{Op, View};
use super::runtime::{Runtime, Type};
use super::strided::{Axes, Strided};

/// A node, and so its value.
pub type Id = usize;

pub(crate) type Ids = SmallVec<[Id; 3]>;

pub(crate) struct Node<R: Runtime> {
    pub(crate) op: Op,
    pub(crate) inputs: Ids,
    pub(crate) shape: Axes,
    pub(crate) dtype: Type,
    /// The framework's operation that it stands for, on the same inputs.
    pub(crate) native: Option<R::Native>,
    /// What each element is, if that is known and all are alike.
    pub(crate) scalar: Option<f64>,
    /// The outputs and the live nodes that read it. With none it is dead, and no reader of its inputs.
    readers: usize,
}

/// One run of a model, for one set of input shapes.
pub struct Graph<R: Runtime> {
    pub(crate) nodes: Vec<Node<R>>,
    pub(crate) constants: Vec<R::Floats>,
    pub(crate) outputs: Vec<Id>,
}

impl<R: Runtime> Default for Graph<R> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            constants: Vec::new(),
            outputs: Vec::new(),
        }
    }
}

impl<R: Runtime> Graph<R> {
    /// Adds a node. Unless a kernel computes `op`, it needs the `native` operation.
    pub fn push(
        &mut self,
        op: Op,
        inputs: &[Id],
        (shape, dtype): (&[usize], Type),
        native: Option<R::Native>,
    ) -> Id {
        let scalar = inputs
            .first()
            .filter(|_| matches!(op, Op::View(_)))
            .and_then(|&x| self.nodes[x].scalar);
        self.nodes.push(Node {
            op,
            inputs: inputs.into(),
            shape: shape.into(),
            dtype,
            native,
            scalar,
            readers: 0,
        });
        self.nodes.len() - 1
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: R::Floats, dtype: Type) -> Id {
        let id = self.push(Op::Opaque, &[], (&R::shape(&tensor), dtype), None);
        self.set_constant(id, tensor);
        id
    }

    /// Says that each element of `v` is `value`.
    pub fn set_scalar(&mut self, v: Id, value: f64) {
        self.nodes[v].scalar = Some(value);
    }

    /// Makes `v` the next output.
    pub fn output(&mut self, v: Id) {
        self.outputs.push(v);
        self.count(&[v], true);
    }

    pub(crate) fn op(&self, v: Id) -> &Op {
        &self.nodes[v].op
    }

    pub(crate) fn inputs(&self, v: Id) -> &[Id] {
        &self.nodes[v].inputs
    }

    /// The shape of `v`.
    pub fn shape(&self, v: Id) -> &[usize] {
        &self.nodes[v].shape
    }

    pub(crate) fn dtype(&self, v: Id) -> Type {
        self.nodes[v].dtype
    }

    /// The elements of `v`.
    pub(crate) fn size(&self, v: Id) -> usize {
        self.shape(v).iter().product()
    }

    pub(crate) fn readers(&self, v: Id) -> usize {
        self.nodes[v].readers
    }

    /// The elements of a parameter that `v` is a view of, if it is one.
    pub(crate) fn slice(&self, v: Id) -> Option<Slice> {
        match self.op(v) {
            &Op::Param(param) if self.dtype(v).is_float() => Some(Slice {
                param,
                layout: Strided::row_major(self.shape(v)),
            }),
            Op::View(view) => {
                let Slice { param, layout } = self.slice(self.inputs(v)[0])?;
                Some(Slice {
                    param,
                    layout: view.of(&layout, self.shape(v))?,
                })
            }
            _ => None,
        }
    }

    /// The nodes that some output needs.
    pub(crate) fn live(&self) -> impl Iterator<Item = Id> {
        (0..self.nodes.len()).filter(|&v| self.readers(v) > 0)
    }

    /// Adds a node of the type of its first input.
    pub(crate) fn add(&mut self, op: Op, inputs: &[Id], shape: &[usize]) -> Id {
        self.push(op, inputs, (shape, self.dtype(inputs[0])), None)
    }

    /// `v` as `shape`.
    pub(crate) fn reshape(&mut self, v: Id, shape: &[usize]) -> Id {
        self.add(Op::View(View::Reshape), &[v], shape)
    }

    /// `len` places of an `axis` of `v`, from `start` on.
    pub(crate) fn narrow(&mut self, v: Id, axis: usize, start: usize, len: usize) -> Id {
        let mut shape = Axes::from(self.shape(v));
        let starts = (0..shape.len())
            .map(|own| if own == axis { start } else { 0 })
            .collect();
        shape[axis] = len;
        self.add(Op::View(View::Narrow(starts)), &[v], &shape)
    }

    /// `v` with its last two axes swapped.
    pub(crate) fn transpose(&mut self, v: Id) -> Id {
        let (rank, mut shape) = (self.shape(v).len(), Axes::from(self.shape(v)));
        let mut axes = Axes::from_iter(0..rank);
        axes.swap(rank - 2, rank - 1);
        shape.swap(rank - 2, rank - 1);
        self.add(Op::View(View::Permute(axes)), &[v], &shape)
    }

    /// Gives the live `v` another way to the same value.
    pub(crate) fn set(&mut self, v: Id, op: Op, inputs: &[Id]) {
        (self.nodes[v].op, self.nodes[v].native) = (op, None);
        self.rewire(v, inputs);
    }

    /// [`set`](Self::set), to the elements of `other`.
    pub(crate) fn alias(&mut self, v: Id, other: Id) {
        self.set(v, Op::View(View::Reshape), &[other]);
    }

    /// [`set`](Self::set), to `tensor`.
    pub(crate) fn set_constant(&mut self, v: Id, tensor: R::Floats) {
        if self.size(v) == 1 {
            self.set_scalar(v, R::values(&tensor)[0]);
        }
        self.constants.push(tensor);
        self.set(v, Op::Constant(self.constants.len() - 1), &[]);
    }

    /// Has the live `v` read other nodes that have the same values.
    pub(crate) fn rewire(&mut self, v: Id, inputs: &[Id]) {
        self.count(inputs, true);
        let old = std::mem::replace(&mut self.nodes[v].inputs, inputs.into());
        self.count(&old, false);
    }

    /// Makes each output `v` the node `same[v]`, which has its value.
    pub(crate) fn redirect_outputs(&mut self, same: &[Id]) {
        let old = std::mem::take(&mut self.outputs);
        old.iter().for_each(|&v| self.output(same[v]));
        self.count(&old, false);
    }

    /// Gives each of `values` one reader more, or one fewer.
    fn count(&mut self, values: &[Id], more: bool) {
        let mut pending = Ids::from(values);
        while let Some(v) = pending.pop() {
            let node = &mut self.nodes[v];
            node.readers = if more {
                node.readers + 1
            } else {
                node.readers - 1
            };
            if node.readers == usize::from(more) {
                pending.extend_from_slice(&node.inputs);
            }
        }
    }

    /// Drops the dead nodes, and puts the rest in an order in which they can run. That is the model's own,
    /// with each new node just before its first reader.
    pub(crate) fn sort(&mut self) {
        let (mut places, mut order, mut pending) =
            (vec![None; self.nodes.len()], Vec::new(), Vec::new());
        for root in self.live() {
            pending.push(root);
            while let Some(&v) = pending.last() {
                if let Some(&input) = self
                    .inputs(v)
                    .iter()
                    .find(|&&input| places[input].is_none())
                {
                    pending.push(input);
                    continue;
                }
                pending.pop();
                places[v].get_or_insert_with(|| {
                    order.push(v);
                    order.len() - 1
                });
            }
        }
        let renumber = |v: &mut Id| *v = places[*v].expect("it is live");
        let mut nodes = Vec::from_iter(self.nodes.drain(..).map(Some));
        self.nodes
            .extend(order.into_iter().filter_map(|v| nodes[v].take()));
        self.nodes
            .iter_mut()
            .flat_map(|node| &mut node.inputs)
            .chain(&mut self.outputs)
            .for_each(renumber);
    }
}
