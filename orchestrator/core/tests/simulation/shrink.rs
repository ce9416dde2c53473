//! Makes a failing simulation smaller, by deleting its choices and lowering them towards 0.

use std::ops::Range;

use crate::choices::Tapes;

type Edit = fn(&mut Vec<u32>, Range<usize>);

const EDITS: [Edit; 3] = [
    |tape, part| tape[part].fill(0),
    |tape, part| drop(tape.drain(part)),
    |tape, part| tape[part].iter_mut().for_each(|it| *it = it.saturating_sub(1)),
];

/// `fails` replays the tapes. If they fail in the same way, it returns the choices that were used.
pub(crate) fn shrink(mut best: Tapes, fails: impl Fn(Tapes) -> Option<Tapes>) -> Tapes {
    loop {
        let before = size(&best);
        for topic in 0..best.len() {
            let mut width = best[topic].len().next_power_of_two();
            while width > 0 {
                let mut start = 0;
                while start < best[topic].len() {
                    let part = start..best[topic].len().min(start + width);
                    let is_plain = best[topic][part.clone()].iter().all(|it| *it == 0);
                    let smaller = EDITS.iter().filter(|_| !is_plain).find_map(|edit| {
                        let mut tapes = best.clone();
                        edit(&mut tapes[topic], part.clone());
                        fails(tapes).filter(|used| size(used) < size(&best))
                    });
                    match smaller {
                        Some(smaller) => best = smaller,
                        None => start += width,
                    }
                }
                width /= 2;
            }
        }
        if size(&best) == before {
            return best;
        }
    }
}

fn size(tapes: &Tapes) -> u64 {
    tapes.iter().flatten().map(|choice| u64::from(*choice)).sum()
}

#[test]
fn a_failing_simulation_shrinks_to_the_choices_that_cause_it() {
    let tapes = Tapes::default().map(|_| vec![3, 0, 9, 1, 7, 2]);
    let fails = |it: Tapes| (it[1].iter().any(|it| *it >= 5) && it[4].contains(&2)).then_some(it);
    let left: Vec<_> = shrink(tapes, fails).into_iter().flatten().filter(|it| *it > 0).collect();
    assert_eq!(left, [5, 2]);
}
