//! Choosing few layers to leave in float.

use quantlane::Result;

/// The first of `ranked` that `passes` accepts together, less those that turn out not to be needed,
/// and what it said of them. It is `None` if not even all of them pass.
///
/// Layers' errors add up almost as independent noise does, so the worst first is the fewest. Each
/// choice is measured all the same.
pub(crate) fn choose<T, E>(
    ranked: &[usize],
    mut passes: impl FnMut(&[usize]) -> Result<Option<T>, E>,
) -> Result<Option<(Vec<usize>, T)>, E> {
    for count in 1..=ranked.len() {
        let Some(mut proof) = passes(&ranked[..count])? else {
            continue;
        };
        let mut kept = ranked[..count].to_vec();
        for i in (0..count - 1).rev() {
            let fewer = [&kept[..i], &kept[i + 1..]].concat();
            if let Some(better) = passes(&fewer)? {
                (kept, proof) = (fewer, better);
            }
        }
        return Ok(Some((kept, proof)));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn a_layer_that_turns_out_not_to_matter_is_dropped() {
        let needing = |needed: &[usize]| {
            let passes = |kept: &[usize]| {
                needed
                    .iter()
                    .all(|i| kept.contains(i))
                    .then_some(kept.len())
            };
            choose(&[5, 2, 7, 1], |kept| Ok::<_, ()>(passes(kept))).unwrap()
        };
        assert_eq!(needing(&[5]), Some((vec![5], 1)));
        assert_eq!(needing(&[5, 7]), Some((vec![5, 7], 2)));
        assert_eq!(needing(&[1]), Some((vec![1], 1)));
        assert_eq!(needing(&[9]), None);
    }
}
