//! What `muster --help` prints. clap would list every command on a line, which overflows a screen.

pub const TEMPLATE: &str = "\
{about}

{usage-heading} {usage}

Start here:
  up        Start a server if none answers, and create a cluster or change one
  exec      Run a command on a login node
  job       Submit, follow and cancel Slurm jobs
  console   Open the web console, signed in
  down      Delete the server's clusters, and stop it

More commands:
  Inside a cluster:   ssh, ssh-config, cp, forward
  Clusters:           cluster, node, operation, image, storage, event
  The fleet:          host, maintenance, placement, project, usage, machine-type, profile
  People:             user, token, login, logout
  The server:         serve, doctor, config, backup, restore, orphan
  Other programs:     env, completions, schema

`muster COMMAND --help` explains a command and its options, and `muster --version` prints the release.
Commands find the server through MUSTER_SERVER (a URL) and MUSTER_TOKEN, or else through the data folder.";
