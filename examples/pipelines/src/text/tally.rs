//! A summary of values that are too many to keep.

/// The count, mean and extremes of the values so far.
pub struct Tally {
    pub count: usize,
    pub lowest: f64,
    pub highest: f64,
    sum: f64,
}

impl Tally {
    pub const EMPTY: Self = Self {
        count: 0,
        lowest: f64::INFINITY,
        highest: f64::NEG_INFINITY,
        sum: 0.0,
    };

    pub fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        self.lowest = self.lowest.min(value);
        self.highest = self.highest.max(value);
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}
