//! Reads transcripts, and the system prompts of attempts. Memory is read before the archive, so an
//! attempt that ends between the two reads is still found.

use std::{collections::BTreeMap, time::Duration};

use copse_core::{Error, Result, pagination, parse_duration, state::Key, text};
use copse_proto::v1::{Attempt, GetTranscriptRequest, GetTranscriptResponse, Run};
use copse_store::ScanOrder;
use copse_workflow_core::{
    engine::{
        Engine, Token, TranscriptIndex, join_chunks,
        state::archive::{self, StoredMessage},
    },
    ids::{NodeId, RunId, StepId},
};
use prost::Message;

use super::runs::RunReader;

const MAX_WAIT_TIMEOUT: Duration = Duration::from_mins(1);
/// The maximum number of chunks in one response. The size limit of a transcript bounds their size.
const MAX_CHUNKS_PER_RESPONSE: usize = 1000;
/// The number of attempts or prompts in one query. Each may be large.
const ROWS_PER_SCAN: usize = 16;

impl RunReader<'_> {
    pub async fn get_transcript(
        &self,
        request: &GetTranscriptRequest,
    ) -> Result<GetTranscriptResponse> {
        let step = StepId {
            run: RunId::new(text::validate_id("run", &request.run)?),
            node: NodeId::new(text::validate_id("node", &request.node)?),
        };
        let timeout = parse_duration("wait", request.wait, Duration::ZERO, MAX_WAIT_TIMEOUT)?;
        if request.attempt > 0 && request.delivery > 0 {
            return Err(Error::invalid_field(
                "delivery",
                "cannot be combined with attempt",
            ));
        }
        let offset = request.offset;
        let mut engine = self.store.read(&self.namespace).await?;
        let last_delivery = self.find_last_delivery(&engine, &step).await?;
        let delivery = match (request.attempt, request.delivery) {
            (0, 0) => last_delivery.max(1),
            (0, delivery) if delivery <= last_delivery => delivery,
            (0, delivery) => {
                let description = format!("is {delivery}, and the step's last is {last_delivery}");
                return Err(Error::invalid_field("delivery", description));
            }
            (attempt, _) => {
                self.find_delivery(&engine, Token::new(&step, last_delivery), attempt)
                    .await?
            }
        };
        let token = Token::new(&step, delivery);
        if let Some(timeout) = timeout {
            let token = token.clone();
            let is_ready = move |engine: &Engine| !engine.is_awaiting_entry(&token, offset);
            engine = self
                .store
                .wait_until(&self.namespace, timeout, is_ready)
                .await?;
        }

        let (attempt, index, has_ended) = match engine.get_live_transcript(&token) {
            Some((attempt, index)) => (attempt, index, false),
            None if engine.is_awaiting_entry(&token, offset) => {
                (0, TranscriptIndex::default(), false)
            }
            None => {
                let attempt: Option<Attempt> =
                    self.get_archived(&archive::get_attempt_key(&token)).await?;
                let index_key = archive::get_transcript_index_key(&token);
                let index = self.store.get_archived(&self.namespace, &index_key).await?;
                (
                    attempt.unwrap_or_default().attempt,
                    index.unwrap_or_default(),
                    true,
                )
            }
        };
        let mut chunks = Vec::new();
        if offset < index.end_offset {
            let (prefix, after_key) = (
                archive::get_transcript_prefix(&token),
                index.get_scan_start(&token, offset),
            );
            chunks = self
                .store
                .scan_archive(
                    &self.namespace,
                    &prefix,
                    after_key.as_ref(),
                    ScanOrder::Ascending,
                    MAX_CHUNKS_PER_RESPONSE,
                )
                .await?;
        }
        let chunks = chunks.into_iter().map(|(_, StoredMessage(chunk))| chunk);
        let (entries, next_offset) = join_chunks(chunks, offset);
        let delivery = if attempt > 0 { delivery } else { 0 };
        Ok(GetTranscriptResponse {
            entries,
            next_offset,
            complete: has_ended && next_offset >= index.end_offset,
            attempt,
            delivery,
            last_delivery: last_delivery
                .max(delivery)
                .max(engine.get_delivery_count(&step)),
        })
    }

    /// Returns the number of deliveries of `step`. Fails if its run or its node does not exist.
    async fn find_last_delivery(&self, engine: &Engine, step: &StepId) -> Result<u32> {
        let mut delivery_count = engine.get_delivery_count(step);
        if !engine.is_in_progress(&step.run) {
            let last_attempt = self.list_attempts_before(step, None, 1).await?.pop();
            delivery_count = last_attempt.map_or(0, |(token, _)| token.delivery);
        }
        if delivery_count == 0 {
            let run = self.get_run(&step.run, Duration::ZERO).await?;
            if run.nodes.iter().all(|node| node.id != step.node.as_str()) {
                let description = format!(
                    "run {} has no node {}",
                    step.run,
                    text::quote_text(step.node.as_str())
                );
                return Err(Error::invalid_field("node", description));
            }
        }
        Ok(delivery_count)
    }

    /// Returns the last delivery with the number `attempt`, searching backwards from `last_token`.
    async fn find_delivery(&self, engine: &Engine, last_token: Token, attempt: u32) -> Result<u32> {
        let live_transcript = engine.get_live_transcript(&last_token);
        if live_transcript.is_some_and(|(live_attempt, _)| live_attempt == attempt) {
            return Ok(last_token.delivery);
        }
        let mut before_token = None;
        loop {
            let mut rows = self
                .list_attempts_before(&last_token.step, before_token.as_ref(), ROWS_PER_SCAN)
                .await?;
            if let Some((token, _)) = rows.iter().find(|(_, record)| record.attempt == attempt) {
                return Ok(token.delivery);
            }
            let description = || format!("the step has no attempt {attempt}");
            let (token, _) = rows
                .pop()
                .ok_or_else(|| Error::invalid_field("attempt", description()))?;
            before_token = Some(token);
        }
    }

    /// Returns up to `limit` ended attempts of `step` that precede `before_token`, newest first.
    async fn list_attempts_before(
        &self,
        step: &StepId,
        before_token: Option<&Token>,
        limit: usize,
    ) -> Result<Vec<(Token, Attempt)>> {
        let prefix = archive::get_attempts_prefix(&step.run).with_part(&step.node);
        let after_key = before_token.map(archive::get_attempt_key);
        let rows = self
            .store
            .scan_archive(
                &self.namespace,
                &prefix,
                after_key.as_ref(),
                ScanOrder::Descending,
                limit,
            )
            .await?;
        let parse_row =
            |(key, StoredMessage(attempt))| Some((archive::parse_attempt_key(&key)?, attempt));
        Ok(rows.into_iter().filter_map(parse_row).collect())
    }

    /// Sets `bot_prompt` in `attempts`, until their total size reaches `TARGET_PAGE_BYTES`.
    /// `attempts` must have been read before this call.
    pub(super) async fn restore_prompts(
        &self,
        run_id: &RunId,
        attempts: &mut [(Token, Attempt)],
    ) -> Result<()> {
        // The archived prompts are read last, so they cover every save that precedes `workflow`.
        let engine = self.store.read(&self.namespace).await?;
        let workflow = match engine.get_run_definition(run_id) {
            Some(workflow) => workflow,
            None => {
                let run: Run = self.get_run(run_id, Duration::ZERO).await?;
                self.get_run_workflow(&run).await?.unwrap_or_default()
            }
        };
        let archived_prompts = self.list_archived_prompts(run_id).await?;
        let mut page_bytes = 0;
        for (token, attempt) in attempts {
            if page_bytes >= pagination::TARGET_PAGE_BYTES {
                break;
            }
            let archived_prompt = archived_prompts
                .range(token.clone()..)
                .next()
                .filter(|(prompt_token, _)| prompt_token.step == token.step);
            let spec = workflow
                .nodes
                .iter()
                .find(|node| node.id == attempt.node_id);
            attempt.bot_prompt = match (archived_prompt, spec) {
                _ if attempt.host_id.is_empty() => String::new(),
                (Some((_, prompt)), _) => prompt.clone(),
                (None, Some(spec)) => engine.build_system_prompt(run_id, spec),
                (None, None) => String::new(),
            };
            page_bytes += attempt.encoded_len();
        }
        Ok(())
    }

    async fn list_archived_prompts(&self, run_id: &RunId) -> Result<BTreeMap<Token, String>> {
        let prefix = archive::get_prompts_prefix(run_id);
        let (mut prompts, mut after_key) = (BTreeMap::new(), None::<Key>);
        loop {
            let rows: Vec<(Key, String)> = self
                .store
                .scan_archive(
                    &self.namespace,
                    &prefix,
                    after_key.as_ref(),
                    ScanOrder::Ascending,
                    ROWS_PER_SCAN,
                )
                .await?;
            after_key = rows.get(ROWS_PER_SCAN - 1).map(|(key, _)| key.clone());
            let parse_row = |(key, prompt)| Some((archive::parse_attempt_key(&key)?, prompt));
            prompts.extend(rows.into_iter().filter_map(parse_row));
            if after_key.is_none() {
                return Ok(prompts);
            }
        }
    }
}
