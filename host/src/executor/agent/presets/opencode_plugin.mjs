// An OpenCode plugin that runs Copse's hook before each tool call, and reports each model call's tokens.
import { spawnSync } from "node:child_process";

/** Throws unless Copse permits the event. OpenCode then does not run the tool.
 * @param {object} event */
function runHook(event) {
  const result = spawnSync(process.env.COPSE_EXECUTABLE ?? "", ["tool-hook"], { input: JSON.stringify(event) });
  if (result.status !== 0) throw new Error(`${result.stderr ?? result.error}`);
}

export default async () => {
  /** @type {string[]} */
  let serverNames = [];

  /** Converts `SERVER_TOOL` to `mcp__SERVER__TOOL`.
   * @param {string} tool */
  function getToolName(tool) {
    const server = serverNames.find((name) => tool.startsWith(`${name.replace(/[^\w-]/g, "_")}_`));
    return server ? `mcp__${server}__${tool.slice(server.length + 1)}` : tool;
  }

  return {
    /** @param {{mcp?: object}} config */
    config: async (config) => {
      serverNames = [...Object.keys(config.mcp ?? {}), "copse-step"].sort((a, b) => b.length - a.length);
    },
    "chat.message": async () => runHook({ hook_event_name: "UserPromptSubmit" }),
    /** @param {{tool: string, callID: string}} call
     * @param {{args: any}} parameters */
    "tool.execute.before": async ({ tool, callID }, { args }) => {
      const patchHeaders = `${args?.patchText ?? ""}`.matchAll(/^\s*\*\*\* (?:\w+ File|Move to):(.*)$/gm);
      const paths = [args?.filePath ?? [], Array.from(patchHeaders, (match) => match[1].trim())].flat();
      const event = { tool_name: getToolName(tool), tool_use_id: callID, tool_input: args, paths };
      runHook({ hook_event_name: "PreToolUse", ...event });
    },
    // OpenCode's own response has only the tokens of the turn's last model call.
    /** @param {{event: any}} message */
    event: async ({ event }) => {
      const part = event.type === "message.part.updated" ? event.properties.part : undefined;
      if (part?.type !== "step-finish") return;
      const { input, output, reasoning, cache } = part.tokens;
      const [inputTokens, outputTokens] = [input + cache.read + cache.write, output + reasoning];
      const usage = {
        totalTokens: inputTokens + outputTokens,
        inputTokens,
        outputTokens,
        cachedReadTokens: cache.read,
      };
      const params = { sessionId: part.sessionID, update: { sessionUpdate: "token_usage", usage } };
      process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method: "session/update", params })}\n`);
    },
  };
};
