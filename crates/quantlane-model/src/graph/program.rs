//! A compiled model, but for its front end.

use std::sync::{Mutex, PoisonError};

use quantlane::{Context, FloatReason, ModelFile, Recipe, Result, View};

use super::ir::Graph;
use super::library::{Library, kept};
use super::params::Param;
use super::passes::optimize;
use super::plan::Plan;
use super::record::Record;
use super::runtime::{Runtime, Type};
use super::weights::Weights;
use crate::backend::FloatType;
use crate::error::{COMPILED, bail};
use crate::layer::observer::lock;
use crate::quantizer::registry::{Loose, Registry};
use crate::quantizer::save::{Borrower, exact_floats};
use crate::quantizer::steps::{Member, Steps};

/// A model's parameters, and the layers that its graphs have been found to have.
///
/// Until it is quantized, each new layer joins its [`Steps`]. After that a graph may still need one, if no sample
/// took its branch. Its weights are then had from the layers that hold them.
pub struct Program<R: Runtime> {
    library: Mutex<Library<R>>,
    steps: Steps<Weights<R>>,
    /// The parameter that each of the steps' loose tensors is.
    loose: Vec<usize>,
    /// Each pattern so far, with its recipe unless it keeps layers in float. It holds for later layers too.
    rules: Vec<(String, Option<Recipe>)>,
}

impl<R: Runtime> Program<R> {
    /// That of a float model. Its `params` are sorted by name, and a graph calls each by its place there.
    pub fn new(params: Vec<Param<R>>) -> Self {
        Self::of(Library::new(params))
    }

    fn of(library: Library<R>) -> Self {
        let mut steps = Steps::default();
        steps.members.push(Member::new(
            String::new(),
            Vec::new(),
            library.attention.clone(),
            None,
        ));
        Self {
            library: Mutex::new(library),
            steps,
            loose: Vec::new(),
            rules: Vec::new(),
        }
    }

    /// The one that was saved as `file`. Only the names, shapes and kinds of `params` count.
    pub fn load(cx: &Context, file: ModelFile, params: &[Param<R>]) -> Result<Self> {
        let mut registry = Registry::new(Some(file), Default::default())?;
        let library = Record::of(&registry, params)?.load(cx, &mut registry)?;
        registry.finish(false)?;
        library
            .attention
            .set_state(registry.stateless(library.attention.spec()));
        let mut program = Self::of(library);
        program.update();
        Ok(program)
    }

    /// Lends `read` the parameters.
    pub fn with_params<T>(&self, read: impl FnOnce(&[Param<R>]) -> T) -> T {
        read(&lock(&self.library).params)
    }

    /// Fuses `graph`, and gives it its layers.
    pub fn plan(&self, mut graph: Graph<R>) -> Result<Plan<R>> {
        let library = &mut *lock(&self.library);
        optimize(&mut graph, library)?;
        Plan::new(graph, library)
    }

    /// Whether it has been quantized or loaded.
    pub fn is_quantized(&self) -> bool {
        lock(&self.library).frozen
    }

    /// Its steps, to read.
    pub fn steps(&self) -> &Steps<Weights<R>> {
        &self.steps
    }

    /// Has the long steps tell `callback` how far they are.
    pub fn set_progress(&mut self, callback: impl Fn(quantlane::Progress) + Send + Sync + 'static) {
        self.steps.set_progress(callback);
    }

    /// The steps of a float model, with every layer so far.
    pub fn float_steps(&mut self) -> Result<&mut Steps<Weights<R>>> {
        if self.is_quantized() {
            bail!(
                Argument,
                COMPILED,
                "the model is quantized already, and its floats are gone"
            );
        }
        self.update();
        if self.steps.names().next().is_none() {
            bail!(
                Argument,
                COMPILED,
                "the model ran no linear layer, convolution or table whose weights are its parameters: have the closure call the model that it is given"
            );
        }
        Ok(&mut self.steps)
    }

    /// Gives the layers that match `pattern` a `recipe`, or with none leaves them in float.
    pub fn configure(&mut self, pattern: &str, recipe: Option<Recipe>) -> Result<()> {
        match (self.float_steps()?, recipe) {
            (steps, Some(recipe)) => steps.configure(pattern, recipe)?,
            (steps, None) => steps.keep_float(pattern)?,
        }
        self.rules.push((pattern.to_owned(), recipe));
        Ok(())
    }

    /// Tells the steps of new layers, and of the parameters that a file would hold beside them.
    fn update(&mut self) {
        let library = self
            .library
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        // The first member is attention.
        for entry in &library.layers[self.steps.members.len() - 1..] {
            let (name, layer) = (entry.name.clone(), entry.layer.clone());
            let mut member = Member::new(
                name,
                library.aliases(&entry.key),
                layer,
                kept(entry.layer.spec()),
            );
            for (_, recipe) in Vec::from_iter(
                self.rules
                    .iter()
                    .filter(|(pattern, _)| member.matches(pattern)),
            ) {
                match recipe {
                    Some(recipe) => member.recipe = *recipe,
                    None => member.kept = member.kept.or(Some(FloatReason::Kept)),
                }
            }
            self.steps.members.push(member);
        }
        let reasons = match library.frozen {
            true => Vec::from_iter(
                library
                    .params
                    .iter()
                    .map(|param| param.tensor.as_ref().map(|_| FloatReason::Foreign)),
            ),
            false => library.reasons(),
        };
        let record = Record::new(library, reasons.iter().map(Option::is_some));
        let loose = |i: usize| {
            let (name, shape) = (
                record.params[i].entry.clone()?,
                library.params[i].shape.clone(),
            );
            Some((
                i,
                Loose {
                    name,
                    shape,
                    dtype: FloatType::F32,
                    copy_of: None,
                    reason: reasons[i]?,
                },
            ))
        };
        (self.loose, self.steps.loose) = (0..reasons.len()).filter_map(loose).unzip();
        self.steps.compiled = Some(serde_json::to_value(record).expect("its keys are strings"));
    }

    /// Gives the layers their kernels, and frees the parameters that they replace. Earlier plans hold those, and
    /// must go.
    pub fn quantize(&mut self) -> Result<()> {
        self.float_steps()?.quantize()?;
        let library = self
            .library
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        for (i, param) in library.params.iter_mut().enumerate() {
            param
                .tensor
                .take_if(|_| self.loose.binary_search(&i).is_err());
        }
        library.frozen = true;
        Ok(())
    }

    /// A quantized model, as a file.
    pub fn to_file(&self) -> Result<ModelFile> {
        let library = lock(&self.library);
        if !library.frozen {
            bail!(
                Argument,
                COMPILED,
                "the model is still in float: call `quantize` first"
            );
        }
        self.steps.to_file(|i, name, borrower: Borrower| {
            let param = &library.params[self.loose[i]];
            match (param.tensor.as_ref().expect("it is loose"), param.dtype) {
                (tensor, Type::Float(_)) => R::read(tensor, |_, x| borrower(x)),
                (tensor, _) => borrower(&View::new(
                    &exact_floats(name, R::values(tensor).into_iter().map(|x| x as i64))?,
                    &param.shape,
                )?),
            }
        })
    }
}
