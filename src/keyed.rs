//! Things for each of any number of names, which exist only while they are wanted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Keyed<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T: Default> Keyed<T> {
    /// The one that others are using, or else a new one.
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

/// A lock for each name.
pub type KeyedMutex = Keyed<tokio::sync::Mutex<()>>;

impl KeyedMutex {
    /// Turns are given in the order in which they were asked for.
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        self.share(name).lock_owned().await
    }
}
