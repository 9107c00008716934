alias wide = vec2<u32>;
var<private> group: i32;
// The driver cannot tell that this is 0, so it cannot fold `x * 0` or `x - inf`, which would lose a NaN.
var<private> opaque_zero: u32;
