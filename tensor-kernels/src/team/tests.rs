//! Each task runs once, with private scratch, whatever the pool is doing.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Barrier;
use std::vec::Vec;

use rayon_core::ThreadPoolBuilder;

use super::Team;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached through the team's pointer")] usize);

fn run_program(threads: usize) {
    let mut scratch = std::vec![Line(0); threads];
    // SAFETY: there is one aligned line a thread, and it outlives the team.
    let team = unsafe { Team::new(threads, scratch.as_mut_ptr().cast(), size_of::<Line>()) };
    for round in 0..60 {
        let runs: Vec<_> = (0..[0, 1, 2, 3, 17, 1000][round % 6]).map(|_| AtomicUsize::new(0)).collect();
        team.run(runs.len(), [100, 20_000, 1 << 30, usize::MAX, 70_000][round % 5], |task, scratch| {
            // SAFETY: the line is this thread's.
            let kept = unsafe {
                scratch.cast::<usize>().write_volatile(task);
                core::hint::spin_loop();
                scratch.cast::<usize>().read_volatile()
            };
            runs[kept].fetch_add(1, Relaxed);
        });
        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
    }
}

#[test]
fn many_callers_share_one_pool() {
    std::thread::scope(|scope| {
        for threads in [1, 2, 3, 9] {
            scope.spawn(move || [threads, 2, threads].map(run_program));
        }
    });
}

#[test]
fn callers_may_be_the_pools_own_tasks() {
    let pool = ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    pool.scope(|scope| (0..12).for_each(|_| scope.spawn(|_| run_program(super::threads()))));
}

#[test]
fn a_blocked_pool_does_not_block_the_caller() {
    let (pool, end) = (ThreadPoolBuilder::new().num_threads(2).build().unwrap(), Barrier::new(2));
    pool.broadcast(|context| {
        if context.index() == 0 {
            run_program(2);
        }
        end.wait();
    });
}

#[test]
fn a_large_job_gets_a_helper() {
    let (pool, meeting) = (ThreadPoolBuilder::new().num_threads(2).build().unwrap(), Barrier::new(2));
    pool.install(|| {
        // SAFETY: the scratch is empty.
        let team = unsafe { Team::new(2, core::ptr::null_mut(), 0) };
        // Neither task can end unless another thread runs the other.
        team.run(2, 1 << 30, |_, _| _ = meeting.wait());
    });
}
