//! What a function takes, for callers who learn it at run time, and initial values for it.

use std::string::{String, ToString};
use std::vec::Vec;

use tensor_abi::DType;
use tensor_ir::dim::{Atom, Dim};
use tensor_ir::elaborate::{self, Number, Passing, Type};

use crate::error::{Result, error};
use crate::function::Function;
use crate::schema::Init;
use crate::schema::matching::solve;
use crate::tensor::Tensors;
use crate::tree::Rng;

/// One parameter of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// Its name; a method's first is `self`.
    pub name: String,
    /// Whether it is `&mut`, and so updated in place.
    pub mutable: bool,
    /// Whether it is a struct or an array of them, such as a model, and so has initialisers.
    pub is_struct: bool,
    /// Whether it is a `usize`, which has no leaves.
    pub is_size: bool,
    /// Its tensors.
    pub leaves: Vec<LeafType>,
}

/// One tensor of an [`Argument`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeafType {
    /// The dotted path, which begins with the argument's name.
    pub path: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Each extent as the source writes it: `B`, `784`, `3 * D`.
    pub shape: Vec<String>,
}

fn is_struct(ty: &Type) -> bool {
    match ty {
        Type::Array(part, _) => is_struct(part),
        _ => matches!(ty, Type::Struct { .. }),
    }
}

/// The value of each of a function's symbols, or NaN where it is unknown.
struct Symbols<'a> {
    function: &'a tensor_ir::graph::Function,
    values: Vec<f64>,
}

impl<'a> Symbols<'a> {
    /// From the sizes in `tensors`, and then from the shapes of the inputs there.
    fn find(function: &'a tensor_ir::graph::Function, tensors: &Tensors) -> Symbols<'a> {
        let given = |name| crate::tensor::map::size(tensors.get(name)?).map(|size| size as f64);
        let mut values: Vec<f64> =
            function.symbols.iter().map(|symbol| given(&symbol.name).unwrap_or(f64::NAN)).collect();
        let present = function.inputs.iter().filter_map(|input| Some((input, tensors.get(&input.path)?)));
        let extents = present.flat_map(|(input, tensor)| input.shape.iter().zip(tensor.shape()));
        let extent = |dim| {
            move |values: &[f64]| Symbols { function, values: values.to_vec() }.of(dim).map_or(f64::NAN, |x| x as f64)
        };
        let extents: Vec<_> =
            extents.filter(|(dim, _)| dim.as_const().is_none()).map(|(dim, &value)| (extent(dim), value)).collect();
        solve(&mut values, &extents.iter().map(|(extent, value)| (extent as _, *value)).collect::<Vec<_>>());
        Symbols { function, values }
    }

    fn value(&self, atom: &Atom) -> f64 {
        let named = |symbol: &tensor_ir::graph::Symbol| matches!(atom, Atom::Symbol(name) if *name == symbol.name);
        self.function.symbols.iter().position(named).map_or(f64::NAN, |at| self.values[at])
    }

    /// The extent, or the first symbol in it that is unknown.
    fn of(&self, dim: &Dim) -> Result<i64, String> {
        let mut unknown = None;
        dim.visit(&mut |atom| match atom {
            Atom::Symbol(name) if self.value(atom).is_nan() => unknown = unknown.take().or(Some(name.to_string())),
            _ => {}
        });
        unknown.map_or_else(|| Ok(dim.evaluate(&|atom| self.value(atom) as i64)), Err)
    }
}

impl Function {
    /// The parameters in order.
    pub fn arguments(&self) -> Result<Vec<Argument>> {
        let leaf_type = |leaf: elaborate::Leaf| LeafType {
            shape: leaf.shape.iter().map(Dim::to_string).collect(),
            path: leaf.path,
            dtype: leaf.dtype,
        };
        let arguments = self.elaborated()?.parameters.iter().map(|parameter| Argument {
            name: parameter.name.to_string(),
            mutable: parameter.passing == Passing::Mutable,
            is_struct: is_struct(&parameter.ty),
            is_size: matches!(parameter.ty, Type::Size),
            leaves: parameter.ty.leaves(&parameter.name).into_iter().map(leaf_type).collect(),
        });
        Ok(arguments.collect())
    }

    /// Each symbolic dimension and `usize` argument, with its value if `arguments` gives it or has a shape that does.
    pub fn sizes(&self, arguments: &Tensors) -> Result<Vec<(String, Option<usize>)>> {
        let Symbols { function, values } = Symbols::find(&self.elaborated()?.function, arguments);
        let sizes = values.into_iter().map(|value| (!value.is_nan()).then_some(value as usize));
        Ok(function.symbols.iter().map(|symbol| symbol.name.to_string()).zip(sizes).collect())
    }

    /// Adds to `arguments` each leaf of `argument` that it lacks, with its initial value; a plain tensor's is zero.
    ///
    /// Symbolic sizes are those that [`Function::sizes`] finds.
    pub fn init(&self, argument: &str, arguments: &mut Tensors, rng: &mut Rng) -> Result<()> {
        let (elaborated, name) = (self.elaborated()?, self.name());
        let Some(parameter) = elaborated.parameters.iter().find(|parameter| &*parameter.name == argument) else {
            let names: Vec<_> = elaborated.parameters.iter().map(|parameter| &parameter.name).collect();
            return Err(error!(Name, "`{name}` has no argument `{argument}`; its arguments are {names:?}"));
        };
        let symbols = Symbols::find(&elaborated.function, arguments);
        let number = |number: &Number| number.evaluate(&|atom| symbols.value(atom) as i64);
        let mut made = Vec::new();
        for leaf in parameter.ty.leaves(argument).into_iter().filter(|leaf| arguments.get(&leaf.path).is_none()) {
            let extent = |dim| match symbols.of(dim).map(usize::try_from) {
                Ok(Ok(extent)) => Ok(extent),
                Ok(Err(_)) => Err(error!(Shape, "these sizes make the extent `{dim}` of `{}` negative", leaf.path)),
                Err(symbol) => Err(error!(Name, "the size `{symbol}` is needed to make `{}`", leaf.path)),
            };
            let shape = leaf.shape.iter().map(extent).collect::<Result<Vec<_>>>()?;
            let init = match &leaf.init {
                elaborate::Init::Constant(value) => Init::Constant(number(value)),
                elaborate::Init::Uniform(low, high) => Init::Uniform(number(low), number(high)),
                elaborate::Init::Normal(mean, deviation) => Init::Normal(number(mean), number(deviation)),
                elaborate::Init::Seed => Init::Seed,
            };
            made.push((leaf.path.clone(), init.leaf((leaf.dtype, leaf.quantization), &shape, rng)?));
        }
        arguments.extend(made);
        Ok(())
    }
}
