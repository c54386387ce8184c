//! A value from the configuration, which a reload may replace while others are using it.

use std::sync::{Arc, RwLock};

#[derive(Default)]
pub struct Live<T>(RwLock<Arc<T>>);

impl<T> Live<T> {
    pub fn get(&self) -> Arc<T> {
        self.0.read().unwrap().clone()
    }

    pub fn set(&self, value: T) {
        *self.0.write().unwrap() = value.into();
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self(RwLock::new(value.into()))
    }
}
