// The DBOS benchmark peer: a workflow of ten durable steps, each of which increments a number. Takes `--listen
// ADDRESS`.

import { createServer } from "node:http2";
import { text } from "node:stream/consumers";
import { DBOS } from "@dbos-inc/dbos-sdk";

const STEP_COUNT = 10;

/** @param {number} value */
async function incrementInSteps(value) {
  for (let step = 0; step < STEP_COUNT; step++) {
    value = await DBOS.runStep(async () => value + 1, { name: "add" });
  }
  return value;
}

const runWorkflow = DBOS.registerWorkflow(incrementInSteps);
DBOS.setConfig({ name: "chain", systemDatabaseUrl: process.env.DATABASE_URL, logLevel: "error" });
await DBOS.launch();

const server = createServer(async (request, response) => {
  response.end(String(await runWorkflow(Number(await text(request)))));
});
const { hostname, port } = new URL(`http://${process.argv.at(-1)}`);
server.listen(Number(port), hostname, () => {
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on ${hostname}:${address.port}`);
});
