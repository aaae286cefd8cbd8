use std::time::Duration;

use copse_core::state::TestStore;
use copse_proto::v1::ErrorReason;

use super::*;

const HOUR: Duration = Duration::from_hours(1);

fn create_revocation(namespace: &str, holder: &str, token_id: &str) -> Revocation {
    Revocation {
        namespace: namespace.into(),
        holder: holder.into(),
        token_id: token_id.into(),
        ..Default::default()
    }
}

fn revoke(store: &mut TestStore<Revocations>, revocation: &Revocation) -> Revocation {
    store
        .write(|state, cx| state.revoke(cx, revocation.clone()))
        .unwrap()
}

fn list_holders(state: &Revocations, namespace: Option<&str>, page_token: &str) -> Vec<String> {
    let revocations = state.iter_revocations(namespace.map(Namespace::new).as_ref(), page_token);
    revocations
        .map(|(_, revocation)| revocation.holder)
        .collect()
}

#[test]
fn revoking_a_holder_again_moves_its_time_forward() {
    let (mut store, revocation) = (TestStore::new(), create_revocation("", "ada/ci", ""));
    revoke(&mut store, &revocation);
    store.advance_clock(HOUR);
    let stored_revocation = revoke(&mut store, &revocation);
    assert_eq!(stored_revocation.revoked_at, Some(store.now().into()));
    assert_eq!(list_holders(&store.load_state(), None, ""), ["ada/ci"]);
}

#[test]
fn only_a_token_revocation_with_a_known_expiry_is_dropped() {
    let mut store = TestStore::new();
    let expiring_revocation = Revocation {
        expires_at: Some((store.now() + HOUR).into()),
        ..create_revocation("", "expiring", "1")
    };
    revoke(&mut store, &expiring_revocation);
    assert_eq!(
        revoke(&mut store, &create_revocation("", "", "1")).holder,
        "expiring"
    );
    revoke(&mut store, &create_revocation("", "permanent", ""));
    store.advance_clock(HOUR / 2);
    assert_eq!(
        list_holders(store.state(), None, ""),
        ["permanent", "expiring"]
    );
    store.advance_clock(HOUR);
    for state in [store.state(), store.follower(), &store.load_state()] {
        assert_eq!(list_holders(state, None, ""), ["permanent"]);
    }
}

#[test]
fn a_namespace_lists_only_its_own_revocations_with_any_page_token() {
    let mut store = TestStore::new();
    for (namespace, holder) in [("", "all"), ("a", "a1"), ("a", "a2"), ("ab", "b")] {
        revoke(&mut store, &create_revocation(namespace, holder, ""));
    }
    let state = store.state();
    assert_eq!(list_holders(state, None, ""), ["all", "a1", "a2", "b"]);
    assert_eq!(list_holders(state, Some("a"), "revocation/"), ["a1", "a2"]);
    let (page_token, _) = state.iter_revocations(None, "").nth(1).unwrap();
    assert_eq!(list_holders(state, Some("a"), &page_token), ["a2"]);
    assert!(list_holders(state, Some("a"), "z").is_empty());
}

#[test]
fn a_full_namespace_prevents_no_other_revocation() {
    let mut store = TestStore::<Revocations>::new();
    let fill_result = store.write(|state, cx| {
        (0..MAX_REVOCATIONS_PER_SCOPE).try_for_each(|index| {
            state
                .revoke(cx, create_revocation("a", &index.to_string(), ""))
                .map(drop)
        })
    });
    fill_result.unwrap();
    let result = store.write(|state, cx| state.revoke(cx, create_revocation("a", "new", "")));
    assert_eq!(result.unwrap_err().reason, ErrorReason::LimitReached);
    for (namespace, holder) in [("a", "0"), ("b", "new"), ("", "new")] {
        revoke(&mut store, &create_revocation(namespace, holder, ""));
    }
}

#[test]
fn a_merged_revocation_keeps_its_time_and_never_weakens_an_existing_one() {
    let (mut store, revocation) = (TestStore::new(), create_revocation("", "ada", ""));
    let old_revocation = revoke(&mut store, &revocation);
    store.advance_clock(HOUR);
    let new_revocation = revoke(&mut store, &revocation);
    let merge = |store: &mut TestStore<Revocations>, revocation: &Revocation| {
        let result = store.write(|state, cx| state.merge_revocation(cx, revocation.clone()));
        result.unwrap()
    };
    let expiring_revocation = Revocation {
        expires_at: Some(store.now().into()),
        ..old_revocation.clone()
    };
    let revision = store.revision();
    assert_eq!(merge(&mut store, &expiring_revocation), new_revocation);
    assert_eq!(store.revision(), revision);

    let mut other_store = TestStore::new();
    other_store.advance_clock(2 * HOUR);
    assert_eq!(merge(&mut other_store, &old_revocation), old_revocation);
    assert_eq!(merge(&mut other_store, &new_revocation), new_revocation);
}
