//! The `muster.v1.Users` service: the Unix users of all clusters.

use tonic::{Request, Response};

use super::handler::{Api, Reply, field};
use super::listing::{ListRequest, Listing};
use crate::cluster::user::{self, Group, User};
use crate::control::no_user;
use crate::document::snake_case;
use crate::error::{Error, Kind, Result};
use crate::pb::muster::{self as pb, import_users_response::Skipped, users_server::Users};
use crate::store::users;
use crate::words::{quoted, suggest};

const MANAGE: &str = "manage users";
const FIELDS: [&str; 8] =
    ["uid", "gid", "groups", "home", "shell", "ssh_keys", "projects", "identity"];

#[tonic::async_trait]
impl Users for Api {
    async fn list_users(
        &self,
        request: Request<pb::ListUsersRequest>,
    ) -> Reply<pb::ListUsersResponse> {
        let (_, request) = self.open(request)?;
        let pb::ListUsersRequest { page_size, page_token, filter } = request;
        let listing =
            Listing::new(ListRequest { page_size, page_token, filter, ..Default::default() })?;
        let all = users::all(self.control.store.read()).await?;
        let (users, next_page_token) =
            listing.collect_sorted(&all, |user| &user.name, |user| message(user.clone())).await?;
        Ok(Response::new(pb::ListUsersResponse { users, next_page_token }))
    }

    async fn get_user(&self, request: Request<pb::GetUserRequest>) -> Reply<pb::User> {
        let (caller, request) = self.open(request)?;
        let name = unix_name(&request.name).map_err(field("name"))?;
        if name != self.control.with_account(&caller).await?.user {
            caller.require_admin(MANAGE)?;
        }
        let user = users::get(self.control.store.read(), name).await?;
        Ok(Response::new(message(user.ok_or_else(|| no_user(name))?)))
    }

    async fn create_user(&self, request: Request<pb::CreateUserRequest>) -> Reply<pb::User> {
        let (_, request) = self.open(request)?;
        let name = &request.user_id;
        user::check_name(name).map_err(field("user_id"))?;
        let create = |known: Option<User>| match known {
            Some(_) => Err(Kind::AlreadyExists.because(format!("user `{name}` already exists"))),
            None => apply(
                User::named(name),
                request.user.unwrap_or_default(),
                &FIELDS.map(String::from),
            ),
        };
        Ok(Response::new(message(self.control.edit_user(name, create).await?)))
    }

    async fn update_user(&self, request: Request<pb::UpdateUserRequest>) -> Reply<pb::User> {
        let (caller, request) = self.open(request)?;
        let sent = request.user.unwrap_or_default();
        let name = unix_name(&sent.name).map_err(field("user.name"))?.to_owned();
        let mut paths: Vec<String> = request
            .update_mask
            .unwrap_or_default()
            .paths
            .iter()
            .map(|path| snake_case(path))
            .collect();
        if paths.is_empty() {
            let set = crate::pb::reflect(&sent);
            paths = FIELDS
                .into_iter()
                .filter(|field| set.has_field_by_name(field))
                .map(String::from)
                .collect();
        }
        if name != self.control.with_account(&caller).await?.user || paths != ["ssh_keys"] {
            caller.require_admin("change more than their own SSH keys")?;
        }
        let update =
            |known: Option<User>| apply(known.ok_or_else(|| no_user(&name))?, sent, &paths);
        Ok(Response::new(message(self.control.edit_user(&name, update).await?)))
    }

    async fn delete_user(&self, request: Request<pb::DeleteUserRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        let name = unix_name(&request.name).map_err(field("name"))?;
        Ok(Response::new(self.control.delete_user(name).await?))
    }

    async fn import_users(
        &self,
        request: Request<pb::ImportUsersRequest>,
    ) -> Reply<pb::ImportUsersResponse> {
        let (_, request) = self.open(request)?;
        let (users, skipped) = self.control.import_users(&request.text, &request.projects).await?;
        Ok(Response::new(pb::ImportUsersResponse {
            users: users.into_iter().map(message).collect(),
            skipped: skipped.into_iter().map(|(user, reason)| Skipped { user, reason }).collect(),
        }))
    }
}

fn unix_name(name: &str) -> Result<&str, String> {
    let id = name
        .strip_prefix("users/")
        .ok_or_else(|| format!("{} is not of the form users/{{user}}", quoted(name)))?;
    user::check_name(id).map(|()| id)
}

fn apply(mut user: User, sent: pb::User, paths: &[String]) -> Result<User> {
    for path in paths {
        match path.as_str() {
            "uid" => user.uid = sent.uid,
            "gid" => user.gid = sent.gid,
            "groups" => {
                user.groups = sent
                    .groups
                    .iter()
                    .map(|it| Group { name: it.name.clone(), gid: it.gid })
                    .collect()
            }
            "home" => user.home.clone_from(&sent.home),
            "shell" => user.shell.clone_from(&sent.shell),
            "ssh_keys" => user.ssh_keys.clone_from(&sent.ssh_keys),
            "projects" => user.projects = sent.projects.iter().cloned().collect(),
            "identity" => user.identity.clone_from(&sent.identity),
            other => {
                return Err(Error::invalid(
                    "update_mask",
                    format!("{} cannot change{}", quoted(other), suggest(other, FIELDS)),
                ));
            }
        }
    }
    Ok(user)
}

fn message(user: User) -> pb::User {
    let User { name, uid, gid, groups, home, shell, ssh_keys, projects, identity } = user;
    let groups =
        groups.into_iter().map(|Group { name, gid }| pb::user::Group { name, gid }).collect();
    pb::User {
        name: format!("users/{name}"),
        uid,
        gid,
        groups,
        home,
        shell,
        ssh_keys,
        identity,
        projects: projects.into_iter().collect(),
    }
}
