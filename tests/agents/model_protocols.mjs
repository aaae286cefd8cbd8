// The providers' wire formats. `parseRequest` returns the system prompt, the names of the tools, and
// the user's side of the conversation. `buildEvents` returns the stream for a text or a tool call.
// Every response uses 1,000 input tokens, of which 400 are cached, and 50 output tokens.
import { randomUUID } from "node:crypto";

const createId = (prefix) => `${prefix}_${randomUUID().replaceAll("-", "")}`;
const toParts = (content) => (typeof content === "string" ? [{ text: content }] : (content ?? []));
const joinText = (content) =>
  toParts(content)
    .map((part) => part.text ?? "")
    .join("\n");
const listUserMessages = (messages) => messages.filter((message) => message.role === "user");

const anthropic = {
  path: /\/messages(\?|$)/,
  parseRequest: (body) => ({
    system: joinText(body.system),
    tools: (body.tools ?? []).map((tool) => tool.name),
    items: listUserMessages(body.messages)
      .flatMap((message) => toParts(message.content))
      .map((part) => ({ text: part.text, isToolResult: part.type === "tool_result" })),
  }),
  buildEvents({ model, text, toolCall }) {
    const usage = { input_tokens: 600, cache_read_input_tokens: 400, output_tokens: 1 };
    const [block, delta] = toolCall
      ? [
          { type: "tool_use", id: createId("toolu"), name: toolCall[0], input: {} },
          { type: "input_json_delta", partial_json: JSON.stringify(toolCall[1]) },
        ]
      : [
          { type: "text", text: "" },
          { type: "text_delta", text },
        ];
    const message = { id: createId("msg"), type: "message", role: "assistant", model, content: [], usage };
    return [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      {
        type: "message_delta",
        delta: { stop_reason: toolCall ? "tool_use" : "end_turn" },
        usage: { output_tokens: 50 },
      },
      { type: "message_stop" },
    ];
  },
};

const listOpenAiTools = (body) =>
  [body, ...body.input].flatMap((item) => item.tools ?? []).flatMap((tool) => tool.tools ?? tool);

const openai = {
  path: /\/responses$/,
  parseRequest: (body) => ({
    system: body.input
      .filter((item) => item.role === "developer")
      .map((item) => joinText(item.content))
      .join("\n"),
    // A request with an output schema is for a session title, although it has tools.
    tools: body.text?.format ? [] : listOpenAiTools(body).map((tool) => tool.name),
    items: body.input.map((item) => ({
      text: item.role === "user" ? joinText(item.content) : undefined,
      isToolResult: item.type?.endsWith("_call_output"),
    })),
  }),
  buildEvents({ text, toolCall }) {
    const id = createId("resp");
    const events = [{ type: "response.created", response: { id } }];
    let item = { type: "message", id: createId("msg"), role: "assistant", content: [] };
    if (toolCall) {
      const [name, namespace] = toolCall[0].split(".").reverse();
      const input = toolCall[1];
      const call = { id: createId("fc"), call_id: createId("call"), name, namespace };
      item =
        typeof input === "string"
          ? { type: "custom_tool_call", ...call, input }
          : { type: "function_call", ...call, arguments: JSON.stringify(input) };
    } else {
      events.push(
        { type: "response.output_item.added", item },
        { type: "response.output_text.delta", item_id: item.id, delta: text },
      );
      item = { ...item, content: [{ type: "output_text", text }] };
    }
    const usage = {
      input_tokens: 1000,
      input_tokens_details: { cached_tokens: 400 },
      output_tokens: 50,
      total_tokens: 1050,
    };
    return [
      ...events,
      { type: "response.output_item.done", item },
      { type: "response.completed", response: { id, usage } },
    ];
  },
};

const gemini = {
  path: /:streamGenerateContent/,
  parseRequest: (body) => ({
    system: joinText(body.systemInstruction?.parts),
    tools: (body.tools ?? []).flatMap((tool) => tool.functionDeclarations ?? []).map((tool) => tool.name),
    items: listUserMessages(body.contents)
      .flatMap((message) => message.parts)
      .map((part) => ({ text: part.text, isToolResult: "functionResponse" in part })),
  }),
  buildEvents({ text, toolCall }) {
    const part = toolCall ? { functionCall: { name: toolCall[0], args: toolCall[1] } } : { text };
    const usageMetadata = { promptTokenCount: 1000, cachedContentTokenCount: 400, candidatesTokenCount: 50 };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }], usageMetadata }];
  },
};

export const PROTOCOLS = [anthropic, openai, gemini];
