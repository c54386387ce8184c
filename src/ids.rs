//! Ids that are never reused. In the simulation they follow from its seed.

use uuid::Uuid;

pub fn random() -> String {
    generate(Uuid::new_v4)
}

/// An id that sorts after all earlier ones, which keeps the store's indexes compact.
pub fn ordered() -> String {
    generate(Uuid::now_v7)
}

fn generate(fresh: fn() -> Uuid) -> String {
    #[cfg(test)]
    if let Some(id) = crate::simulation::virtual_id() {
        return id.to_string();
    }
    fresh().to_string()
}
