// A task is one query, or after those one key, so that no two write the same element. Each thread computes the
// probability and the score's gradient for one pair of a block; then each adds the block into some columns.

fn stage_pair(batch: i32, query: i32, key: i32, lane: i32) {
    let x = score(batch, query, key);
    var p = 0.0f;
    var slope = 0.0f;
    if (!is_masked(x)) {
        p = weight(x, log_sum(batch, query));
        for (var e = 0; e < value_depth(); e += 1) {
            let excess = v(batch / heads_per_key(), key, e) - result(batch, query, e);
            slope = fma_f32(d_result(batch, query, e), excess, slope);
        }
    }
    barrier();
    stage(lane, p);
    stage(threads() + lane, p * slope * scale());
    barrier();
}
fn query_gradient(batch: i32, query: i32, lane: i32) {
    for (var d = lane; d < depth(); d += threads()) { set_dq(batch, query, d, 0.0f); }
    for (var first = 0; first < visible(query); first += threads()) {
        stage_pair(batch, query, first + lane, lane);
        for (var d = lane; d < depth(); d += threads()) {
            var sum = 0.0f;
            for (var j = 0; j < min_i32(threads(), visible(query) - first); j += 1) {
                sum = fma_f32(staged(threads() + j), k(batch / heads_per_key(), first + j, d), sum);
            }
            set_dq(batch, query, d, dq(batch, query, d) + sum);
        }
    }
}
fn key_gradient(key_batch: i32, key: i32, lane: i32) {
    for (var d = lane; d < depth(); d += threads()) { set_dk(key_batch, key, d, 0.0f); }
    for (var e = lane; e < value_depth(); e += threads()) { set_dv(key_batch, key, e, 0.0f); }
    let earliest = select(0, max_i32(0, key + queries() - keys()), causal());
    for (var batch = key_batch * heads_per_key(); batch < (key_batch + 1) * heads_per_key(); batch += 1) {
        for (var first = earliest; first < queries(); first += threads()) {
            stage_pair(batch, first + lane, key, lane);
            let count = min_i32(threads(), queries() - first);
            for (var d = lane; d < depth(); d += threads()) {
                var sum = 0.0f;
                for (var i = 0; i < count; i += 1) { sum = fma_f32(staged(threads() + i), q(batch, first + i, d), sum); }
                set_dk(key_batch, key, d, dk(key_batch, key, d) + sum);
            }
            for (var e = lane; e < value_depth(); e += threads()) {
                var sum = 0.0f;
                for (var i = 0; i < count; i += 1) { sum = fma_f32(staged(i), d_result(batch, first + i, e), sum); }
                set_dv(key_batch, key, e, dv(key_batch, key, e) + sum);
            }
        }
    }
}
fn attend(task: i32, lane: i32) {
    let rest = task - batches() * queries();
    if (rest < 0) {
        query_gradient(task / queries(), task % queries(), lane);
    } else {
        key_gradient(rest / keys(), rest % keys(), lane);
    }
}
