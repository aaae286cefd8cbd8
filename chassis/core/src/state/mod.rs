//! The interface between a state machine and the store that runs it: commands, rows and keys.
//!
//! State machines use the items that this module exports. The store uses [`driver`].

mod changes;
mod codec;
mod context;
mod corruption;
pub mod driver;
mod id_generator;
mod key;
mod panic_message;
mod row_class;
pub mod rows;
mod state_machine;
#[cfg(any(test, feature = "test-support"))]
mod test_store;

#[cfg(any(test, feature = "test-support"))]
pub use self::test_store::TestStore;
pub use self::{
    codec::{EncodedRow, StoredMessage, protobuf},
    context::Context,
    id_generator::{get_first_id, is_generated_id},
    key::Key,
    row_class::RowClass,
    state_machine::{AgeGauge, Gauge, StateMachine},
};
