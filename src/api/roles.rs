//! The role that each call requires. Finer permissions, such as for a host folder or another user's
//! job, are checked by the code that handles them.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost_reflect::{DynamicMessage, MethodDescriptor, ReflectMessage};

use crate::control::Caller;
use crate::control::Role::{self, Editor, User, Viewer};
use crate::error::{Error, Kind, Result};
use crate::pb::{self, POOL};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Need {
    /// The call is for those who have yet to sign in, so only its handler may ask for a token.
    Nothing,
    Token,
    /// Requires the role in the project of the resource that this request field names.
    In(Role, &'static str),
    /// Like `In` with the viewer role, but the project may be `-`, which lists what the caller may
    /// see.
    List(&'static str),
    Admin,
}
use Need::{Admin, In, List, Nothing, Token};

/// Each call's requirement. The `slurm.` rows name no field: Slurm's REST API has no request
/// messages, so its project comes from the URL.
#[rustfmt::skip]
const TABLE: &[(&str, Need)] = &[
    ("Admin.CreateToken", Admin),
    ("Admin.DiscoverIdentityProvider", Nothing),
    ("Admin.GetServer", Token),
    ("Admin.ListIdentityProviders", Nothing),
    ("Admin.ListTokens", Admin),
    ("Admin.RedeemAuthorizationCode", Nothing),
    ("Admin.ReloadConfig", Admin),
    ("Admin.RevokeToken", Admin),
    ("Admin.StopServer", Admin),
    ("Care.DrainHost", Admin),
    ("Care.DrainNode", In(Editor, "name")),
    ("Care.GetClusterHealth", In(Viewer, "name")),
    ("Care.ListEvents", List("parent")),
    ("Care.ListOrphans", Admin),
    ("Care.RemoveOrphans", Admin),
    ("Care.ReplaceNode", In(Editor, "name")),
    ("Care.ResumeNode", In(Editor, "name")),
    ("Care.WatchEvents", List("parent")),
    ("Changes.ApplyCluster", In(Editor, "cluster.name")),
    ("Changes.EndAwaitedJobs", In(Editor, "name")),
    ("Changes.PlanCluster", In(Viewer, "cluster.name")),
    ("Changes.RevertDrift", In(Editor, "name")),
    ("Fleet.GetUsage", List("parent")),
    ("Fleet.ListMachineTypes", Token),
    ("Fleet.ListProfiles", Token),
    ("Fleet.ListProjects", Token),
    ("History.CompareRevisions", In(Viewer, "parent")),
    ("History.GetRevision", In(Viewer, "name")),
    ("History.ListDeletedClusters", List("parent")),
    ("History.ListRevisions", In(Viewer, "parent")),
    ("History.PurgeCluster", In(Editor, "name")),
    ("History.RollbackCluster", In(Editor, "name")),
    ("History.UndeleteCluster", In(Editor, "name")),
    ("HypercomputeCluster.CreateCluster", In(Editor, "parent")),
    ("HypercomputeCluster.DeleteCluster", In(Editor, "name")),
    ("HypercomputeCluster.GetCluster", In(Viewer, "name")),
    ("HypercomputeCluster.ListClusters", List("parent")),
    ("HypercomputeCluster.UpdateCluster", In(Editor, "cluster.name")),
    ("Images.CreateImage", Admin),
    ("Images.DeleteImage", Admin),
    ("Images.ListImages", Token),
    ("Jobs.CancelJob", In(User, "name")),
    ("Jobs.GetJob", In(Viewer, "name")),
    ("Jobs.ListJobs", List("parent")),
    ("Jobs.StreamJobOutput", In(User, "name")),
    ("Jobs.SubmitJob", In(User, "parent")),
    ("Jobs.WaitJob", In(Viewer, "name")),
    ("Locations.GetLocation", In(Viewer, "name")),
    ("Locations.ListLocations", In(Viewer, "name")),
    ("Maintenance.CreateMaintenanceWindow", Admin),
    ("Maintenance.DeleteMaintenanceWindow", Admin),
    ("Maintenance.FenceHost", Admin),
    ("Maintenance.ListFences", Admin),
    ("Maintenance.ListMaintenanceWindows", Admin),
    ("Maintenance.UnfenceHost", Admin),
    ("Nodes.AuthorizeSsh", In(User, "name")),
    ("Nodes.Exec", In(User, "start.cluster")),
    ("Nodes.ForwardPort", In(User, "start.cluster")),
    ("Nodes.ListNodes", List("parent")),
    // Logs need an editor, because scripts may print anything to them.
    ("Nodes.ReadNodeLogs", In(Editor, "name")),
    ("Nodes.TunnelSsh", In(User, "node")),
    ("OperationDetails.DescribeOperation", In(Viewer, "name")),
    ("OperationDetails.WatchOperation", In(Viewer, "name")),
    ("Operations.CancelOperation", In(Editor, "name")),
    ("Operations.DeleteOperation", In(Editor, "name")),
    ("Operations.GetOperation", In(Viewer, "name")),
    ("Operations.ListOperations", List("name")),
    ("Operations.WaitOperation", In(Viewer, "name")),
    ("Placement.CleanUpHolds", Admin),
    ("Placement.CommitHolds", In(Editor, "parent")),
    ("Placement.DisableHost", Admin),
    ("Placement.EnableHost", Admin),
    ("Placement.Forecast", In(Editor, "parent")),
    ("Placement.GetDecision", In(Viewer, "name")),
    ("Placement.GetHost", Admin),
    ("Placement.ListDecisions", List("parent")),
    ("Placement.ListHolds", List("parent")),
    ("Placement.ListHosts", Admin),
    ("Placement.RefreshHosts", Admin),
    ("Placement.ReleaseHolds", In(Editor, "parent")),
    ("Placement.Schedule", In(Editor, "parent")),
    ("Storage.ListStoragePools", Token),
    ("Storage.ListVolumes", List("parent")),
    ("Storage.PurgeVolume", In(Editor, "name")),
    ("Storage.RestoreVolume", In(Editor, "name")),
    ("Users.CreateUser", Admin),
    ("Users.DeleteUser", Admin),
    // A non-administrator may get only their own user, and change only its SSH keys.
    ("Users.GetUser", Token),
    ("Users.UpdateUser", Token),
    ("Users.ImportUsers", Admin),
    ("Users.ListUsers", Admin),
    ("slurm.CancelJob", In(User, "")),
    // Slurm itself then decides what that user may change.
    ("slurm.Change", In(User, "")),
    ("slurm.GetJob", In(Viewer, "")),
    ("slurm.ListJobStates", In(Viewer, "")),
    ("slurm.ListJobs", In(Viewer, "")),
    ("slurm.Ping", In(Viewer, "")),
    ("slurm.Read", In(Viewer, "")),
    ("slurm.SubmitJob", In(User, "")),
    ("slurm.UpdateJob", In(User, "")),
];

/// Maps a request message's name to its call's name. No two RPCs share a request message.
static CALL_BY_REQUEST: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let methods = POOL.services().flat_map(|service| Vec::from_iter(service.methods()));
    methods
        .map(|it| {
            (it.input().full_name().into(), format!("{}.{}", it.parent_service().name(), it.name()))
        })
        .collect()
});

/// Checks that the caller has the role that the call requires. For a stream, `request` is the first
/// message.
pub fn admit<M: prost::Name>(caller: &Caller, request: &M) -> Result<()> {
    if caller.admin {
        return Ok(());
    }
    admit_message(caller, &pb::reflect(request))
}

pub fn needs_token(method: &MethodDescriptor) -> bool {
    let call = CALL_BY_REQUEST.get(method.input().full_name());
    !TABLE.iter().any(|(name, need)| *need == Nothing && call.is_some_and(|call| call == name))
}

pub fn admit_to_slurm(caller: &Caller, call: &str, project: &str) -> Result<()> {
    check(caller, &format!("slurm.{call}"), |_| Ok(project.into()))
}

fn admit_message(caller: &Caller, request: &DynamicMessage) -> Result<()> {
    let call = CALL_BY_REQUEST.get(request.descriptor().full_name()).map_or("", String::as_str);
    check(caller, call, |field| project_in(field, text_at(request, field)))
}

/// The same check for a request that has not been decoded. `text_at` gives the field at a path.
pub fn admit_unread(
    caller: &Caller,
    method: &MethodDescriptor,
    text_at: impl Fn(&str) -> Option<String>,
) -> Result<()> {
    if caller.admin {
        return Ok(());
    }
    let call = CALL_BY_REQUEST.get(method.input().full_name()).map_or("", String::as_str);
    check(caller, call, |field| project_in(field, text_at(field)))
}

fn project_in(field: &str, name: Option<String>) -> Result<String> {
    let project =
        name.as_deref().and_then(|name| name.strip_prefix("projects/")?.split('/').next());
    project
        .map(String::from)
        .ok_or_else(|| Error::invalid(field, "must be a name that begins projects/"))
}

fn text_at(message: &DynamicMessage, path: &str) -> Option<String> {
    match path.split_once('.') {
        Some((outer, rest)) => text_at(message.get_field_by_name(outer)?.as_message()?, rest),
        None => message.get_field_by_name(path)?.as_str().map(String::from),
    }
}

/// Checks the caller against the call's row in [`TABLE`]. A call without a row requires an
/// administrator.
fn check(caller: &Caller, call: &str, project_at: impl Fn(&str) -> Result<String>) -> Result<()> {
    match TABLE.iter().find(|(name, _)| *name == call).map_or(Admin, |(_, need)| *need) {
        Nothing | Token => Ok(()),
        In(role, field) => caller.require(role, &project_at(field)?),
        List(field) => match &*project_at(field)? {
            "-" => Ok(()),
            project => caller.require(Viewer, project),
        },
        Admin if caller.admin => Ok(()),
        Admin => Err(Kind::Denied.because(format!("only an administrator may call {call}"))),
    }
}

/// Who may make the call, in the manual's words.
#[cfg(test)]
pub fn least_role(method: &MethodDescriptor) -> String {
    let call = &CALL_BY_REQUEST[method.input().full_name()];
    match TABLE.iter().find(|(name, _)| name == call).unwrap().1 {
        Nothing => "Needs no token".into(),
        Token => "Any token".into(),
        In(role, _) => format!("{role:?}").to_lowercase(),
        List(_) => "viewer".into(),
        Admin => "admin".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rpc_has_one_row_and_is_held_to_it() {
        let methods: Vec<_> =
            POOL.services().flat_map(|service| Vec::from_iter(service.methods())).collect();
        let rows = TABLE.iter().filter(|(call, _)| !call.starts_with("slurm."));
        // The calls of v1beta have the rows of v1.
        let distinct = methods.iter().filter(|method| !method.full_name().contains("v1beta"));
        assert_eq!([distinct.count(), methods.len()], [rows.count(), CALL_BY_REQUEST.len()]);
        for method in methods {
            let call = &CALL_BY_REQUEST[method.input().full_name()];
            let need = TABLE.iter().find(|(name, _)| name == call).expect(call).1;
            let (least, field) = match need {
                In(role, field) => (Some(role), field),
                List(field) => (Some(Viewer), field),
                Nothing | Token | Admin => (None, ""),
            };
            let name = serde_json::json!("projects/p/x");
            let nested = field
                .rsplit_terminator('.')
                .fold(name, |inner, key| serde_json::json!({key: inner}));
            let request = if field.is_empty() { serde_json::json!({}) } else { nested };
            let request = DynamicMessage::deserialize(method.input(), request).expect(call);
            for (project, role) in [("p", Viewer), ("p", User), ("p", Editor), ("other", Editor)] {
                let caller = Caller {
                    user: "ann".into(),
                    roles: [(project.into(), role)].into(),
                    ..Caller::default()
                };
                let may = matches!(need, Nothing | Token)
                    || least.is_some_and(|least| project == "p" && role >= least);
                let expected = if may { Ok(()) } else { Err(Kind::Denied) };
                assert_eq!(
                    admit_message(&caller, &request).map_err(|it| it.kind),
                    expected,
                    "{call} {role:?}"
                );
            }
        }
    }
}
