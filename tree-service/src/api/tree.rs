//! The `TreeService` implementation.

use copse_core::Result;
use copse_proto::v1::{tree_service_server::TreeService, *};
use copse_store::Call;
use copse_tree_core::roster::{BotId, Principal, RosterTransaction, Serial};
use prost::Message;
use tonic::{Request, Response};

use super::{
    Api, ResponseStream, RpcResult, activity, allocation, bot_authorization, parse, prompt, remote,
    revocation, team, token, tools, watch,
};

impl Api {
    /// Commits `command`, and responds with the updated state of the bot whose id it returns.
    pub(super) async fn write_bot<R: Message + Default + 'static>(
        &self,
        call: &Call,
        command: impl Fn(&mut RosterTransaction) -> Result<BotId> + Send + 'static,
        to_response: fn(Option<Bot>, u64) -> R,
    ) -> RpcResult<R> {
        let viewer_call = call.clone();
        let write_future = self.store.write(call, move |roster, cx| {
            let id = roster.run_transaction(cx, &command)?;
            let mut bot = roster.build_bot_view(roster.expect_bot(&id));
            bot_authorization::redact_private_fields(&viewer_call, [&mut bot]);
            Ok(to_response(Some(bot), cx.get_revision()))
        });
        Ok(Response::new(write_future.await?))
    }
}

/// Returns whether `request` only disables connectors or revokes a grant. Such a request is exempt
/// from the quota.
fn is_only_revocation(request: &UpdateBotRequest) -> bool {
    let revocation = UpdateBotRequest {
        bot: request.bot.clone(),
        granted: request.granted.and(Some(false)),
        connectors: request
            .connectors
            .keys()
            .map(|name| (name.clone(), false))
            .collect(),
        ..UpdateBotRequest::default()
    };
    *request == revocation
}

#[tonic::async_trait]
impl TreeService for Api {
    async fn ensure_root(
        &self,
        request: Request<EnsureRootRequest>,
    ) -> RpcResult<EnsureRootResponse> {
        let call = copse_server::parse_call(&request)?;
        let to_response = |bot, revision| EnsureRootResponse { bot, revision };
        self.write_bot(&call, |transaction| transaction.ensure_root(), to_response)
            .await
    }

    async fn register_bot(
        &self,
        request: Request<RegisterBotRequest>,
    ) -> RpcResult<RegisterBotResponse> {
        let call = copse_server::parse_call(&request)?;
        let registration = parse::parse_registration(request.into_inner())?;
        let caller = call.caller.clone();
        let command = move |transaction: &mut RosterTransaction| {
            if registration.main
                && let Some(caller) = &caller
            {
                transaction
                    .check_main_change(Principal::parse(caller), registration.id.as_ref())?;
            }
            transaction.register_bot(&registration)
        };
        let to_response = |bot, revision| RegisterBotResponse { bot, revision };
        self.write_bot(&call, command, to_response).await
    }

    async fn update_bot(&self, request: Request<UpdateBotRequest>) -> RpcResult<UpdateBotResponse> {
        let mut call = copse_server::parse_call(&request)?;
        if is_only_revocation(request.get_ref()) {
            call = call.with_quota_exemption();
        }
        let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
        let patch = parse::parse_bot_patch(request.get_ref())?;
        let command =
            move |transaction: &mut RosterTransaction| transaction.update_profile(&bot, &patch);
        let to_response = |bot, revision| UpdateBotResponse { bot, revision };
        self.write_bot(&call, command, to_response).await
    }

    async fn remove_bot(&self, request: Request<RemoveBotRequest>) -> RpcResult<RemoveBotResponse> {
        let call = copse_server::parse_call(&request)?.with_quota_exemption();
        let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
        let write_future = self.store.write(&call, move |roster, cx| {
            let (removed_bot, notes) = (roster.find_bot(&bot)?, cx.get_audit_notes());
            notes.target = Some(removed_bot.id.to_string());
            notes.target_name = Some(removed_bot.get_name().to_string());
            roster.run_transaction(cx, |transaction| transaction.remove_bot(&bot))?;
            let revision = cx.get_revision();
            Ok(RemoveBotResponse { revision })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn set_main(&self, request: Request<SetMainRequest>) -> RpcResult<SetMainResponse> {
        let call = copse_server::parse_call(&request)?;
        let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
        let command = move |transaction: &mut RosterTransaction| transaction.set_main(&bot);
        let to_response = |bot, revision| SetMainResponse { bot, revision };
        self.write_bot(&call, command, to_response).await
    }

    async fn get_bot(&self, request: Request<GetBotRequest>) -> RpcResult<GetBotResponse> {
        let call = copse_server::parse_call(&request)?;
        let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
        let roster = self.store.read(&call.namespace).await?;
        Ok(Response::new(GetBotResponse {
            bot: Some(roster.build_bot_view(bot_authorization::authorize_read(
                &call,
                roster.find_including_archived(&bot),
            )?)),
            revision: roster.get_revision(),
        }))
    }

    async fn list_bots(&self, request: Request<ListBotsRequest>) -> RpcResult<ListBotsResponse> {
        let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
        let page = parse::parse_page(request.page_size, &request.page_token)?;
        let roster = self.store.read(&call.namespace).await?;
        let (mut page, now) = (roster.list_bots(request.archived, page), self.store.now());
        page.bots
            .iter_mut()
            .for_each(|bot| roster.fill_load_fields(bot, now));
        Ok(Response::new(ListBotsResponse {
            bots: page.bots,
            archived_count: roster.count_archived() as u32,
            next_page_token: format_page_token(page.next),
            revision: roster.get_revision(),
        }))
    }

    async fn find_bots(&self, request: Request<FindBotsRequest>) -> RpcResult<FindBotsResponse> {
        allocation::find_bots(self, request).await
    }

    async fn create_child(
        &self,
        request: Request<CreateChildRequest>,
    ) -> RpcResult<CreateChildResponse> {
        allocation::create_child(self, request).await
    }

    async fn batch_create_children(
        &self,
        request: Request<BatchCreateChildrenRequest>,
    ) -> RpcResult<BatchCreateChildrenResponse> {
        allocation::batch_create_children(self, request).await
    }

    async fn create_team(
        &self,
        request: Request<CreateTeamRequest>,
    ) -> RpcResult<CreateTeamResponse> {
        allocation::create_team(self, request).await
    }

    async fn apply_team(&self, request: Request<ApplyTeamRequest>) -> RpcResult<ApplyTeamResponse> {
        team::apply_team(self, request).await
    }

    async fn list_children(
        &self,
        request: Request<ListChildrenRequest>,
    ) -> RpcResult<ListChildrenResponse> {
        let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
        let parent = parse::parse_optional_parent(&request.parent)?;
        let page = parse::parse_page(request.page_size, &request.page_token)?;
        let roster = self.store.read(&call.namespace).await?;
        let (depth, mut page) =
            roster.list_children(&parse::parse_caller(&call), parent.as_deref(), page)?;
        let now = self.store.now();
        page.bots
            .iter_mut()
            .for_each(|child| roster.fill_load_fields(child, now));
        bot_authorization::redact_private_fields(&call, &mut page.bots);
        Ok(Response::new(ListChildrenResponse {
            children: page.bots,
            depth,
            max_depth: roster.settings().max_depth,
            max_children: roster.settings().max_children,
            next_page_token: format_page_token(page.next),
            revision: roster.get_revision(),
        }))
    }

    async fn move_bot(&self, request: Request<MoveBotRequest>) -> RpcResult<MoveBotResponse> {
        let call = copse_server::parse_call(&request)?;
        let caller = parse::parse_caller(&call);
        let bot = parse::parse_reference("bot", &request.get_ref().bot)?;
        let parent = parse::parse_reference("parent", &request.get_ref().parent)?;
        let command =
            move |transaction: &mut RosterTransaction| transaction.move_bot(&caller, &bot, &parent);
        let to_response = |bot, revision| MoveBotResponse { bot, revision };
        self.write_bot(&call, command, to_response).await
    }

    async fn get_prompt(&self, request: Request<GetPromptRequest>) -> RpcResult<GetPromptResponse> {
        prompt::get_prompt(self, request).await
    }

    async fn link_remote(
        &self,
        request: Request<LinkRemoteRequest>,
    ) -> RpcResult<LinkRemoteResponse> {
        remote::link_remote(self, request).await
    }

    async fn unlink_remote(
        &self,
        request: Request<UnlinkRemoteRequest>,
    ) -> RpcResult<UnlinkRemoteResponse> {
        remote::unlink_remote(self, request).await
    }

    async fn record_activity(
        &self,
        request: Request<RecordActivityRequest>,
    ) -> RpcResult<RecordActivityResponse> {
        activity::record_activity(self, request).await
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> RpcResult<GetUsageResponse> {
        activity::get_usage(self, request).await
    }

    async fn tidy(&self, request: Request<TidyRequest>) -> RpcResult<TidyResponse> {
        self.run_tidy(request).await
    }

    async fn list_reorgs(
        &self,
        request: Request<ListReorgsRequest>,
    ) -> RpcResult<ListReorgsResponse> {
        self.read_journal(request).await
    }

    async fn undo_reorg(&self, request: Request<UndoReorgRequest>) -> RpcResult<UndoReorgResponse> {
        self.handle_undo_reorg(request).await
    }

    async fn dismiss_reorg(
        &self,
        request: Request<DismissReorgRequest>,
    ) -> RpcResult<DismissReorgResponse> {
        self.handle_dismiss_reorg(request).await
    }

    async fn restore_bot(
        &self,
        request: Request<RestoreBotRequest>,
    ) -> RpcResult<RestoreBotResponse> {
        self.handle_restore_bot(request).await
    }

    async fn get_settings(
        &self,
        request: Request<GetSettingsRequest>,
    ) -> RpcResult<GetSettingsResponse> {
        let roster = self
            .store
            .read(&copse_server::parse_call(&request)?.namespace)
            .await?;
        Ok(Response::new(GetSettingsResponse {
            settings: Some(roster.settings().into()),
            revision: roster.get_revision(),
        }))
    }

    async fn update_settings(
        &self,
        request: Request<UpdateSettingsRequest>,
    ) -> RpcResult<UpdateSettingsResponse> {
        let call = copse_server::parse_call(&request)?.with_quota_exemption();
        let patch = parse::parse_settings_patch(request.get_ref())?;
        let write_future = self.store.write(&call, move |roster, cx| {
            roster.run_transaction(cx, |transaction| transaction.update_settings(&patch))?;
            Ok(UpdateSettingsResponse {
                settings: Some(roster.settings().into()),
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> RpcResult<ListToolsResponse> {
        tools::list_tools(self, request).await
    }

    async fn issue_token(
        &self,
        request: Request<IssueTokenRequest>,
    ) -> RpcResult<IssueTokenResponse> {
        token::issue_token(self, request).await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> RpcResult<RevokeTokenResponse> {
        revocation::revoke_token(self, request).await
    }

    async fn restore_revocations(
        &self,
        request: Request<RestoreRevocationsRequest>,
    ) -> RpcResult<RestoreRevocationsResponse> {
        revocation::restore_revocations(self, request).await
    }

    async fn list_revocations(
        &self,
        request: Request<ListRevocationsRequest>,
    ) -> RpcResult<ListRevocationsResponse> {
        revocation::list_revocations(self, request).await
    }

    type WatchTreeStream = ResponseStream<WatchTreeResponse>;

    async fn watch_tree(
        &self,
        request: Request<WatchTreeRequest>,
    ) -> RpcResult<Self::WatchTreeStream> {
        let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
        let updates = self.store.watch(&call.namespace, &request.cursor).await?;
        Ok(Response::new(watch::to_response_stream(updates)))
    }
}

fn format_page_token(next_serial: Option<Serial>) -> String {
    next_serial
        .map(|serial| serial.to_string())
        .unwrap_or_default()
}
