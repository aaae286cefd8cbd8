//! Tests of the state machines on a real store.

mod daily_tidy;
mod released_rows;
