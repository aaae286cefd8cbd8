//! `--agent`: with a fake agent, and with the real agents against a scripted model.

mod fake_agent;
mod fixture;
mod real_agents;
mod real_delegation;
mod real_setup;

pub use self::fixture::{AgentFixture, install_fake_agent};
