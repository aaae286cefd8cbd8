//! Lists lanes, leases and a run's formatted events.

use std::{collections::HashMap, time::Duration};

use copse_core::{Error, Result, pagination, text};
use copse_proto::v1::{
    Attempt, ListLanesRequest, ListLanesResponse, ListLeasesRequest, ListLeasesResponse,
    ListRunEventsRequest, ListRunEventsResponse,
};
use copse_workflow_core::{
    engine::{
        RunLog, RunLogFormatter,
        state::archive::{self, StoredMessage},
    },
    graph::Graph,
    ids::RunId,
};

use super::runs::{RunReader, parse_page_token};

/// The maximum number of events per archive read. Bounds memory use: an attempt record may be
/// megabytes long, although its event includes only an excerpt.
const EVENTS_PER_READ: usize = 32;

impl RunReader<'_> {
    pub async fn list_lanes(&self, request: &ListLanesRequest) -> Result<ListLanesResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let engine = self.store.read(&self.namespace).await?;
        let graphs = match request.workflow.as_str() {
            "" => engine.list_workflows_after(&request.page_token).collect(),
            name => vec![engine.get_workflow(name)?],
        };
        let now = self.store.now();
        let lanes = graphs
            .iter()
            .map(|graph| (graph.id.to_string(), engine.build_lane_view(graph, now)));
        let (mut lanes, next_page_token) = pagination::take_page(lanes, page_size);
        for run in lanes.iter_mut().filter_map(|lane| lane.last.as_mut()) {
            self.fill_outcome(run).await?;
        }
        Ok(ListLanesResponse {
            lanes,
            next_page_token,
        })
    }

    pub async fn list_leases(&self, request: &ListLeasesRequest) -> Result<ListLeasesResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let before_id = parse_page_token(&request.page_token, |token| {
            text::validate_id("page_token", token).ok().map(RunId::new)
        })?;
        let engine = self.store.read(&self.namespace).await?;
        let workflow = engine.resolve_workflow_filter(&request.workflow)?;
        let leases = engine.list_leases(workflow, before_id.as_ref());
        let leases = leases.map(|lease| (lease.run_id.clone(), lease));
        let (leases, next_page_token) = pagination::take_page(leases, page_size);
        Ok(ListLeasesResponse {
            leases,
            next_page_token,
        })
    }

    pub async fn list_events(
        &self,
        request: &ListRunEventsRequest,
    ) -> Result<ListRunEventsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let id = RunId::new(text::validate_id("run", &request.run)?);
        let after_number = parse_page_token(&request.page_token, |token| token.parse().ok())?;
        let after_number = after_number.unwrap_or(request.after) as usize;

        // The log is read first, so that the run's state is at least as recent as its entries.
        let in_memory_log = self.store.read(&self.namespace).await?.collect_log(&id);
        let log: Option<RunLog> = match in_memory_log {
            None => {
                self.store
                    .get_archived(&self.namespace, &archive::get_log_key(&id))
                    .await?
            }
            in_memory_log => in_memory_log,
        };
        let log = log.ok_or_else(|| archive::create_run_not_found_error(&id))?;
        let run = self.get_run(&id, Duration::ZERO).await?;
        let workflow = self.get_run_workflow(&run).await?;
        let graph =
            Graph::compile(workflow.ok_or_else(|| archive::create_run_not_found_error(&id))?);
        let formatter = RunLogFormatter {
            run: &run,
            graph: &graph,
            log: &log,
        };

        let last_number = formatter.count_events().min(after_number + page_size);
        let mut events = Vec::new();
        for event_numbers in (after_number + 1..=last_number)
            .collect::<Vec<_>>()
            .chunks(EVENTS_PER_READ)
        {
            let attempt_keys: Vec<_> = event_numbers
                .iter()
                .map(|&event_number| formatter.get_attempt_key(event_number))
                .collect();
            let keys: Vec<_> = attempt_keys.iter().flatten().collect();
            let rows = self.store.get_archived_many(&self.namespace, &keys).await?;
            let attempts_by_key: HashMap<_, StoredMessage<Attempt>> = rows.into_iter().collect();
            for (&event_number, attempt_key) in event_numbers.iter().zip(&attempt_keys) {
                let build_missing_error =
                    |key| Error::internal(format!("the attempt {key} is lost"));
                let attempt = attempt_key.as_ref().map(|key| {
                    attempts_by_key
                        .get(key)
                        .ok_or_else(|| build_missing_error(key))
                });
                events.push(
                    formatter.format_event(event_number, attempt.transpose()?.map(|row| &row.0)),
                );
            }
        }
        let has_more = last_number < formatter.count_events();
        Ok(ListRunEventsResponse {
            events,
            next_page_token: if has_more {
                last_number.to_string()
            } else {
                String::new()
            },
        })
    }
}
