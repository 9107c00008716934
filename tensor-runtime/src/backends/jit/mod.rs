//! The JIT backend: Cranelift compiles the block form of each kernel.
//!
//! Cranelift's vectors hold four floats. So its code does the outer loops and the indices, and with AVX2 or AVX-512 calls
//! inner loops of our own. Elsewhere it also does the runs of cheap arithmetic. The precompiled routines do the rest.

mod control;
mod fetch;
mod lanes;
mod loops;
mod stages;
mod wide;

use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExtFuncData, ExternalName, Function, Inst, InstBuilder, UserExternalName, UserFuncName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use tensor_abi::{ALIGNMENT, KernelFn, Task};
use tensor_ir::kernel::{Kernel, Stmt};
use tensor_kernels::simd::Isa;

/// The body and the finish of each of a program's kernels, in memory that is freed with it.
pub(crate) struct Code {
    functions: Vec<[Option<KernelFn>; 2]>,
    module: Option<JITModule>,
}

// SAFETY: once the code is made, only `drop` touches the module, and the code itself keeps no state.
unsafe impl Sync for Code {}

fn failure(cause: impl ToString) -> String {
    format!("the JIT cannot compile for this machine: {}", cause.to_string())
}

fn target() -> Result<OwnedTargetIsa, String> {
    let mut flags = settings::builder();
    // The block form is already free of repeated and loop-invariant work, so Cranelift's optimiser would only take time.
    for (name, value) in [
        ("opt_level", "none"),
        ("enable_verifier", if tensor_ir::VERIFIES_PASSES { "true" } else { "false" }),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("is_pic", "false"),
    ] {
        flags.set(name, value).map_err(failure)?;
    }
    cranelift_native::builder().map_err(failure)?.finish(settings::Flags::new(flags)).map_err(failure)
}

fn parts(kernel: &Kernel) -> [&[Stmt]; 2] {
    [&kernel.body, &kernel.finish]
}

/// Gives the loop's number among the module's functions.
fn define_loop(module: &mut JITModule, code: &wide::Loop) -> Result<u32, String> {
    // A call brings its own signature, so the declared one is never used.
    let id = module.declare_anonymous_function(&module.make_signature()).map_err(failure)?;
    module.define_function_bytes(id, ALIGNMENT as u64, &code.bytes().map_err(failure)?, &[]).map_err(failure)?;
    Ok(id.as_u32())
}

impl Code {
    pub fn new(kernels: &[Kernel]) -> Result<Code, String> {
        let (target, isa) = (target()?, Isa::detect());
        let mut code = Code { functions: Vec::new(), module: None };
        let module = code.module.insert(JITModule::new(JITBuilder::with_isa(target.clone(), default_libcall_names())));
        let mut context = Context::new();
        let mut define = |kernel, statements: &[Stmt]| {
            if statements.is_empty() {
                return Ok(None);
            }
            context.clear();
            let mut failed = None;
            control::translate(kernel, statements, isa, &*target, &mut context.func, &mut |code, caller| {
                let index = define_loop(module, &code).map_err(|error| failed = Some(error)).unwrap_or(0);
                // Namespace 0 is that of a module's functions.
                ExternalName::user(caller.declare_imported_user_function(UserExternalName { namespace: 0, index }))
            });
            failed.map_or(Ok(()), Err)?;
            let id = module.declare_anonymous_function(&context.func.signature).map_err(failure)?;
            module.define_function(id, &mut context).map_err(|error| failure(format!("{error:?}")))?;
            Ok::<_, String>(Some(id))
        };
        let mut ids = Vec::new();
        for kernel in kernels {
            let [body, finish] = parts(kernel).map(|statements| define(kernel, statements));
            ids.push([body?, finish?]);
        }
        module.finalize_definitions().map_err(failure)?;
        // SAFETY: each function has the signature of a kernel, in the platform's calling convention.
        let entry = |id| unsafe { core::mem::transmute::<*const u8, KernelFn>(module.get_finalized_function(id)) };
        code.functions = ids.into_iter().map(|ids| ids.map(|id| id.map(entry))).collect();
        Ok(code)
    }
}

impl crate::run::Code for Code {
    unsafe fn body(&self, kernel: usize, arguments: *const usize, task: &Task) {
        if let Some(body) = self.functions[kernel][0] {
            // SAFETY: the caller passes what the kernel takes.
            unsafe { body(arguments, task) }
        }
    }

    unsafe fn finish(&self, kernel: usize, arguments: *const usize, task: &Task) {
        if let Some(finish) = self.functions[kernel][1] {
            // SAFETY: the caller passes what the kernel takes.
            unsafe { finish(arguments, task) }
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.take() {
            // SAFETY: the code runs only while `self` is borrowed, and no pointer to it leaves this module.
            unsafe { module.free_memory() }
        }
    }
}

/// The kernels in Cranelift's text form, with the name of each routine in place of its address, and the assembly of
/// each wide loop in a comment.
pub(crate) fn clif(kernels: &[Kernel]) -> Result<String, String> {
    let (target, mut text) = (target()?, String::new());
    for (number, kernel) in kernels.iter().enumerate() {
        for (statements, suffix) in parts(kernel).into_iter().zip(["", "_finish"]).filter(|part| !part.0.is_empty()) {
            let mut function = Function::new();
            function.name = UserFuncName::testcase(format!("kernel_{number}{suffix}"));
            let mut loops = Vec::new();
            let link = &mut |code: wide::Loop, _: &mut Function| {
                let name = format!("kernel_{number}{suffix}_loop_{}", loops.len());
                loops.push(format!("; %{name}\n{}\n", code.listing()));
                ExternalName::testcase(name)
            };
            for (call, routine) in control::translate(kernel, statements, Isa::detect(), &*target, &mut function, link)
            {
                call_by_name(&mut function, call, &routine);
            }
            text += &format!("{}\n{}", function.display(), loops.concat());
        }
    }
    Ok(text)
}

/// Makes a direct call of a `call` through a constant address, which differs from run to run.
fn call_by_name(function: &mut Function, call: Inst, routine: &str) {
    let (Some(signature), &[address, ref arguments @ ..]) =
        (function.dfg.call_signature(call), function.dfg.inst_args(call))
    else {
        unreachable!("it is an indirect call")
    };
    let (arguments, name) = (arguments.to_vec(), ExternalName::testcase(routine));
    let callee = function.import_function(ExtFuncData { name, signature, colocated: false, patchable: false });
    let constant = function.dfg.value_def(address).unwrap_inst();
    function.layout.remove_inst(constant);
    function.replace(call).call(callee, &arguments);
}
