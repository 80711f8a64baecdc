//! A circuit breaker, which stops an agent that keeps asking for what is denied.

const MAX_DENIALS_IN_A_ROW: u32 = 3;
const MAX_DENIALS_IN_WINDOW: u32 = 10;
const WINDOW: u32 = 50;

/// Trips on 3 denials in a row, or 10 in the last 50 reviews, and stays tripped.
#[derive(Default)]
pub struct Breaker {
    /// One bit for each review, the latest lowest.
    denials: u64,
    tripped: bool,
}

impl Breaker {
    /// Records the outcome of a review.
    pub fn note(&mut self, denied: bool) {
        self.denials = (self.denials << 1 | u64::from(denied)) & ((1 << WINDOW) - 1);
        self.tripped |= self.denials.trailing_ones() >= MAX_DENIALS_IN_A_ROW
            || self.denials.count_ones() >= MAX_DENIALS_IN_WINDOW;
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trips(history: &str) -> bool {
        let mut breaker = Breaker::default();
        for review in history.chars() {
            breaker.note(review == 'x');
        }
        breaker.is_tripped()
    }

    #[test]
    fn three_in_a_row_trip_it_for_good() {
        assert!(!trips("xx.xx"));
        assert!(trips(&format!("xxx{}", ".".repeat(100))));
    }

    #[test]
    fn ten_trip_it_only_within_fifty() {
        let ten_within =
            |reviews: usize| format!("{}{}x", "x.".repeat(9), ".".repeat(reviews - 19));
        assert!(trips(&ten_within(50)));
        assert!(!trips(&ten_within(51)));
    }
}
