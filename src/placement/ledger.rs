//! Choosing against the ledger, and recording the choice only if the hosts are as they were.

use std::collections::BTreeMap;

use tokio::sync::{Mutex, MutexGuard};

use super::choose::choose;
use super::{Host, Mode, Request, Room, Seat};
use crate::error::{Kind, Result};
use crate::store::{Store, Tx, holds, hosts, new_id};

pub struct Placement {
    store: Store,
    mode: Mode,
    /// Taking turns spares this server's own requests from finding each other's choices stale.
    turn: Mutex<()>,
}

/// A choice that is not yet recorded. Keep it until the transaction that records it has ended.
pub struct Proposal<'a> {
    seats: Vec<Seat>,
    request: Request<'a>,
    versions: BTreeMap<String, i64>,
    _turn: MutexGuard<'a, ()>,
}

impl Placement {
    pub fn new(store: Store, mode: Mode) -> Self {
        Self { store, mode, turn: Mutex::new(()) }
    }

    pub async fn propose<'a>(
        &'a self,
        fleet: &[Host],
        request: Request<'a>,
    ) -> Result<Proposal<'a>> {
        let turn = self.turn.lock().await;
        // Versions first: a hold that lands between the two reads then shows as a changed version.
        let versions = hosts::versions(self.store.read()).await?;
        let seats = self.sketch(fleet).await?.seats(request, &[])?;
        Ok(Proposal { seats, request, versions, _turn: turn })
    }

    pub async fn sketch<'a>(&self, fleet: &'a [Host]) -> Result<Sketch<'a>> {
        Ok(Sketch { fleet, holds: holds::all(self.store.read()).await?, mode: self.mode })
    }
}

/// A copy of the ledger, on which to try requests without holding anything.
pub struct Sketch<'a> {
    fleet: &'a [Host],
    holds: Vec<holds::Model>,
    mode: Mode,
}

impl Sketch<'_> {
    /// Gives the hosts that the nodes would get once the holds `freed` were released. Later calls
    /// see those nodes.
    pub fn fit(&mut self, request: Request, freed: &[&str]) -> Result<Vec<String>> {
        let seats = self.seats(request, freed)?;
        self.holds.retain(|hold| !freed.contains(&hold.id.as_str()));
        self.holds.extend(seats.iter().map(|seat| new_hold(seat, &request)));
        Ok(seats.into_iter().map(|seat| seat.host).collect())
    }

    fn seats(&self, request: Request, freed: &[&str]) -> Result<Vec<Seat>> {
        let mut rooms: BTreeMap<&str, Room> =
            self.fleet.iter().map(|host| (host.name.as_str(), Room::empty(host))).collect();
        for hold in self.holds.iter().filter(|hold| !freed.contains(&hold.id.as_str())) {
            if let Some(room) = rooms.get_mut(hold.host.as_str()) {
                room.take(hold.cpus as u64, hold.memory_mib as u64, hold.gpu_mask as u64);
            }
        }
        choose(rooms.into_values().collect(), &request, self.mode)
    }
}

fn new_hold(seat: &Seat, request: &Request) -> holds::Model {
    holds::Model {
        id: new_id(),
        host: seat.host.clone(),
        cpus: request.machine.cpus.into(),
        memory_mib: request.machine.memory_mib as i64,
        gpu_mask: seat.gpu_mask as i64,
        committed: false,
    }
}

impl Proposal<'_> {
    /// Writes one hold for each node. A stale choice is a passing fault: propose again.
    pub async fn hold(&self, tx: &Tx) -> Result<Vec<holds::Model>> {
        let chosen: std::collections::BTreeSet<_> =
            self.seats.iter().map(|seat| &seat.host).collect();
        for host in chosen {
            if !hosts::advance(tx, host, self.versions.get(host).copied()).await? {
                return Err(Kind::Unavailable.because(format!("host `{host}` changed meanwhile")));
            }
        }
        let mut held = Vec::with_capacity(self.seats.len());
        for seat in &self.seats {
            let hold = new_hold(seat, &self.request);
            holds::insert(tx, hold.clone()).await?;
            held.push(hold);
        }
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Machine;

    #[tokio::test]
    async fn two_schedulers_cannot_both_take_the_last_seat() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).await.unwrap();
        let fleet = [Host { name: "h".into(), cpus: 1, memory_mib: 1, ..Host::default() }];
        let request = Request { zone: "", machine: &Machine::plain("m", 1, 1), count: 1 };
        let [a, b] = [(); 2].map(|()| Placement::new(store.clone(), Mode::Strict));
        let first = a.propose(&fleet, request).await.unwrap();
        let second = b.propose(&fleet, request).await.unwrap();

        let tx = store.begin().await.unwrap();
        let held = first.hold(&tx).await.unwrap();
        assert!(second.hold(&tx).await.unwrap_err().is_passing());
        tx.commit().await.unwrap();
        drop(second);
        assert_eq!(b.propose(&fleet, request).await.err().unwrap().kind, Kind::Exhausted);

        let tx = store.begin().await.unwrap();
        holds::release(&tx, &[&held[0].id]).await.unwrap();
        tx.commit().await.unwrap();
        assert!(b.propose(&fleet, request).await.is_ok());
    }
}
