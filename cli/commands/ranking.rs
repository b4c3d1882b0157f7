//! The order of a classifier's classes, which `run` and `eval` share.

/// The classes from best to worst. Of equal scores the first is the best, as for an argmax. NaN has no place.
pub fn best_first(scores: &[f64]) -> Vec<usize> {
    let mut classes: Vec<usize> = (0..scores.len()).filter(|&class| !scores[class].is_nan()).collect();
    classes.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).expect("neither is NaN"));
    classes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_scores_keep_their_order_whatever_the_sign_of_zero() {
        assert_eq!(best_first(&[-0.0, f64::NAN, 0.0, 2.0, f64::NEG_INFINITY, 2.0, -0.0]), [3, 5, 0, 2, 6, 4]);
    }
}
