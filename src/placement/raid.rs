//! Checks whether a whole host's disks can be laid out as requested. No array is built.

use super::Disk;
use super::host::fits;
use crate::cluster::shape::{Array, DiskNeed, RaidLevel};

/// The space that each volume loses to a partition table.
const OVERHEAD_MIB: i64 = 2;

/// The volumes that `arrays` would give, or `None` if the disks cannot form them. Each array takes
/// the first unused disks that match. With no arrays, each disk is a volume.
pub fn volumes(disks: &[Disk], arrays: &[Array]) -> Option<Vec<Disk>> {
    if arrays.is_empty() {
        return Some(disks.to_vec());
    }
    let (mut unused, mut volumes) = (disks.to_vec(), Vec::new());
    for array in arrays {
        let matches = |disk: &mut Disk| {
            fits(&array.medium, &disk.medium)
                && (array.level == RaidLevel::None || disk.adapter == Some(array.adapter))
        };
        let wanted = if array.count == 0 { usize::MAX } else { array.count as usize };
        let members: Vec<Disk> = unused.extract_if(.., matches).take(wanted).collect();
        if !array.level.takes(members.len()) || members.len() < array.count as usize {
            return None;
        }
        let (count, sizes) = (members.len() as i64, members.iter().map(|disk| disk.size_mib));
        let size_mib = match array.level {
            RaidLevel::None => {
                volumes.extend(members);
                continue;
            }
            RaidLevel::Raid0 => sizes.sum(),
            RaidLevel::Raid5 => sizes.min()? * (count - 1),
            RaidLevel::Raid1 | RaidLevel::Raid10 => sizes.min()? * count / 2,
        };
        let is_uniform = members.iter().all(|disk| disk.medium == members[0].medium);
        let medium = if is_uniform { members[0].medium.clone() } else { String::new() };
        volumes.push(Disk { size_mib, medium, ..members[0].clone() });
    }
    Some(volumes)
}

/// Allocates `need` from the first volume that has room for it. Returns false if none has.
pub fn carve(volumes: &mut [Disk], need: &DiskNeed) -> bool {
    let has_room = |volume: &&mut Disk| {
        fits(&need.backend, &volume.backend)
            && fits(&need.medium, &volume.medium)
            && volume.size_mib - OVERHEAD_MIB >= need.size_mib.max(1)
    };
    let Some(volume) = volumes.iter_mut().find(has_room) else { return false };
    volume.size_mib -= if need.size_mib == 0 { volume.size_mib } else { need.size_mib };
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use RaidLevel::*;

    #[test]
    fn arrays_take_disks_in_order_and_lose_what_their_level_costs() {
        let disk = |size_mib, medium: &str, adapter| Disk {
            size_mib,
            medium: medium.into(),
            adapter,
            ..Disk::default()
        };
        let mut disks = vec![
            disk(100, "ssd", Some(0)),
            disk(120, "ssd", Some(0)),
            disk(50, "nvme", Option::None),
        ];
        disks.extend(vec![disk(1000, "hdd", Some(0)); 4]);
        let sizes = |arrays: &[(RaidLevel, u32, &str)]| {
            let array = |&(level, count, medium): &(_, _, &str)| Array {
                level,
                count,
                medium: medium.into(),
                adapter: 0,
            };
            volumes(&disks, &arrays.iter().map(array).collect::<Vec<_>>())
                .map(|all| all.iter().map(|it| it.size_mib).collect::<Vec<_>>())
        };
        assert_eq!(
            sizes(&[(Raid1, 2, "ssd"), (Raid5, 0, ""), (None, 0, "")]),
            Some(vec![100, 3000, 50])
        );
        assert_eq!(sizes(&[(Raid10, 0, "hdd"), (Raid0, 0, "")]), Some(vec![2000, 220]));
        for impossible in [
            &[(Raid5, 0, "ssd")][..],
            &[(Raid0, 1, "nvme")],
            &[(Raid1, 2, "hdd"), (Raid5, 3, "hdd")],
        ] {
            assert_eq!(sizes(impossible), Option::None);
        }
    }
}
