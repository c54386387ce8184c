//! Chooses the fewest blocks that fit a number of copies, and then the fewest racks in those
//! blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A candidate rack. `R` is the rank of its best host, and lower is better.
#[derive(Debug, Clone, Copy)]
pub struct Rack<R> {
    pub id: usize,
    pub block: usize,
    pub capacity: usize,
    /// Whether the group is in this rack already, so that using it adds no rack. `block_is_used`
    /// says the same of its block.
    pub is_used: bool,
    pub block_is_used: bool,
    pub rank: R,
}

/// Returns the chosen racks' ids, each with its number of copies. The total is below `count` if all
/// the racks together cannot fit it.
pub fn choose<R: Ord + Copy>(racks: &[Rack<R>], count: usize) -> Vec<(usize, usize)> {
    let capacity = |racks: &[Rack<R>]| racks.iter().map(|rack| rack.capacity).sum::<usize>();
    let (mut chosen, mut others) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for rack in racks {
        if rack.block_is_used {
            chosen.push(*rack)
        } else {
            others.entry(rack.block).or_default().push(*rack)
        }
    }
    let mut others: Vec<Vec<Rack<R>>> = others.into_values().collect();
    others.sort_by_cached_key(|block| (capacity(block), Reverse((block.len(), block[0].block))));

    while let missing @ 1.. = count.saturating_sub(capacity(&chosen))
        && let Some(largest) = others.last()
    {
        if capacity(largest) < missing {
            chosen.extend(others.pop().unwrap_or_default());
            continue;
        }
        let merit = |block: &&Vec<Rack<R>>| {
            let racks = fewest_racks([&chosen[..], block].concat(), count);
            (
                racks.len(),
                block.iter().map(|rack| rack.rank).min(),
                capacity(&racks),
                capacity(block),
                block[0].block,
            )
        };
        let last = others.iter().filter(|block| capacity(block) >= missing).min_by_key(merit);
        chosen.extend(last.cloned().unwrap_or_default());
    }
    let mut missing = count;
    let fill = |rack: Rack<R>| {
        let copies = rack.capacity.min(missing);
        missing -= copies;
        (rack.id, copies)
    };
    fewest_racks(chosen, count).into_iter().map(fill).collect()
}

/// Takes the largest racks first. For the last rack, takes the best-ranked one that fits the
/// remainder, and then the smallest, which leaves large racks for large requests.
fn fewest_racks<R: Ord + Copy>(mut racks: Vec<Rack<R>>, mut missing: usize) -> Vec<Rack<R>> {
    racks.sort_by_key(|rack| (rack.is_used, rack.capacity, Reverse((rack.rank, rack.id))));
    let mut chosen = Vec::new();
    while missing > 0
        && let Some(mut next) = racks.pop()
    {
        let rivals = racks
            .iter()
            .rev()
            .take_while(|rack| rack.is_used == next.is_used && rack.capacity >= missing);
        next = *rivals
            .chain([&next])
            .min_by_key(|rack| (rack.rank, rack.capacity, rack.id))
            .unwrap_or(&next);
        chosen.push(next);
        missing = missing.saturating_sub(next.capacity);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(2000) })]

        #[test]
        fn no_other_choice_has_fewer_blocks_or_in_one_block_fewer_racks(
            sizes in proptest::collection::vec((0..4usize, 1..6usize, 0..3u8), 1..9),
            count in 1..20usize,
        ) {
            let rack = |(id, &(block, capacity, rank))| Rack { id, block, capacity, rank, is_used: false, block_is_used: false };
            let racks: Vec<Rack<u8>> = sizes.iter().enumerate().map(rack).collect();
            let extent = |ids: Vec<usize>| (ids.iter().map(|id| racks[*id].block).collect::<BTreeSet<_>>().len(), ids.len());
            let subsets = (0..1 << racks.len()).map(|bits| (0..racks.len()).filter(|id| bits >> id & 1 == 1).collect::<Vec<_>>());
            let best = subsets.filter(|ids| ids.iter().map(|id| racks[*id].capacity).sum::<usize>() >= count).map(extent).min();

            let chosen = choose(&racks, count);
            prop_assert!(chosen.iter().all(|(id, copies)| (1..=racks[*id].capacity).contains(copies)));
            prop_assert_eq!(chosen.iter().map(|it| it.1).sum::<usize>() == count, best.is_some());
            if let Some((blocks, racks)) = best {
                let found = extent(chosen.iter().map(|it| it.0).collect());
                prop_assert!(found.0 == blocks && (blocks > 1 || found.1 == racks), "{found:?}");
            }
        }
    }
}
