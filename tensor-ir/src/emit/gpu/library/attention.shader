// A task is one query. Each thread scores one key of a block; then each adds the block into some columns of the
// result, which is rescaled as the greatest score grows.

fn attend(task: i32, lane: i32) {
    let batch = task / queries();
    let query = task % queries();
    for (var e = lane; e < value_depth(); e += threads()) { set_result(batch, query, e, 0.0f); }
    var greatest = minus_infinity();
    var own_sum = 0.0f;
    for (var first = 0; first < visible(query); first += threads()) {
        let x = score(batch, query, first + lane);
        let shift = max_f32(greatest, all_max_f32(x, lane));
        let shrink = weight(greatest, shift);
        greatest = shift;
        let p = weight(x, shift);
        own_sum = fma_f32(own_sum, shrink, p);
        stage(lane, p);
        barrier();
        for (var e = lane; e < value_depth(); e += threads()) {
            var sum = 0.0f;
            for (var j = 0; j < min_i32(threads(), visible(query) - first); j += 1) {
                sum = fma_f32(staged(j), v(batch / heads_per_key(), first + j, e), sum);
            }
            set_result(batch, query, e, fma_f32(result(batch, query, e), shrink, sum));
        }
    }
    let total = all_add_f32(own_sum, lane);
    for (var e = lane; e < value_depth(); e += threads()) {
        set_result(batch, query, e, select(result(batch, query, e) / total, 0.0f, is_masked(greatest)));
    }
    if (lane == 0) { set_log_sum(batch, query, select(greatest + log_f32(total), greatest, is_masked(greatest))); }
}
