//! Child runs: a step starts runs, and waits for their results without a concurrency slot.
//!
//! ```text
//!  open_child_group ─▶ start_child … ─▶ wait_for_children ─▶ timer ─▶ end_child_wait
//!                          │                                   ▲
//!                          └─▶ end_run ─▶ record_child_result ─┘
//! ```
//!
//! `group` and `start` are the mechanism, which does not depend on the kind of node. `plan` and
//! `results` implement `workflow` and `for_each` nodes with it.
//!
//! A change of one run never ends another run or step directly. It makes the group's timer due, and
//! the timer applies the change to one level of children. So no operation is re-entered, and a
//! commit's work is bounded however many descendants there are.

mod group;
mod plan;
mod results;
pub(super) mod start;
