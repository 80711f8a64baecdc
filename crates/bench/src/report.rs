//! Medians, as Markdown.

use crate::measure::Series;

pub fn table(all: &[Series]) {
    println!("| Contender | Runs | Median | Against | Median ratio | Range of ratios | Target |");
    println!("|---|--:|--:|---|--:|--:|---|");
    for series in all {
        let seconds: Vec<f64> = series.seconds.iter().flatten().copied().collect();
        let mut lead = format!(
            "{} | {} | {}",
            series.contender.name,
            seconds.len(),
            time(median(&seconds))
        );
        if series.contender.baselines.is_empty() {
            println!("| {lead} | | | | |");
        }
        for &(baseline, target) in &series.contender.baselines {
            let other = all
                .iter()
                .find(|other| std::ptr::eq(other.contender, baseline));
            let ratios = ratios(
                &series.seconds,
                &other.expect("a baseline is measured too").seconds,
            );
            let ratio = median(&ratios);
            let lowest = ratios.iter().copied().fold(ratio, f64::min);
            let highest = ratios.iter().copied().fold(ratio, f64::max);
            let target = target.map(|most| format!("at most {most}: {}", verdict(ratio <= most)));
            let (name, target) = (baseline.name, target.unwrap_or_default());
            println!("| {lead} | {name} | {ratio:.3} | {lowest:.2} to {highest:.2} | {target} |");
            lead = "| |".into();
        }
    }
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

fn ratios(seconds: &[Option<f64>], baseline: &[Option<f64>]) -> Vec<f64> {
    seconds
        .iter()
        .zip(baseline)
        .filter_map(|(&own, &other)| Some(own? / other?))
        .collect()
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.005 => format!("{:.2} ms", seconds * 1000.0),
        ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        _ => format!("{seconds:.2} s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_takes_the_middle_or_halves_it() {
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn ratios_pair_samples_of_the_same_round() {
        assert_eq!(
            ratios(
                &[Some(2.0), None, Some(9.0)],
                &[Some(1.0), Some(5.0), Some(3.0)]
            ),
            [2.0, 3.0]
        );
    }
}
