//! A profile as a table.

use core::fmt::{self, Display, Formatter};
use core::time::Duration;
use std::format;
use std::path::Path;
use std::string::{String, ToString};
use std::vec::Vec;

use tensor_ir::program::kind_in_words;

use super::{LaunchProfile, Limits, Profile};

impl Profile {
    /// Launches of one kernel for the same lines, as repeated layers have, summed; and how many each row stands for.
    fn rows(&self) -> Vec<(LaunchProfile, usize)> {
        fn key(launch: &LaunchProfile) -> impl Ord {
            (launch.kernel, launch.kind, launch.phase, launch.workgroups, &launch.lines, &launch.callers)
        }
        let mut launches: Vec<_> = self.launches.iter().collect();
        launches.sort_by_key(|launch| key(launch));
        let groups = launches.chunk_by(|a, b| key(a).cmp(&key(b)).is_eq());
        let sum = |group: &[&LaunchProfile]| LaunchProfile {
            time: group.iter().map(|launch| launch.time).sum(),
            runs: group.iter().map(|launch| launch.runs).sum(),
            flops: group.iter().map(|launch| launch.flops).sum(),
            bytes: group.iter().map(|launch| launch.bytes).sum(),
            ..group[0].clone()
        };
        let mut rows: Vec<_> = groups.map(|group| (sum(group), group.len())).collect();
        rows.sort_by_key(|(row, _)| core::cmp::Reverse(row.time));
        rows
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (total, limits) = (self.total(), self.limits().ok());
        let (name, launches, calls) = (&self.function, self.launches.len(), self.calls);
        writeln!(f, "{name}: {total:.2?} a call in {launches} launches, the mean of {calls} calls")?;
        if let Some(Limits { flops, bytes }) = limits {
            let (machine, flops, bytes) = (self.machine(), flops / 1e9, bytes / 1e9);
            writeln!(f, "limits {machine}: {flops:.0} GFLOP/s, {bytes:.1} GB/s from memory")?;
        }
        write!(f, "      time  share  GFLOP/s    GB/s  of limit  kernel  launches     runs  kind       phase    ")?;
        let names = self.launches.iter().filter_map(|launch| launch.shader.as_ref());
        let name_width = names.map(|name| name.len().max("shader".len())).max();
        if let Some(width) = name_width {
            write!(f, " workgroups  {:<width$} ", "shader")?;
        }
        write!(f, " source")?;
        for (row, count) in self.rows() {
            let [time, share, flops, bytes, reached] = rates(&row, total, limits);
            write!(f, "\n{time:>10} {share:>6} {flops:>8} {bytes:>7} {reached:>9}")?;
            let decimals = if row.runs.fract() == 0.0 { 0 } else { 2 };
            write!(
                f,
                " {:>7} {count:>9} {:>8.decimals$}  {:<10} {:<8} ",
                row.kernel,
                row.runs,
                kind_in_words(row.kind),
                row.phase
            )?;
            if let Some(width) = name_width {
                let groups = row.workgroups.map_or("-".into(), |groups| groups.to_string());
                write!(f, " {groups:>10}  {:<width$} ", row.shader.as_deref().unwrap_or("cuBLAS"))?;
            }
            write_lines(f, &row.lines)?;
            if !row.callers.is_empty() {
                write!(f, " from")?;
                write_lines(f, &row.callers)?;
            }
        }
        Ok(())
    }
}

/// A row's time, share, GFLOP/s, GB/s and share of the limit. A launch that did not run has none.
fn rates(row: &LaunchProfile, total: Duration, limits: Option<Limits>) -> [String; 5] {
    let none = || "-".to_string();
    if row.time.is_zero() {
        return [(); 5].map(|()| none());
    }
    let seconds = row.time.as_secs_f64();
    let (flops, bytes) = (row.flops as f64 / seconds, row.bytes as f64 / seconds);
    let reached = |limits: Limits| format!("{:.0}%", 100.0 * (flops / limits.flops).max(bytes / limits.bytes));
    [
        format!("{:.2?}", row.time),
        format!("{:.1}%", 100.0 * seconds / total.as_secs_f64()),
        format!("{:.1}", flops / 1e9),
        format!("{:.1}", bytes / 1e9),
        limits.map_or_else(none, reached),
    ]
}

/// ` model.tensor:12,13`, for each file.
fn write_lines(f: &mut Formatter<'_>, lines: &[(String, u32)]) -> fmt::Result {
    for lines in lines.chunk_by(|a, b| a.0 == b.0) {
        write!(f, " {}", Path::new(&lines[0].0).file_name().unwrap_or_default().display())?;
        for (at, (_, line)) in lines.iter().enumerate() {
            write!(f, "{}{line}", if at == 0 { ':' } else { ',' })?;
        }
    }
    Ok(())
}
