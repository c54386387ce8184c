//! Shared values by key, each of which exists only while someone holds it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Keyed<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T: Default> Keyed<T> {
    /// Returns the value for `name` that others hold, or else a new one.
    pub fn share(&self, name: &str) -> Arc<T> {
        let mut all = self.0.lock().unwrap();
        all.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::default();
            all.retain(|_, it| it.strong_count() > 0);
            all.insert(name.into(), Arc::downgrade(&new));
            new
        })
    }
}

/// A separate mutex for each key.
pub type KeyedMutex = Keyed<tokio::sync::Mutex<()>>;

impl KeyedMutex {
    /// Locks the mutex for `name`. Waiters get the lock in the order in which they asked.
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        self.share(name).lock_owned().await
    }
}
