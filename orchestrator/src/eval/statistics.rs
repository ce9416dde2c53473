//! Estimates with their 95% intervals.

use orch_core::budget::student_t_tenths;
use serde::Serialize;

const Z: f64 = 1.96;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub(super) value: f64,
    /// `None` if one case gives no interval.
    pub(super) interval: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Proportion {
    pub(super) count: usize,
    pub(super) of: usize,
    #[serde(flatten)]
    pub(super) estimate: Estimate,
}

impl Proportion {
    /// With Wilson's interval. Repeating a case adds no new code, so repeats do not narrow it.
    pub(super) fn new(count: usize, of: usize, repeats: u32) -> Option<Self> {
        let (share, size) = (count as f64 / of as f64, of as f64 / f64::from(repeats));
        let weight = Z * Z / size;
        let centre = (share + weight / 2.0) / (1.0 + weight);
        let margin = Z * ((share * (1.0 - share) + weight / 4.0) / size).sqrt() / (1.0 + weight);
        let interval = Some([(centre - margin).max(0.0), (centre + margin).min(1.0)]);
        (of > 0).then_some(Self { count, of, estimate: Estimate { value: share, interval } })
    }
}

/// With Student's interval, for values that cannot be negative.
pub(super) fn mean(values: &[f64]) -> Option<Estimate> {
    let size = values.len() as f64;
    let value = values.iter().sum::<f64>() / size;
    let variance = values.iter().map(|it| (it - value).powi(2)).sum::<f64>() / (size - 1.0);
    let margin = (variance / size).sqrt() * student_t_tenths(values.len() as u128) as f64 / 10.0;
    let interval = (values.len() > 1).then_some([(value - margin).max(0.0), value + margin]);
    (!values.is_empty()).then_some(Estimate { value, interval })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(estimate: Estimate) -> Option<[f64; 2]> {
        Some(estimate.interval?.map(|bound| (bound * 1000.0).round() / 1000.0))
    }

    #[test]
    fn intervals_are_the_textbook_ones() {
        let wilson = |count, of, repeats| rounded(Proportion::new(count, of, repeats)?.estimate);
        assert_eq!(wilson(81, 263, 1), Some([0.255, 0.366]));
        assert_eq!(wilson(0, 20, 1), Some([0.0, 0.161]));
        assert_eq!(wilson(0, 60, 3), wilson(0, 20, 1));
        assert_eq!(wilson(0, 0, 1), None);
        assert_eq!(mean(&[1.0, 2.0, 3.0, 4.0, 5.0]).and_then(rounded), Some([1.02, 4.98]));
        assert_eq!(mean(&[2.0]), Some(Estimate { value: 2.0, interval: None }));
    }
}
