//! The order of a rollout's steps. A step is its index, and has a list of those that it waits for.

/// The same edges, pointing the other way.
pub fn reversed(waits_for: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); waits_for.len()];
    for (step, earlier) in waits_for.iter().enumerate() {
        for other in earlier {
            if let Some(edges) = reversed.get_mut(*other) {
                edges.push(step);
            }
        }
    }
    reversed
}

/// Each step's wave, from 1: one more than that of the latest step that it waits for.
///
/// The error is a cycle, each step followed by one that it waits for.
pub fn waves(waits_for: &[Vec<usize>]) -> Result<Vec<u32>, Vec<usize>> {
    let (mut left, followers) = (
        Vec::from_iter(waits_for.iter().map(Vec::len)),
        reversed(waits_for),
    );
    let mut waves = vec![0; waits_for.len()];
    let mut ready = Vec::from_iter((0..left.len()).filter(|step| left.get(*step) == Some(&0)));
    for wave in 1.. {
        if ready.is_empty() {
            break;
        }
        for step in std::mem::take(&mut ready) {
            if let Some(place) = waves.get_mut(step) {
                *place = wave;
            }
            for follower in followers.get(step).into_iter().flatten() {
                if let Some(count) = left.get_mut(*follower) {
                    *count -= 1;
                    ready.extend((*count == 0).then_some(*follower));
                }
            }
        }
    }

    // Every step that got no wave waits for another such, so following them must come round.
    let is_stuck = |step: &usize| waves.get(*step) == Some(&0);
    let (mut path, mut next) = (Vec::new(), (0..waves.len()).find(is_stuck));
    while let Some(step) = next {
        if let Some(start) = path.iter().position(|earlier| *earlier == step) {
            return Err(path.split_off(start));
        }
        path.push(step);
        next = waits_for
            .get(step)
            .into_iter()
            .flatten()
            .copied()
            .find(is_stuck);
    }
    Ok(waves)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_follows_the_longest_path_and_a_cycle_is_named_without_its_tail() {
        let diamond = [vec![], vec![0], vec![0, 1], vec![]];
        assert_eq!(waves(&diamond), Ok(vec![1, 2, 3, 1]));
        assert_eq!(waves(&reversed(&diamond)), Ok(vec![3, 2, 1, 1]));
        assert_eq!(
            waves(&[vec![1], vec![3, 2], vec![1], vec![]]),
            Err(vec![1, 2])
        );
        assert_eq!(waves(&[vec![0]]), Err(vec![0]));
    }
}
