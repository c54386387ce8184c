//! Constructors and accessors for the agent's protobuf messages.

use crate::pb::agent::{
    AddressTable, Chunk, Command, Daemon, File, Outcome, StatusResponse, daemon::Ready, file::Kind,
};

impl File {
    pub fn text(path: impl Into<String>, mode: u32, text: &str) -> Self {
        Self::bytes(path, mode, text.as_bytes())
    }

    pub fn bytes(path: impl Into<String>, mode: u32, content: &[u8]) -> Self {
        Self { path: path.into(), mode, kind: Some(Kind::Content(content.into())) }
    }

    pub fn block(path: &str, lines: String) -> Self {
        Self { path: path.into(), mode: 0o644, kind: Some(Kind::Block(lines)) }
    }

    pub fn folder(path: &str, mode: u32) -> Self {
        Self { path: path.into(), mode, kind: Some(Kind::Folder(true)) }
    }
}

impl Daemon {
    pub fn new(program: &str, arguments: &[&str], ready: Option<Ready>) -> Self {
        let command =
            [&program].into_iter().chain(arguments).map(|word| word.to_string()).collect();
        Self {
            name: program.rsplit('/').next().unwrap_or(program).into(),
            command,
            ready,
            ..Self::default()
        }
    }
}

impl Chunk {
    pub fn of(data: Vec<u8>) -> Self {
        Self { data, port: 0 }
    }
}

impl Command {
    pub fn new(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: words.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl StatusResponse {
    /// Whether the agent is new enough to fill in `digests`.
    pub fn reports_digests(&self) -> bool {
        self.protocol >= 2
    }

    pub fn can_inspect(&self) -> bool {
        self.protocol >= 3
    }

    pub fn has_terminals_and_ports(&self) -> bool {
        self.protocol >= 4
    }

    pub fn can_serve_names(&self) -> bool {
        self.protocol >= 5
    }
}

impl AddressTable {
    /// The update that turns `base` into this table.
    pub fn changes_since(&self, base: &Self) -> Self {
        let changed =
            self.addresses.iter().filter(|(name, it)| base.addresses.get(*name) != Some(it));
        let removed = base.addresses.keys().filter(|name| !self.addresses.contains_key(*name));
        let addresses = changed
            .map(|(name, address)| (name.clone(), address.clone()))
            .chain(removed.map(|name| (name.clone(), String::new())));
        Self { addresses: addresses.collect(), is_update: true }
    }

    pub fn apply(&mut self, other: Self) {
        if !other.is_update {
            self.addresses.clear();
        }
        for (name, address) in other.addresses {
            match address.is_empty() {
                true => self.addresses.remove(&name),
                false => self.addresses.insert(name, address),
            };
        }
    }
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.exit_code == 0 && !self.timed_out
    }

    pub fn stdout_text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    pub fn stderr_text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }
}
