//! Small programs against PyTorch's float64 answers, on each backend, and programs that must be refused.

mod fusion;
mod gpu;
mod recorded;
mod refused;

/// A module for each group, whose block emits its kernels in every profile.
macro_rules! groups {
    ($($(#[$condition:meta])? $group:ident: $file:literal,)*) => {$(
        $(#[$condition])?
        mod $group {
            use tensor_dsl::Backend;

            tensor_dsl::tensor! {
                #![aot]
                include!($file);
            }

            #[test]
            fn aot() {
                crate::recorded::check(stringify!($group), __FUNCTIONS, Backend::Aot);
            }

            #[test]
            fn eager() {
                crate::recorded::check(stringify!($group), __FUNCTIONS, Backend::Eager);
            }

            #[test]
            #[cfg_attr(not(feature = "jit"), ignore = "needs the feature `jit`")]
            fn jit() {
                crate::recorded::check(stringify!($group), __FUNCTIONS, Backend::Jit);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                crate::gpu::check(stringify!($group), __FUNCTIONS);
            }
        }
    )*};
}

groups! {
    control: "tests/conformance/cases/control.tensor",
    elementwise: "tests/conformance/cases/elementwise.tensor",
    half: "tests/conformance/cases/half.tensor",
    hazards: "tests/conformance/cases/hazards.tensor",
    images: "tests/conformance/cases/images.tensor",
    movement: "tests/conformance/cases/movement.tensor",
    #[cfg(all(feature = "linalg", feature = "fft"))]
    numerics: "tests/conformance/cases/numerics.tensor",
    operators: "tests/conformance/cases/operators.tensor",
    products: "tests/conformance/cases/products.tensor",
    reductions: "tests/conformance/cases/reductions.tensor",
    reported: "tests/conformance/cases/reported.tensor",
    transforms: "tests/conformance/cases/transforms.tensor",
}

fn cases() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases")
}
