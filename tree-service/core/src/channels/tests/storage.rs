use copse_core::state::Key;

use super::fixture::*;
use crate::channels::{archive::RETENTION, state::Channels};

#[test]
fn closed_channels_are_archived_and_expire_only_after_their_tree_closes() {
    let (mut fixture, root) = ChannelFixture::new();
    let child = fixture.delegate_concept("boss", &root, "a").unwrap();
    fixture
        .finish_concept("a", (&child, "root"), Done, "42")
        .unwrap();
    assert!(
        !fixture
            .0
            .iter_resident_keys()
            .any(|key| key.as_str().contains(&child))
    );
    fixture.0.advance_clock(2 * RETENTION);

    fixture
        .finish_concept("boss", (&root, "root"), Done, "")
        .unwrap();
    assert_eq!(fixture.0.state(), &Channels::default());
    fixture.0.advance_clock(RETENTION - TICK);
    fixture.assert_ended((&child, "root"), Done, "42");
    assert_eq!(fixture.list_events(&child).len(), 3);

    fixture.0.advance_clock(TICK);
    assert_error(fixture.post_comms("a", &child), ChannelNotFound);
    for kind in ["tree", "history"] {
        assert!(fixture.0.scan_archive::<()>(&Key::new(kind)).is_empty());
    }
}

#[test]
fn a_heartbeat_adds_nothing_to_the_log() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture.0.take_events();
    fixture.send_heartbeat("boss", &root).unwrap();
    fixture.report_usage("boss", &root, 5).unwrap();
    assert_eq!(
        (
            fixture.0.take_events().len(),
            fixture.list_events(&root).len()
        ),
        (0, 1)
    );
}
