//! `muster user`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::client::{Client, all_pages};
use super::input::read_file;
use super::output::{confirm, id, note, table, yaml};
use crate::document;
use crate::pb::muster::{self as pb, User, user::Group};
use crate::words::{count, some_of};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user to every cluster; the keys count in --project
    #[command(visible_alias = "add")]
    Create(Account),
    /// Change a user. Groups and keys that are given replace the old ones
    Update {
        #[command(flatten)]
        account: Account,
        /// Leave all groups
        #[arg(long, conflicts_with = "group")]
        no_groups: bool,
        /// Remove all keys
        #[arg(long, conflicts_with = "ssh_key")]
        no_ssh_keys: bool,
        /// The projects whose login nodes accept the keys
        #[arg(long, value_delimiter = ',', value_name = "ID,...")]
        projects: Option<Vec<String>>,
    },
    /// Show a user
    Get {
        /// The user's name
        user: String,
    },
    /// List users
    List {
        /// Such as 'projects = lab'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// Remove a user's account and end their tokens; their files stay
    Delete {
        /// The user's name
        user: String,
    },
    /// Add and update users from the output of `getent passwd` and `getent group`
    Import {
        /// Files that hold it, or - for standard input
        #[arg(default_value = "-", value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Account {
    /// A Unix user name
    user: String,
    /// The user's id [default: allocated]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    uid: Option<u32>,
    /// The id of their primary group [default: the uid]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    gid: Option<u32>,
    /// A group to be in; repeatable
    #[arg(long, value_name = "NAME[=GID]", value_parser = group, value_delimiter = ',')]
    group: Vec<Group>,
    /// Their home folder [default: /home/USER]
    #[arg(long, value_name = "DIR")]
    home: Option<String>,
    /// Their login shell [default: /bin/bash]
    #[arg(long, value_name = "PROGRAM")]
    shell: Option<String>,
    /// A public key, or a file of them; repeatable
    #[arg(long, value_name = "KEY|FILE")]
    ssh_key: Vec<String>,
    /// The single sign-on identity that works as this user; empty for none
    #[arg(long, value_name = "ISSUER#SUBJECT")]
    identity: Option<String>,
}

fn group(text: &str) -> Result<Group, &'static str> {
    let (name, gid) = text.split_once('=').unwrap_or((text, "0"));
    Ok(Group { name: name.into(), gid: gid.parse().map_err(|_| "expected NAME or NAME=GID")? })
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (format, mut users) = (client.global.output, client.users());
        let projects = vec![client.global.project().to_owned()];
        match self {
            Self::Create(account) => {
                let request = pb::CreateUserRequest {
                    user_id: account.user.clone(),
                    user: Some(User { projects, ..account.message()? }),
                };
                format.print(users.create_user(request).await?.get_ref(), yaml)
            }
            Self::Update { account, no_groups, no_ssh_keys, projects } => {
                let cleared = [
                    ("groups", no_groups),
                    ("ssh_keys", no_ssh_keys),
                    ("projects", projects.is_some()),
                    ("identity", account.identity.as_deref() == Some("")),
                ];
                let projects = projects.into_iter().flatten().filter(|id| !id.is_empty()).collect();
                let user = User { projects, ..account.message()? };
                let mut paths: Vec<String> = crate::pb::reflect(&user)
                    .fields()
                    .map(|(field, _)| field.name().into())
                    .collect();
                paths.extend(cleared.into_iter().filter(|it| it.1).map(|it| it.0.into()));
                paths.retain(|path| path != "name");
                anyhow::ensure!(
                    !paths.is_empty(),
                    "nothing to change; `muster user update --help` lists the options"
                );
                let request = pb::UpdateUserRequest {
                    user: Some(user),
                    update_mask: Some(prost_types::FieldMask { paths }),
                };
                format.print(users.update_user(request).await?.get_ref(), yaml)
            }
            Self::Get { user } => format.print(
                users.get_user(pb::GetUserRequest { name: full_name(&user) }).await?.get_ref(),
                yaml,
            ),
            Self::List { filter } => {
                let all = all_pages(async |page_token| {
                    let request = pb::ListUsersRequest {
                        page_size: 1000,
                        page_token,
                        filter: filter.clone(),
                    };
                    let page = users.list_users(request).await?.into_inner();
                    Ok((page.users, page.next_page_token))
                });
                let list = pb::ListUsersResponse { users: all.await?, ..Default::default() };
                format.print(&list, |list| Ok(show(&list.users)))
            }
            Self::Delete { user } => {
                if !client.global.yes && std::io::IsTerminal::is_terminal(&std::io::stdin()) {
                    confirm(&format!("Remove `{user}` from every cluster, and end their tokens?"))?;
                }
                users.delete_user(pb::DeleteUserRequest { name: full_name(&user) }).await?;
                Ok(())
            }
            Self::Import { files } => {
                let mut text = String::new();
                for file in &files {
                    // Tolerate invalid UTF-8: the GECOS field may be in any encoding, and is not
                    // used.
                    let bytes = read_file(file).with_context(|| file.display().to_string())?;
                    text += document::decode(&bytes)
                        .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into())
                        .trim_end();
                    text.push('\n');
                }
                let answer = users
                    .import_users(pb::ImportUsersRequest { text, projects })
                    .await?
                    .into_inner();
                for alike in answer.skipped.chunk_by(|a, b| a.reason == b.reason) {
                    note(format!(
                        "Skipped {}: {}.",
                        some_of(alike.iter().map(|it| it.user.escape_debug())),
                        alike[0].reason
                    ));
                }
                note(format!("Imported {}.", count(answer.users.len(), "user")));
                format.print(&answer, |answer| Ok(show(&answer.users)))
            }
        }
    }
}

impl Account {
    fn message(self) -> Result<User> {
        let mut ssh_keys = Vec::new();
        for given in self.ssh_key {
            if given.contains(" AAAA") || given.contains("\tAAAA") {
                ssh_keys.push(given);
                continue;
            }
            let text = read_file(given.as_ref())
                .and_then(|bytes| document::decode(&bytes).map_err(|why| anyhow!(why)));
            let text =
                text.context("--ssh-key is neither a public key nor a file that can be read")?;
            anyhow::ensure!(
                !text.contains("PRIVATE KEY"),
                "{given} is a private key; give its .pub file"
            );
            anyhow::ensure!(
                !text.contains("---- BEGIN SSH2"),
                "{given} is in RFC 4716's form; convert it with `ssh-keygen -i`"
            );
            let known = ssh_keys.len();
            ssh_keys.extend(
                text.lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                    .map(String::from),
            );
            anyhow::ensure!(ssh_keys.len() > known, "{given} holds no key");
        }
        Ok(User {
            name: full_name(&self.user),
            uid: self.uid.unwrap_or_default(),
            gid: self.gid.unwrap_or_default(),
            groups: self.group,
            home: self.home.unwrap_or_default(),
            shell: self.shell.unwrap_or_default(),
            ssh_keys,
            identity: self.identity.unwrap_or_default(),
            projects: Vec::new(),
        })
    }
}

fn full_name(given: &str) -> String {
    format!("users/{}", given.trim_start_matches("users/"))
}

fn show(users: &[User]) -> String {
    let row = |user: &User| {
        let groups = some_of(user.groups.iter().map(|group| &group.name));
        let (uid, gid, keys) =
            (user.uid.to_string(), user.gid.to_string(), user.ssh_keys.len().to_string());
        [id(&user.name).into(), uid, gid, groups, user.home.clone(), user.shell.clone(), keys]
    };
    table(["USER", "UID", "GID", "GROUPS", "HOME", "SHELL", "KEYS"], users.iter().map(row))
}
