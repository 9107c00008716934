//! The text of the part of this crate that emitted code calls. The command carries it, to build such code wherever it
//! is installed.

/// Every file under `src/math`, `src/routines` and `src/simd`, but their tests.
pub const SOURCES: &[(&str, &str)] = tensor_abi::files!(
    "math/exponential.rs" "math/logarithm.rs" "math/mod.rs" "math/power.rs" "math/random.rs" "math/trigonometric.rs"
    "routines/argsort.rs" "routines/depthwise.rs" "routines/mod.rs" "routines/transpose.rs"
    "routines/quantized/byte_matmul.rs"
    "routines/quantized/decode.rs" "routines/quantized/dot.rs" "routines/quantized/input.rs" "routines/quantized/mod.rs"
    "routines/quantized/product.rs" "routines/quantized/tile.rs" "routines/quantized/weights.rs"
    "simd/arithmetic.rs" "simd/extension.rs"
    "simd/avx2.rs" "simd/avx512.rs" "simd/isa.rs" "simd/mod.rs" "simd/neon.rs" "simd/portable.rs"
);
