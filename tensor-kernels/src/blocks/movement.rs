//! Routines that move elements without looking at them. Each table has an entry for 1, 2, 4 and 8 bytes.

use super::Routines;
use crate::per_isa;
use crate::simd::{LANES, Simd};

macro_rules! by_size {
    ($routine:ident) => {
        by_size!($routine: u8, u16, u32, u64)
    };
    ($routine:ident: $($type:ident),*) => {
        [$(per_isa!($routine[$type](n: usize, to: *mut u8, a: *const u8, b: *const u8, c: *const u8, flags: usize))),*]
    };
}

/// `output[i] = a[i]`.
pub static COPY: [Routines; 4] = by_size!(copy);
/// `output[i] = a[(c + i) * b]`, for uniform `b` and `c` of `i64`.
pub static LOAD_STRIDED: [Routines; 4] = by_size!(load_strided);
/// `output[(c + i) * b] = a[i]`, for uniform `b` and `c` of `i64`.
pub static STORE_STRIDED: [Routines; 4] = by_size!(store_strided);
/// `output[i] = a[b[i]]`, for `b` of `i64` that is not uniform.
pub static GATHER: [Routines; 4] = by_size!(gather);
/// `output[b[i]] = a[i]`, for `b` of `i64` that is not uniform.
pub static SCATTER: [Routines; 4] = by_size!(scatter);

macro_rules! routines {
    ($(fn $name:ident($n:ident, $to:ident, $from:ident, $b:pat_param, $c:pat_param, $step:pat_param) $body:block)*) => {$(
        #[inline(always)]
        #[allow(clippy::extra_unused_type_parameters, reason = "a plain loop needs only the target features")]
        unsafe fn $name<S: Simd, T: Copy>(n: usize, to: *mut u8, a: *const u8, b: *const u8, c: *const u8, flags: usize) {
            let ($n, $to, $from) = (n, to.cast::<T>(), a.cast::<T>());
            let ($b, $c, $step) = (b.cast::<i64>(), c.cast::<i64>(), !flags & 1);
            $body
        }
    )*};
}
routines! {
    fn copy(n, to, from, _, _, step) {
        if step == 0 {
            let value = *from;
            for i in 0..n {
                *to.add(i) = value;
            }
        } else if n == 1 {
            *to = *from;
        } else {
            core::ptr::copy(from, to, n);
        }
    }

    fn load_strided(n, to, from, stride, first, _) {
        let (stride, mut done) = (*stride as isize, 0);
        let from = from.wrapping_offset(*first as isize * stride);
        while size_of::<T>() == 4 && stride == 2 && done + LANES <= n {
            S::store(to.add(done).cast(), S::load_strided(from.add(2 * done).cast(), 2, LANES));
            done += LANES;
        }
        for i in done..n {
            *to.add(i) = *from.offset(i as isize * stride);
        }
    }

    fn store_strided(n, to, from, stride, first, step) {
        let stride = *stride as isize;
        let to = to.wrapping_offset(*first as isize * stride);
        for i in 0..n {
            *to.offset(i as isize * stride) = *from.add(i * step);
        }
    }

    fn gather(n, to, from, indices, _, _) {
        for i in 0..n {
            *to.add(i) = *from.offset(*indices.add(i) as isize);
        }
    }

    fn scatter(n, to, from, indices, _, step) {
        for i in 0..n {
            *to.offset(*indices.add(i) as isize) = *from.add(i * step);
        }
    }
}
