// A scripted model on loopback, which speaks Anthropic Messages, OpenAI Responses and Gemini.
//
//   node model_api.mjs SCRIPT LOG
//
// It prints its port, appends each request to LOG as a JSON line, and exits when its standard input
// closes. SCRIPT is a JSON list of rules, reread for each request. The first rule that matches applies:
//
//   system    a regular expression for the system prompt, which identifies the bot
//   prompt    a regular expression for the latest prompt; `$1` in an action is its first group
//   turn      the number of prompts in the conversation, from 1
//   actions   the model's responses in this turn, in order; the last one repeats
//
// An action is one of these, translated to the tools that the agent offers:
//
//   {text}  {shell}  {write, content}  {mcp: "SERVER/TOOL", input}  {tool, input}  {status}  {hang}
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { PROTOCOLS } from "./model_protocols.mjs";

const [scriptPath, logPath] = process.argv.slice(2);
/** Copse starts each prompt with this. Agents add user messages of their own, which are not turns. */
const PROMPT_PREFIX = "Your step:";
const ERROR_TYPES = { 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error" };

function selectAction({ system, items, tools }) {
  const isPrompt = (item) => item.text?.includes(PROMPT_PREFIX);
  const promptIndex = items.findLastIndex(isPrompt);
  // A request without tools is the agent's own, such as for a session title.
  if (promptIndex < 0 || tools.length === 0) return { text: "{}", isAuxiliary: true };
  const turn = items.filter(isPrompt).length;
  const resultCount = items.slice(promptIndex).filter((item) => item.isToolResult).length;
  const instructions = system + items[promptIndex].text.split(PROMPT_PREFIX)[0];
  for (const rule of JSON.parse(readFileSync(scriptPath, "utf8"))) {
    const groups = items[promptIndex].text.match(new RegExp(rule.prompt ?? "", "s"));
    if (!groups || !new RegExp(rule.system ?? "", "s").test(instructions) || (rule.turn ?? turn) !== turn) continue;
    const action = rule.actions[resultCount] ?? rule.actions.at(-1);
    return JSON.parse(JSON.stringify(action), (_, value) =>
      typeof value === "string" ? value.replace(/\$(\d)/g, (_, index) => groups[index]) : value,
    );
  }
  return { status: 400 };
}

/** Returns `[name, input]` for the first of the action's spellings that the agent offers. */
function translateToolCall(action, tools) {
  let candidates = [];
  if (action.tool) return [action.tool, action.input ?? {}];
  if (tools.includes("exec")) {
    // Codex's newer models call tools from JavaScript.
    const call = translateToolCall(action, ["exec_command", "apply_patch"]);
    return call && ["exec", `text(await tools.${call[0].replace(".", "__")}(${JSON.stringify(call[1])}))`];
  }
  if (action.shell) {
    const input = { command: action.shell, description: "Run a command" };
    candidates = [
      ["Bash", input],
      ["bash", input],
      ["run_shell_command", input],
      ["exec_command", { cmd: action.shell }],
    ];
  } else if (action.write) {
    const { write: path, content } = action;
    const lines = content.trimEnd().replace(/^/gm, "+");
    candidates = [
      ["Write", { file_path: path, content }],
      ["write", { filePath: path, content }],
      ["write_file", { file_path: path, content }],
      ["apply_patch", `*** Begin Patch\n*** Add File: ${path}\n${lines}\n*** End Patch\n`],
    ];
  } else if (action.mcp) {
    const [server, tool] = action.mcp.split("/");
    const names = [`mcp__${server}__${tool}`, `mcp_${server}_${tool}`, `${server}_${tool}`];
    // Codex replaces hyphens, and does not list the tools that it loads on demand.
    const namespacedName = `mcp__${server.replaceAll("-", "_")}.${tool}`;
    const name = tools.includes("exec_command") ? namespacedName : names.find((name) => tools.includes(name));
    return [name ?? names[0], action.input ?? {}];
  }
  // A model can also call a tool that the agent has withheld.
  return candidates.find(([name]) => tools.includes(name)) ?? candidates[0];
}

async function handleRequest(request, response) {
  const body = await json(request).catch(() => ({}));
  const sendJson = (status, value) =>
    response.writeHead(status, { "content-type": "application/json", "retry-after": "1" }).end(JSON.stringify(value));
  const protocol = PROTOCOLS.find(({ path }) => path.test(request.url));
  if (!protocol || request.method !== "POST") return sendJson(404, { error: { message: "not scripted" } });
  const conversation = protocol.parseRequest(body);
  const action = selectAction(conversation);
  appendFileSync(logPath, `${JSON.stringify({ url: request.url, action, body })}\n`);
  if (action.hang) return;
  if (action.status) {
    const type = ERROR_TYPES[action.status] ?? "invalid_request_error";
    const error = { type, code: action.status, message: `scripted ${action.status}` };
    return sendJson(action.status, { type: "error", error });
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  const toolCall = translateToolCall(action, conversation.tools);
  for (const event of protocol.buildEvents({ model: body.model, text: action.text ?? "", toolCall })) {
    // The agent's own requests are free, so that a step's usage depends only on its script.
    const data = JSON.stringify(event, (key, value) => (action.isAuxiliary && /_tokens$/.test(key) ? 0 : value));
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${data}\n\n`);
  }
  response.end();
}

const server = createServer(handleRequest).listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
