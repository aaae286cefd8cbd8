//! Resolves ids and names to identities, for the rows that other state machines store about a bot.

use copse_core::text;
use copse_proto::v1::{CheckSendResponse, ResolveBotsRequest, ResolvedBot, SendKind};

use crate::roster::{
    policy::{Principal, SendRequest},
    state::{Bot, BotId, Roster},
};

/// The maximum number of suggestions per `ResolveBots` request, because each requires a scan of all
/// bots.
const MAX_SUGGESTIONS: usize = 4;

impl Roster {
    pub fn resolve_bots(&self, request: &ResolveBotsRequest) -> Vec<ResolvedBot> {
        let resolve_reference = |reference: &String| {
            let team_root = self.get_team_root().filter(|_| reference.is_empty());
            self.find_by_reference(team_root.map_or(reference.as_str(), BotId::as_str))
                .or_else(|| self.find_archived_by_name(reference))
                .map(|bot| self.build_resolved_bot(bot, request))
                .unwrap_or_default()
        };
        let mut results: Vec<_> = request.bots.iter().map(resolve_reference).collect();
        if let Some(scope) = &request.suggestion_scope {
            let pairs = request.bots.iter().zip(&mut results);
            let unresolved_pairs = pairs.filter(|(_, result)| result.identity.is_none());
            for (reference, result) in unresolved_pairs.take(MAX_SUGGESTIONS) {
                result.suggestion = self
                    .suggest_bot(reference, scope)
                    .unwrap_or_default()
                    .into();
            }
        }
        results
    }

    fn build_resolved_bot(&self, bot: &Bot, request: &ResolveBotsRequest) -> ResolvedBot {
        let (prompt, tree_block) = if request.with_prompts {
            (bot.profile.prompt.to_string(), self.render_prompt(bot))
        } else {
            Default::default()
        };
        let send = (!request.sender.is_empty()).then(|| {
            let decision = self.check_send(SendRequest {
                sender: Principal::parse(&request.sender),
                target: Principal::Local(bot.id.as_str()),
                kind: SendKind::Message,
            });
            CheckSendResponse {
                verdict: decision.verdict.into(),
                reason: decision.reason.into(),
                explanation: decision.explanation.into(),
                ..CheckSendResponse::default()
            }
        });
        let ancestors = self.iter_self_and_ancestors(bot).skip(1);
        ResolvedBot {
            identity: Some((&bot.get_identity()).into()),
            ancestors: ancestors
                .map(|ancestor| (&ancestor.get_identity()).into())
                .collect(),
            main: bot.is_main,
            archived: bot.is_archived(),
            created_at: Some(bot.created_at.into()),
            prompt,
            tree_block,
            send,
            name: bot.get_name().into(),
            role: bot.profile.role.to_string(),
            suggestion: String::new(),
            model: bot.profile.model.to_string(),
        }
    }

    /// Returns the id or name most similar to `reference` in the branch of `scope`, or among all
    /// bots if `scope` is empty.
    fn suggest_bot(&self, reference: &str, scope: &str) -> Option<&str> {
        let scope = (!scope.is_empty()).then(|| BotId::from(scope));
        let bots = self.list_suggestion_candidates(scope.as_ref());
        let candidates: Vec<_> = bots
            .flat_map(|bot| [bot.id.as_str(), bot.get_name()])
            .collect();
        text::find_closest_match(reference, candidates)
    }
}
