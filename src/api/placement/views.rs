//! Holds, hosts, forecasts and decisions as the API shows them.

use crate::api::views::time;
use crate::control::Finding;
use crate::pb::muster::{self as pb, forecast_response, hold::State};
use crate::placement::{Amounts, Closure, Decision, Forecast, Hold, HoldState, HostReport};

fn resources(
    Amounts { cpu_milli, memory_mib, disk_mib, gpu_milli }: Amounts,
) -> Option<pb::Resources> {
    Some(pb::Resources { cpu_milli, memory_mib, disk_mib, gpu_milli })
}

pub fn hold(hold: &Hold) -> pb::Hold {
    let state = match hold.state {
        HoldState::Held => State::Held,
        HoldState::Committed => State::Committed,
        HoldState::Reserved => State::Reserved,
        HoldState::Evicted => State::Evicted,
    };
    pb::Hold {
        name: format!("projects/{}/holds/{}", hold.project, hold.id),
        state: state.into(),
        host: hold.host.clone(),
        resources: resources(hold.claim.amounts()),
        devices: hold
            .claim
            .devices
            .iter()
            .map(|device| (device.id.clone(), device.milli as i32))
            .collect(),
        cpu_ids: hold.claim.cpu_ids.clone(),
        whole_host: hold.claim.whole_host,
        cluster: hold.cluster.clone(),
        owner: hold.owner.clone(),
        group: hold.group.clone(),
        spot: hold.spot,
        reservation: hold.slot.as_ref().map(|slot| slot.reservation.clone()).unwrap_or_default(),
        create_time: Some(time(hold.create_time)),
        expire_time: hold.end_time.map(time),
        decision: match hold.decision.as_str() {
            "" => String::new(),
            id => format!("projects/{}/decisions/{id}", hold.project),
        },
    }
}

pub fn host(report: HostReport) -> pb::Host {
    let HostReport {
        host,
        enabled,
        holds,
        total,
        free,
        held,
        used,
        reserved,
        fenced,
        fences,
        is_in_maintenance,
        devices,
    } = report;
    let is_fenced = |device: &str| fences.iter().any(|fence| fence.device == device);
    let described = host.device_ids.iter().zip(&host.traits.devices).zip(devices);
    let devices = described.map(|((id, device), free)| pb::host::Device {
        id: id.clone(),
        r#type: device.kind.clone(),
        vendor: device.vendor.clone(),
        model: device.model.clone(),
        free_milli: free as i32,
        fenced: is_fenced(id),
    });
    pb::Host {
        name: format!("hosts/{}", host.name),
        enabled,
        zone: host.traits.zone.clone(),
        pool: host.traits.pool.clone(),
        tags: host.traits.tags.iter().cloned().collect(),
        fabrics: host.traits.fabrics.iter().cloned().collect(),
        total: resources(total),
        free: resources(free),
        held: resources(held),
        used: resources(used),
        reserved: resources(reserved),
        fenced: resources(fenced).filter(|it| it.gpu_milli > 0),
        devices: devices.collect(),
        hold_count: holds as i32,
        closure: match host.traits.closed {
            None if is_fenced("") => pb::host::Closure::Fenced,
            None if is_in_maintenance => pb::host::Closure::Maintenance,
            None => pb::host::Closure::Unspecified,
            Some(Closure::Cordoned) => pb::host::Closure::Cordoned,
            Some(Closure::Lost) => pb::host::Closure::Lost,
            Some(Closure::Refusing) => pb::host::Closure::Refusing,
        }
        .into(),
        taints: host
            .traits
            .taints
            .iter()
            .map(|it| format!("{}={}:{}", it.key, it.value, it.effect))
            .collect(),
        block: host.block,
        rack: host.rack,
    }
}

pub fn forecast(forecast: Forecast) -> pb::ForecastResponse {
    let verdict = |(filter, refusal): (&str, Option<String>)| forecast_response::Verdict {
        filter: filter.into(),
        refusal: refusal.unwrap_or_default(),
    };
    let rows = forecast.rows.into_iter().map(|row| forecast_response::Row {
        host: row.host,
        chosen: row.chosen as i32,
        capacity: row.capacity as i32,
        verdicts: row.verdicts.into_iter().map(verdict).collect(),
        points: row.rank.map_or(0, |rank| -rank.0),
        costs: row.rank.map(|rank| rank.1.to_vec()).unwrap_or_default(),
    });
    pb::ForecastResponse {
        count: forecast.hosts.len() as i32,
        refusal: forecast.refusal,
        feasible_hosts: forecast.feasible_hosts as i32,
        hosts: rows.collect(),
        evictions: forecast.evicted.len() as i32,
    }
}

pub fn finding(finding: Finding) -> pb::clean_up_holds_response::Finding {
    let subject = finding.hold.map_or(finding.id, |it| hold(&it).name);
    pb::clean_up_holds_response::Finding {
        subject,
        problem: finding.problem.into(),
        released: finding.released,
    }
}

pub fn decision_name(decision: &Decision) -> String {
    format!("projects/{}/decisions/{}", decision.request.project, decision.id)
}

pub fn decision(decision: Decision) -> pb::Decision {
    pb::Decision {
        name: decision_name(&decision),
        create_time: Some(time(decision.create_time)),
        duration: decision.duration.try_into().ok(),
        request_id: decision.request.request_id.clone(),
        cluster: decision.request.cluster.clone(),
        placed: decision.holds.len() as i32,
        holds: decision.holds.iter().map(hold).collect(),
        demand: Some(super::demand::write(decision.request)),
        refusal: decision.refusal,
        evicted: decision.evicted,
        log: decision.log,
    }
}
