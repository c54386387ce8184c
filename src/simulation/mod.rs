pub fn virtual_time() -> Option<i64> {
    None
}
pub fn virtual_id() -> Option<uuid::Uuid> {
    None
}
