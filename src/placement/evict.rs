//! Which spot holds must go to make room.

use std::collections::BTreeSet;

use super::choose::Search;
use super::hold::{Hold, HoldState};

/// Gives the fewest spot holds whose going lets up to `wanted` hosts each take one more copy.
/// On a host, the newest go first. A cluster never evicts its own nodes.
pub fn victims(search: &mut Search, wanted: usize) -> Vec<String> {
    let (board, cluster) = (&search.board, &search.filters.request.cluster);
    let may_go = |hold: &&Hold| {
        hold.spot
            && hold.state == HoldState::Committed
            && (cluster.is_empty() || hold.cluster != *cluster)
    };
    let spot = board.spot.iter().map(|id| &board.holds[id]).filter(may_go);
    let mut hosts: BTreeSet<usize> = spot.filter_map(|hold| board.map.find(&hold.host)).collect();
    hosts.retain(|host| search.admit(*host).is_ok());

    let (board, filters) = (&search.board, &search.filters);
    let on_host = |host: usize| {
        let fits = |room: &_| {
            filters.fit(board.map.kind(host), room, &board.map.hosts[host].device_ids).is_ok()
        };
        let mut spot: Vec<_> = board
            .holds_on(host)
            .filter(may_go)
            .filter_map(|hold| Some((&hold.id, board.seat(hold)?.1)))
            .collect();
        let mut room = board.room(host).clone();
        spot.iter().for_each(|(_, take)| room.give(take));
        if !fits(&room) {
            return None;
        }
        // Each comes back, the oldest first, if the copy still fits beside it.
        spot.retain(|(_, take)| {
            room.take(take);
            let must_go = !fits(&room);
            if must_go {
                room.give(take);
            }
            must_go
        });
        Some(spot.into_iter().map(|(id, _)| id.clone()).collect::<Vec<_>>())
    };
    let mut choices: Vec<Vec<String>> = hosts.into_iter().filter_map(on_host).collect();
    choices.sort_by_key(Vec::len);
    choices.into_iter().take(wanted).flatten().collect()
}
