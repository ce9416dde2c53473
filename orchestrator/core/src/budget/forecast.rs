//! What the rest of a fan-out will probably cost, from the items that have finished.

use orch_agents::money::Ticks;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CostRange {
    pub low: Ticks,
    pub high: Ticks,
}

/// The costs of finished items.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    count: u128,
    sum: u128,
    sum_of_squares: u128,
}

impl Sample {
    pub fn add(&mut self, cost: Ticks) {
        let cost = u128::from(cost.get());
        self.count += 1;
        self.sum += cost;
        self.sum_of_squares = self.sum_of_squares.saturating_add(cost * cost);
    }

    /// A 95% prediction interval for the cost of `items` more, or `None` for an empty sample.
    pub fn predict(&self, items: usize) -> Option<CostRange> {
        let mean = self.sum.checked_div(self.count)?;
        let (n, items) = (self.count, items as u128);
        let expected = mean * items;
        let margin = if n == 1 {
            expected
        } else {
            let variance = self.sum_of_squares.saturating_sub(mean * self.sum) / (n - 1);
            // Each remaining item has its own variance, and all share the error in the mean.
            let spread = variance.saturating_mul(items + items * items / n).isqrt();
            // A few items that happen to agree say little about the rest.
            (spread * student_t_tenths(n) / 10).max(expected / (2 * n))
        };
        let ticks = |value: u128| Ticks::new(u64::try_from(value).unwrap_or(u64::MAX));
        // Costs are skewed, so a symmetric interval reaches too far down.
        let low = expected.saturating_sub(margin).max(expected / 3);
        Some(CostRange { low: ticks(low), high: ticks(expected.saturating_add(margin)) })
    }
}

/// The two-sided 95% quantile of Student's t for a sample of `n`, in tenths and rounded up.
pub fn student_t_tenths(n: u128) -> u128 {
    match n {
        ..=2 => 128,
        3 => 44,
        4 => 32,
        5..=6 => 28,
        7..=15 => 25,
        _ => 22,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predict(costs: &[u64], items: usize) -> Option<(u64, u64)> {
        let mut sample = Sample::default();
        costs.iter().for_each(|cost| sample.add(Ticks::new(*cost)));
        sample.predict(items).map(|range| (range.low.get(), range.high.get()))
    }

    #[test]
    fn nothing_is_forecast_from_nothing() {
        assert_eq!(predict(&[], 10), None);
    }

    #[test]
    fn the_range_narrows_with_more_examples_and_widens_with_uneven_ones() {
        assert_eq!(predict(&[300], 10), Some((1000, 6000)));
        assert_eq!(predict(&[300; 5], 10), Some((2700, 3300)));
        assert_eq!(predict(&[100, 200, 300, 400, 500], 10), Some((1000, 5424)));
        assert_eq!(predict(&[290, 310], 10), Some((1605, 4395)));
    }

    #[test]
    fn the_quantiles_are_no_lower_than_the_tables() {
        let tenths = [2, 3, 4, 5, 6, 7, 15, 16].map(student_t_tenths);
        assert_eq!(tenths, [128, 44, 32, 28, 28, 25, 25, 22]);
    }
}
