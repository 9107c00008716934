// What CUDA and HIP have natively. Arithmetic goes through unsigned types, as signed overflow is undefined.

fn barrier() { __syncthreads(); }
fn from_bits(bits: u32) -> f32 { return __uint_as_float(bits); }
fn to_bits(x: f32) -> u32 { return __float_as_uint(x); }
fn constant_f32(bits: u32) -> f32 { return from_bits(bits); }

fn join(low: u32, high: u32) -> wide { return wide((unsigned long long) high << 32 | low); }
fn low_word(a: wide) -> u32 { return u32(a); }
fn high_word(a: wide) -> u32 { return u32(a >> 32); }
fn add_i64(a: wide, b: wide) -> wide { return wide((unsigned long long) a + b); }
fn mul_i64(a: wide, b: wide) -> wide { return wide((unsigned long long) a * b); }
fn unsigned_quotient(a: wide, b: wide) -> wide { return wide((unsigned long long) a / b); }
fn f32_of_i64(a: wide) -> f32 { return f32(a); }

fn lt_f32(a: f32, b: f32) -> bool { return a < b; }
fn le_f32(a: f32, b: f32) -> bool { return a <= b; }
fn eq_f32(a: f32, b: f32) -> bool { return a == b; }
fn fma_f32(a: f32, b: f32, c: f32) -> f32 { return fmaf(a, b, c); }
fn floor_f32(x: f32) -> f32 { return floorf(x); }
fn ceil_f32(x: f32) -> f32 { return ceilf(x); }
fn round_f32(x: f32) -> f32 { return rintf(x); }
fn sqrt_f32(x: f32) -> f32 { return sqrtf(x); }
fn exp_f32(x: f32) -> f32 { return expf(x); }
fn expm1_f32(x: f32) -> f32 { return expm1f(x); }
fn log_f32(x: f32) -> f32 { return logf(x); }
fn log1p_f32(x: f32) -> f32 { return log1pf(x); }
fn sin_f32(x: f32) -> f32 { return sinf(x); }
fn cos_f32(x: f32) -> f32 { return cosf(x); }
fn tanh_f32(x: f32) -> f32 { return tanhf(x); }
fn erf_f32(x: f32) -> f32 { return erff(x); }
fn pow_f32(x: f32, y: f32) -> f32 { return powf(x, y); }
fn rem_f32(x: f32, y: f32) -> f32 { return fmodf(x, y); }
