// Finds the handler for a step.

import { CopseError } from "../errors.js";
import { ErrorReason, type Run, type Step, WorkflowService } from "../generated/index.js";
import type { HostClient } from "./host_client.js";
import type { StepSelector } from "./messages.js";

/** How long the ids of the selectors' workflows are reused, since a name can move to another workflow. */
const WORKFLOW_ID_TTL_MS = 5000;
const MAX_CACHED_RUNS = 10_000;

type RunLineage = Pick<Run, "workflowId" | "parentRunId">;

interface WorkflowIds {
  readonly expiresAt: number;
  /** The id for each `workflow` of a selector that exists. */
  readonly ids: Promise<Map<string, string | undefined>>;
  /** The workflows that are known to have existed when `ids` was requested. */
  readonly coveredIds: Set<string>;
}

export class StepRouter {
  readonly #client: HostClient;
  /** With their handler indexes, the most specific first. */
  readonly #selectors: (StepSelector & { handlerIndex: number })[];
  readonly #workflowNames: string[];
  /** By run id. */
  readonly #lineages = new Map<string, RunLineage>();
  #workflowIds: WorkflowIds | undefined;

  constructor(client: HostClient, selectors: readonly StepSelector[]) {
    const getSpecificity = ({ workflow, node }: StepSelector) => (workflow ? 2 : 0) + (node ? 1 : 0);
    this.#client = client;
    this.#selectors = selectors
      .map((selector, handlerIndex) => ({ ...selector, handlerIndex }))
      .sort((first, second) => getSpecificity(second) - getSpecificity(first));
    this.#workflowNames = [...new Set(selectors.flatMap(({ workflow }) => workflow ?? []))];
  }

  /** Returns the `workflows` of a poll. It is empty, which means all, unless every selector has a workflow. */
  listPolledWorkflows(): string[] {
    return this.#selectors.every(({ workflow }) => workflow) ? this.#workflowNames : [];
  }

  /**
   * Returns the index of the most specific handler for `step`. A poll for a workflow also returns the steps of its child
   * runs and delegations, so a step without a handler gets that of its nearest ancestor's workflow.
   */
  async findHandler({ workflowId, nodeId, runId }: Step): Promise<number | undefined> {
    let handlerIndex = await this.#matchSelectors(workflowId, nodeId);
    if (handlerIndex !== undefined || this.#workflowNames.length === 0) return handlerIndex;
    for (let run = await this.#getLineage(runId); run.parentRunId && handlerIndex === undefined; ) {
      run = await this.#getLineage(run.parentRunId);
      handlerIndex = await this.#matchSelectors(run.workflowId, undefined);
    }
    return handlerIndex;
  }

  async #getLineage(runId: string): Promise<RunLineage> {
    const cached = this.#lineages.get(runId);
    if (cached) return cached;
    const { run } = await this.#client.callWithRetries(WorkflowService.method.getRun, () => ({ run: runId }));
    const lineage = { workflowId: run?.workflowId ?? "", parentRunId: run?.parentRunId ?? "" };
    if (this.#lineages.size >= MAX_CACHED_RUNS) this.#lineages.clear();
    this.#lineages.set(runId, lineage);
    return lineage;
  }

  async #matchSelectors(workflowId: string, nodeId: string | undefined): Promise<number | undefined> {
    const ids = this.#workflowNames.length > 0 ? await this.#getWorkflowIds(workflowId) : undefined;
    return this.#selectors.find(
      ({ workflow, node }) =>
        (!node || node === nodeId) && (!workflow || workflow === workflowId || ids?.get(workflow) === workflowId),
    )?.handlerIndex;
  }

  /** Resolves the names again unless the last resolution is recent, and followed the creation of `workflowId`. */
  #getWorkflowIds(workflowId: string): WorkflowIds["ids"] {
    const cached = this.#workflowIds && this.#workflowIds.expiresAt > Date.now() ? this.#workflowIds : undefined;
    if (cached?.coveredIds.has(workflowId)) return cached.ids;
    const entries = this.#workflowNames.map(async (name) => [name, await this.#resolveWorkflow(name)] as const);
    this.#workflowIds = {
      expiresAt: Date.now() + WORKFLOW_ID_TTL_MS,
      ids: Promise.all(entries).then((resolvedEntries) => new Map(resolvedEntries)),
      coveredIds: (cached?.coveredIds ?? new Set<string>()).add(workflowId),
    };
    return this.#workflowIds.ids;
  }

  async #resolveWorkflow(workflow: string): Promise<string | undefined> {
    try {
      return (await this.#client.callWithRetries(WorkflowService.method.getWorkflow, () => ({ workflow }))).workflow
        ?.id;
    } catch (error) {
      if (error instanceof CopseError && error.reason === ErrorReason.WORKFLOW_NOT_FOUND) return undefined;
      throw error;
    }
  }
}
