//! What WGSL, CUDA and HIP spell differently.

use std::sync::LazyLock;

use tensor_abi::DType;

use super::function::{Function, Library, is_word};
use super::{Module, SHARED_BYTES, Shader, Storage, THREADS};

/// A shading language.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Wgsl,
    /// For drivers that give up a shader's loops after so many rounds in all. Each shader ends with a loop of two
    /// rounds, and if that is cut short it sets the `u32` that is bound after its words.
    WatchedWgsl,
    Cuda,
    /// The runtime compilers of CUDA and HIP accept the same text.
    Hip,
}

const COMMON: &str = include_str!("library/common.shader");
static WGSL: LazyLock<Library> = LazyLock::new(|| Library::new(&[COMMON, include_str!("library/wgsl.shader")]));
static CPP: LazyLock<Library> = LazyLock::new(|| Library::new(&[COMMON, include_str!("library/cpp.shader")]));

/// The type that an accessor gives and takes. An element of under four bytes is its bits.
fn stored(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "f32",
        DType::I32 => "i32",
        DType::I64 => "wide",
        _ => "u32",
    }
}

fn accessor(module: &mut Module, (storage, dtype, store): (Storage, DType, bool), body: &str) -> Function {
    let (name, element) = (module.accessor(storage, dtype, store), stored(dtype));
    let header = if store { format!("(i: i32, x: {element})") } else { format!("(i: i32) -> {element}") };
    Function::parse(&format!("fn {name}{header} {{ {body} }}"))
}

fn braced(header: String, body: &str) -> String {
    if body.contains('\n') { format!("{header} {{\n{body}\n}}") } else { format!("{header} {{ {body} }}") }
}

/// Indents each line by the braces that are open before it.
fn indent(text: &str) -> String {
    let (mut depth, mut indented) = (0, String::new());
    for line in text.lines().map(str::trim) {
        depth -= usize::from(line.starts_with('}'));
        indented += &format!("{}{line}\n", "    ".repeat(if line.is_empty() { 0 } else { depth }));
        depth += usize::from(line.ends_with('{'));
    }
    indented
}

impl Dialect {
    pub(super) fn print(self, name: &str, module: Module, bindings: usize, words: usize) -> String {
        let text = match self {
            Dialect::Wgsl | Dialect::WatchedWgsl => wgsl(name, module, bindings, words, self == Dialect::WatchedWgsl),
            Dialect::Cuda | Dialect::Hip => cpp(name, module, bindings, words),
        };
        format!("\n// {name}\n{text}")
    }

    /// A file that has these shaders, which are in this dialect, and what they need of its library.
    pub fn source(self, shaders: &[Shader]) -> String {
        let own: String = shaders.iter().map(|shader| &*shader.text).collect();
        let (prelude, library, spell): (_, &Library, fn(&Function) -> String) = match self {
            Dialect::Wgsl | Dialect::WatchedWgsl => (include_str!("library/prelude.wgsl"), &WGSL, wgsl_function),
            Dialect::Cuda | Dialect::Hip => (include_str!("library/prelude.h"), &CPP, cpp_function),
        };
        let library: String = library.needed_by(&own).into_iter().map(spell).collect();
        indent(&format!("{prelude}\n{library}{own}"))
    }
}

fn wgsl_function(function: &Function) -> String {
    let parameters: Vec<_> = function.parameters.iter().map(|(name, dtype)| format!("{name}: {dtype}")).collect();
    let result = function.result.as_ref().map_or(String::new(), |result| format!(" -> {result}"));
    braced(format!("fn {}({}){result}", function.name, parameters.join(", ")), &function.body) + "\n"
}

/// The parameters and the result.
fn cpp_signature(function: &Function) -> (String, &str) {
    let parameters: Vec<_> = function.parameters.iter().map(|(name, dtype)| format!("{dtype} {name}")).collect();
    (parameters.join(", "), function.result.as_deref().unwrap_or("void"))
}

fn cpp_function(function: &Function) -> String {
    let (parameters, result) = cpp_signature(function);
    braced(format!("static __device__ {result} {}({parameters})", function.name), &function.body) + "\n"
}

/// A load or store of element `at` of an array of 32-bit words. Threads that write parts of one word need atomics.
fn wgsl_access(array: &str, atomic: bool, at: &str, dtype: DType, store: bool) -> String {
    let read = |word: &str| if atomic { format!("atomicLoad(&{array}[{word}])") } else { format!("{array}[{word}]") };
    let write = |word: &str, bits: &str| match atomic {
        true => format!("atomicStore(&{array}[{word}], {bits});"),
        false => format!("{array}[{word}] = {bits};"),
    };
    let (size, mask) = (dtype.size(), if dtype.size() == 1 { "0xffu" } else { "0xffffu" });
    let word = format!("at / {}", (4 / size).max(1));
    let shift = format!("u32(at % {} * {})", (4 / size).max(1), size * 8);
    let access = match (size, store) {
        (8, false) => format!("return wide({}, {});", read("2 * at"), read("2 * at + 1")),
        (8, true) => format!("{} {}", write("2 * at", "x.x"), write("2 * at + 1", "x.y")),
        (4, false) => format!("return bitcast<{dtype}>({});", read("at")),
        (4, true) => write("at", "bitcast<u32>(x)"),
        (_, false) => format!("return ({} >> {shift}) & {mask};", read(&word)),
        (_, true) => {
            format!("atomicAnd(&{array}[{word}], ~({mask} << {shift})); atomicOr(&{array}[{word}], x << {shift});")
        }
    };
    format!("let at = {at}; {access}")
}

fn wgsl(name: &str, mut module: Module, bindings: usize, words: usize, watched: bool) -> String {
    let accesses = module.accesses.clone();
    let atomic = |storages: &[Storage]| {
        accesses.iter().any(|(storage, dtype, store)| *store && dtype.size() < 4 && storages.contains(storage))
    };
    let element = |atomic| if atomic { "atomic<u32>" } else { "u32" };
    let (scratch, atomic_local) = (module.uses(Storage::Scratch), atomic(&[Storage::Scratch, Storage::Local]));

    let mut own_names = vec!["words".to_string(), "local".into()];
    own_names.extend((0..bindings).map(|binding| format!("buffer{binding}")));
    own_names.extend(module.exchanges.iter().map(|dtype| format!("exchange_{dtype}")));
    let vectors = (words + bindings).div_ceil(4);
    let mut text = format!("@group(0) @binding({bindings}) var<uniform> words: array<vec4<i32>, {vectors}>;\n");
    for binding in 0..bindings {
        let last = scratch && binding + 1 == bindings;
        let element = element(if last { atomic_local } else { atomic(&[Storage::Binding(binding)]) });
        text += &format!("@group(0) @binding({binding}) var<storage, read_write> buffer{binding}: array<{element}>;\n");
    }
    if watched {
        own_names.push("cut_short".into());
        text += &format!("@group(0) @binding({}) var<storage, read_write> cut_short: u32;\n", bindings + 1);
        module.line("var state = 1u;\nwhile (state < 5u + opaque_zero) { state = 2u * state + 1u + opaque_zero; }");
        module.line("if (state != 7u) { cut_short = 1u; }");
    }
    if scratch || module.uses(Storage::Local) {
        text += &format!("var<workgroup> local: array<{}, {}>;\n", element(atomic_local), SHARED_BYTES / 4);
    }
    for dtype in &module.exchanges {
        text += &format!("var<workgroup> exchange_{dtype}: array<{dtype}, {THREADS}>;\n");
    }

    let mut functions = vec![Function::parse("fn word(n: i32) -> i32 { return words[n / 4][n % 4]; }")];
    for &(storage, dtype, store) in &accesses {
        let local = wgsl_access("local", atomic_local, "i", dtype, store);
        let bound = |binding: usize, atomic, bytes: &str| {
            let at = format!("(word({}){bytes}) / {} + i", words + binding, dtype.size());
            wgsl_access(&format!("buffer{binding}"), atomic, &at, dtype, store)
        };
        let body = match storage {
            Storage::Binding(binding) => bound(binding, atomic(&[storage]), ""),
            Storage::Local => local,
            Storage::Scratch => {
                let global = bound(bindings - 1, atomic_local, " + group * word(1)");
                format!("if (word(1) <= {SHARED_BYTES}) {{\n{local}\n}} else {{\n{global}\n}}")
            }
        };
        functions.push(accessor(&mut module, (storage, dtype, store), &body));
    }
    functions.append(&mut module.closures);
    text.extend(functions.iter().map(wgsl_function));
    own_names.extend(functions.into_iter().map(|function| function.name));
    text += &format!(
        "@compute @workgroup_size({THREADS})
        fn {name}(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) id: vec3<u32>, \
        @builtin(num_workgroups) count: vec3<u32>) {{
        let lane = i32(thread);
        let groups = i32(count.x);
        group = i32(id.x);
        opaque_zero = u32(word(0)) >> 31u;
        {}}}\n",
        module.body
    );

    // WGSL has no scope for what belongs to one entry point, so the entry point's name stands for one.
    let prefix = name.replace("kernel_", "k");
    let pieces = text.split_inclusive(|c| !is_word(c)).map(|piece| {
        let own = own_names.iter().any(|own| own == piece.trim_end_matches(|c| !is_word(c)));
        if own { format!("{prefix}_{piece}") } else { piece.into() }
    });
    pieces.collect()
}

fn cpp(name: &str, mut module: Module, bindings: usize, words: usize) -> String {
    // One parameter, so that every kernel is launched in the same way.
    let mut own = format!(
        "extern \"C\" __global__ void __launch_bounds__({THREADS}) {name}(const Arguments<{}, {words}> arguments) {{\n",
        bindings.max(1)
    );
    own += "const i32 lane = threadIdx.x, group = blockIdx.x, groups = gridDim.x;\n";
    if module.uses(Storage::Scratch) || module.uses(Storage::Local) {
        own += &format!("__shared__ wide local[{}];\n", SHARED_BYTES / 8);
    }
    for dtype in &module.exchanges {
        own += &format!("__shared__ {dtype} exchange_{dtype}[{THREADS}];\n");
    }
    if module.uses(Storage::Scratch) {
        let global = format!("arguments.buffers[{}] + wide(group) * arguments.words[1]", bindings - 1);
        own += &format!("char* const scratch = arguments.words[1] <= {SHARED_BYTES} ? (char*) local : {global};\n");
    }
    let mut functions = vec![Function::parse("fn word(n: i32) -> i32 { return arguments.words[n]; }")];
    for access @ (storage, dtype, store) in module.accesses.clone() {
        let memory = match storage {
            Storage::Binding(binding) => format!("arguments.buffers[{binding}]"),
            Storage::Scratch => "scratch".into(),
            Storage::Local => "local".into(),
        };
        let element = ["unsigned char", "unsigned short"].get(dtype.size() - 1).copied().unwrap_or(stored(dtype));
        let place = format!("(({element}*) {memory})[i]");
        let body = if store { format!("{place} = x;") } else { format!("return {place};") };
        functions.push(accessor(&mut module, access, &body));
    }
    for function in functions.iter().chain(&module.closures) {
        let (parameters, result) = cpp_signature(function);
        let header = format!("let {} = [&]({parameters}) -> {result}", function.name);
        own += &(braced(header, &function.body) + ";\n");
    }
    own + &module.body + "}\n"
}
