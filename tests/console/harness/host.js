// The `--exec` command for a real `copse host`. Each step blocks until the test writes a reply file for it.

import { existsSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { waitUntil } from "./wait.js";

export class ScriptedHost {
  #directory;

  constructor(directory) {
    this.#directory = directory;
    // A reply file has the exit status on its first line, then the reply. A step exits if the directory is deleted.
    this.command = `reply_file='${directory}'/"$COPSE_RUN_ID.$COPSE_NODE_ID"
      until [ -e "$reply_file" ]; do [ -d '${directory}' ] || exit 1; sleep 0.05; done
      status=$(head -n 1 "$reply_file"); tail -n +2 "$reply_file"; rm "$reply_file"; exit "$status"`;
  }

  /** Completes the step with the reply `text`. Resolves when the step has started on the host and read the reply. */
  sendReply(runId, nodeId, text) {
    return this.#writeReplyFile(runId, nodeId, `0\n${text}`);
  }

  /** Makes the step's command print `text` and exit with status 1. */
  sendFailure(runId, nodeId, text) {
    return this.#writeReplyFile(runId, nodeId, `1\n${text}`);
  }

  async #writeReplyFile(runId, nodeId, content) {
    const replyFile = join(this.#directory, `${runId}.${nodeId}`);
    writeFileSync(`${replyFile}.tmp`, content);
    renameSync(`${replyFile}.tmp`, replyFile);
    await waitUntil(`the host to read the reply for node ${nodeId} of run ${runId}`, () => !existsSync(replyFile));
  }
}
