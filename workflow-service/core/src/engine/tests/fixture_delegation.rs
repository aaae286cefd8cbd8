//! Fixture methods for delegation.

use copse_core::{Identity, Result};

use super::prelude::*;
use crate::{
    engine::{DelegationTarget, Task, Token},
    ids::RunId,
};

pub fn build_target(bot: &str) -> DelegationTarget {
    DelegationTarget {
        id: bot.into(),
        name: bot.to_uppercase(),
    }
}

impl EngineFixture {
    /// Registers the bots of `path`, such as `chief/lead/dev`, each below the one before it. A
    /// bot's name is its id in upper case.
    pub fn register_bots(&mut self, path: &str) {
        let mut ancestors = Vec::new();
        for id in path.split('/') {
            let identity = v1::BotIdentity::from(&Identity::new(id, "1"));
            let bot = v1::ResolvedBot {
                identity: Some(identity.clone()),
                ancestors: ancestors.clone(),
                name: id.to_uppercase(),
                prompt: format!("Prompt of {id}."),
                tree_block: format!("Block of {id}."),
                ..Default::default()
            };
            self.tree.bots.0.insert(id.into(), bot);
            ancestors.insert(0, identity);
        }
    }

    /// Delegates `text` to `bot` as the owner, and selects the run.
    pub fn delegate_as_owner(&mut self, bot: &str, text: &str) -> RunId {
        let task = Task::parse(Some(&build_task(text))).unwrap();
        let result = self.apply_command(|engine, cx| {
            engine.delegate_task(cx, &build_target(bot), &task, Identity::default(), None)
        });
        self.run_id = RunId::new(result.unwrap().0.id);
        self.run_id.clone()
    }

    /// Delegates `text` to `bot` during `step`. Returns the run, and whether it already existed.
    pub fn delegate_in_step(
        &mut self,
        step: &v1::Step,
        bot: &str,
        text: &str,
    ) -> Result<(v1::Run, bool)> {
        let task = Task::parse(Some(&build_task(text)))?;
        let token = Token::parse(&step.token).unwrap();
        let caller = Identity::new(&step.bot.as_ref().unwrap().id, "1");
        self.apply_command(|engine, cx| {
            engine.delegate_task(cx, &build_target(bot), &task, caller.clone(), Some(&token))
        })
    }

    /// Polls, and returns the one ready step, which must be that of `bot`.
    pub fn take_turn(&mut self, bot: &str) -> v1::Step {
        let [step] = self.poll_steps().try_into().expect("one step is ready");
        assert_eq!(step.bot.as_ref().unwrap().id, bot);
        step
    }
}
