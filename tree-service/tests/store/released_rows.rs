//! Checks that rows stored by the last release still decode.

use copse_tests::release::assert_all_fields_are_loaded;
use copse_tree_core::{channels::Channels, roster::Roster};

#[tokio::test]
async fn every_released_field_and_variant_is_read() {
    assert_all_fields_are_loaded::<Roster>("tree").await;
    assert_all_fields_are_loaded::<Channels>("tree").await;
}
