//! `tensor bench`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensor_runtime::{Backend, Profile};

use crate::inputs::Missing;
use crate::program::Program;
use crate::run::{Runner, start_threads};
use crate::usage::Bench;
use crate::{Result, agreement, print};

/// Calls are timed in batches of at least this long, so that reading the clock does not count.
const SAMPLE: Duration = Duration::from_micros(100);
const MIN_SAMPLES: usize = 7;
/// The calls in which a GPU records its graph.
const GPU_WARM_UP: u32 = 2;
/// A GPU's clock is steady, and each call that it times takes far longer than one that it does not.
const MAX_GPU_PROFILE_CALLS: usize = 50;

struct Row {
    backend: Backend,
    /// The lower quartile, the median and the upper quartile of a call's seconds.
    quartiles: [f64; 3],
    compile: Duration,
    workspace_bytes: usize,
    profile: Profile,
}

pub fn bench(bench: &Bench) -> Result {
    let start = Instant::now();
    let program = Program::open(&bench.function, &bench.inputs)?;
    let checking = start.elapsed();
    let arguments = program.arguments(&bench.inputs, Missing::MakeUp)?;
    start_threads(&bench.inputs)?;

    let (mut runners, mut first) = (Vec::new(), None);
    for &backend in &bench.backends {
        let start = Instant::now();
        let mut runner = Runner::new(program.function(), &bench.function, backend, arguments.clone())?;
        let prepared = start.elapsed();
        runner.call()?;
        // A GPU's kernels depend on the sizes, so the first call compiles them.
        let compile = checking + if backend.is_gpu() { start.elapsed() } else { prepared };
        match &first {
            None => first = Some((backend, runner.outputs()?)),
            Some((other, expected)) => {
                if let Some(difference) = agreement::difference(expected, &runner.outputs()?, bench.tolerance as f32)? {
                    return Err(format!("{other} and {backend} disagree: {difference}").into());
                }
            }
        }
        runners.push((backend, runner, compile));
    }
    drop((first, arguments));

    let rows = runners.into_iter().map(|(backend, runner, compile)| measure(backend, runner, compile, bench));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    if bench.json {
        let objects = rows.iter().map(|row| object(row, &rows, bench.profile));
        return print(format_args!("{:#}", objects.collect::<Result<Value>>()?));
    }
    print("backend      median  spread  over eager  kernels  bytes moved   workspace     compile")?;
    rows.iter().try_for_each(|row| print(line(row, &rows)))?;
    rows.iter().filter(|_| bench.profile).try_for_each(|row| print(format_args!("\n{}, {}", row.backend, row.profile)))
}

fn measure(backend: Backend, mut runner: Runner<'_>, compile: Duration, bench: &Bench) -> Result<Row> {
    let mut time = |calls: u32| -> Result<Duration> {
        let start = Instant::now();
        (0..calls).try_for_each(|_| runner.call())?;
        Ok(start.elapsed())
    };
    // The first of these calls finds cold caches, and copies each `&mut` argument that is still shared.
    time(1)?;
    if backend.is_gpu() {
        time(GPU_WARM_UP)?;
    }
    let mut batch = 1;
    while time(batch)? < SAMPLE {
        batch *= 2;
    }
    let (mut samples, start) = (Vec::new(), Instant::now());
    while samples.len() < MIN_SAMPLES || start.elapsed().as_secs_f64() < bench.seconds {
        samples.push(time(batch)?.as_secs_f64() / f64::from(batch));
    }
    samples.sort_by(f64::total_cmp);

    let Runner { function, mut executor, mut arguments, mut results } = runner;
    let calls = if bench.profile || bench.html.is_some() { samples.len() * batch as usize } else { 1 };
    let calls = if backend.is_gpu() { calls.min(MAX_GPU_PROFILE_CALLS) } else { calls };
    let profile = executor.profile(function, |executor| {
        (0..calls).try_for_each(|_| function.call_into(executor, &mut arguments, &mut results))
    })?;
    if let Some(path) = bench.html.as_ref().filter(|_| bench.backends.last() == Some(&backend)) {
        let page = executor.profile_page(function, &profile)?;
        std::fs::write(path, page).map_err(|error| format!("cannot write `{}`: {error}", path.display()))?;
    }
    let quartiles = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]);
    Ok(Row { backend, quartiles, compile, workspace_bytes: executor.workspace_bytes(), profile })
}

impl Row {
    fn median(&self) -> f64 {
        self.quartiles[1]
    }

    /// Half the range of the middle half of the samples, as a share of the median.
    fn spread(&self) -> f64 {
        (self.quartiles[2] - self.quartiles[0]) / 2.0 / self.median()
    }

    fn speedup(&self, rows: &[Row]) -> Option<f64> {
        rows.iter().find(|row| row.backend == Backend::Eager).map(|eager| eager.median() / self.median())
    }

    fn bytes_moved(&self) -> u64 {
        self.profile.launches.iter().map(|launch| launch.bytes).sum()
    }
}

fn line(row: &Row, rows: &[Row]) -> String {
    let (median, spread) = (Duration::from_secs_f64(row.median()), format!("±{:.1}%", 100.0 * row.spread()));
    let speedup = row.speedup(rows).map_or("-".into(), |speedup| format!("{speedup:.2}x"));
    let (backend, kernels, compile) = (row.backend, row.profile.launches.len(), row.compile);
    let (moved, workspace) = (bytes(row.bytes_moved()), bytes(row.workspace_bytes as u64));
    format!(
        "{backend:<8} {median:>10.2?} {spread:>7} {speedup:>11} {kernels:>8} {moved:>12} {workspace:>11} {compile:>11.1?}"
    )
}

fn bytes(count: u64) -> String {
    match count.checked_ilog10().map_or(0, |digits| digits.min(9) / 3) {
        0 => format!("{count} B"),
        power => format!("{:.1} {}", count as f64 / 1e3f64.powi(power as i32), ["kB", "MB", "GB"][power as usize - 1]),
    }
}

fn object(row: &Row, rows: &[Row], with_profile: bool) -> Result<Value> {
    let mut object = json!({
        "backend": row.backend.name(),
        "median_s": row.median(),
        "spread": row.spread(),
        "speedup": row.speedup(rows),
        "kernels": row.profile.launches.len(),
        "bytes_moved": row.bytes_moved(),
        "workspace_bytes": row.workspace_bytes,
        "compile_s": row.compile.as_secs_f64(),
        "threads": row.profile.threads,
    });
    if with_profile {
        let limits = row.profile.limits()?;
        object["limits"] = json!({ "flops_per_s": limits.flops, "bytes_per_s": limits.bytes });
        let launches = row.profile.launches.iter().map(|launch| {
            let spell = |lines: &[(String, u32)]| -> Value {
                lines.iter().map(|(file, line)| format!("{file}:{line}")).collect()
            };
            json!({
                "kernel": launch.kernel,
                "kind": launch.kind,
                "phase": launch.phase,
                "lines": spell(&launch.lines),
                "callers": spell(&launch.callers),
                "runs": launch.runs,
                "time_s": launch.time.as_secs_f64(),
                "flops": launch.flops,
                "bytes": launch.bytes,
                "shader": launch.shader,
                "workgroups": launch.workgroups,
            })
        });
        object["profile"] = launches.collect();
    }
    Ok(object)
}
