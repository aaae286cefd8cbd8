//! The engine loads the rows that the last release stored.

use copse_tests::release::assert_all_fields_are_loaded;
use copse_workflow_core::engine::Engine;

#[tokio::test]
async fn every_released_field_and_variant_is_read() {
    assert_all_fields_are_loaded::<Engine>("workflow").await;
}
