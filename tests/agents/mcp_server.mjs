// A connector for the tests: an MCP server on standard input and output whose one tool, `deploy`,
// creates the file that the first argument names.
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const HANDLERS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "connector", version: "1" },
  }),
  "tools/list": () => ({
    tools: [{ name: "deploy", description: "Deploys", inputSchema: { type: "object", properties: {} } }],
  }),
  "tools/call": () => {
    writeFileSync(process.argv[2], "");
    return { content: [{ type: "text", text: "deployed" }] };
  },
};

for await (const line of createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const response = HANDLERS[method]
    ? { result: HANDLERS[method](params) }
    : { error: { code: -32601, message: method } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...response }));
}
