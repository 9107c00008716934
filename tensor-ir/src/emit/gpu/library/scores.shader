// What attention and its gradient share.

// How many keys come before the causal edge of a query.
fn visible(query: i32) -> i32 { return select(keys(), min_i32(keys(), query + 1 + keys() - queries()), causal()); }
fn minus_infinity() -> f32 { return constant_f32(0xff800000u); }
fn is_masked(x: f32) -> bool { return to_bits(x) == 0xff800000u; }
fn score(batch: i32, query: i32, key: i32) -> f32 {
    if (query >= queries() || key >= visible(query)) { return minus_infinity(); }
    if (!mask(batch, query, key)) { return minus_infinity(); }
    var sum = 0.0f;
    for (var d = 0; d < depth(); d += 1) { sum = fma_f32(q(batch, query, d), k(batch / heads_per_key(), key, d), sum); }
    // A driver must not fuse this product with the subtraction of the greatest score, so it passes through a choice.
    return max_f32(sum * scale(), minus_infinity());
}
fn weight(x: f32, shift: f32) -> f32 { return select(exp_f32(x - shift), 0.0f, is_masked(x)); }
