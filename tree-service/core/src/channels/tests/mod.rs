mod budgets;
mod fixture;
mod liveness;
mod permissions;
mod rollup;
mod simulation;
mod storage;
mod tracing;
