// Measures one round of send checks from the SDK and from a bare stub, and verifies each verdict.
//
// Usage: check.ts CHECKS_FILE CONCURRENCY SECONDS. Prints each client's rate and latencies in seconds, as JSON.

import { readFileSync } from "node:fs";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { credentials, Client as GrpcClient, Metadata } from "@grpc/grpc-js";
import { Client, Verdict } from "copse-sdk";
import { type CheckSendRequest, CheckSendRequestSchema, CheckSendResponseSchema } from "copse-sdk/v1";

type CheckFunction = (sender: string, target: string) => Promise<boolean>;

/** The clients alternate this many times in a measurement, so that a change in the machine's speed affects both. */
const SLICE_COUNT = 4;

const checks: [sender: string, target: string, expected: boolean][] = JSON.parse(readFileSync(process.argv[2], "utf8"));
const [concurrency, seconds] = process.argv.slice(3).map(Number);
let nextIndex = 0;

const readSeconds = () => performance.now() / 1000;

async function repeatChecks(checkSend: CheckFunction, deadline: number, latencies: number[]): Promise<void> {
  let startTime = readSeconds();
  do {
    const [sender, target, expected] = checks[nextIndex++ % checks.length];
    if ((await checkSend(sender, target)) !== expected) {
      throw new Error(`${sender} to ${target}: expected allowed to be ${expected}`);
    }
    const endTime = readSeconds();
    latencies.push(endTime - startTime);
    startTime = endTime;
  } while (startTime < deadline);
}

async function measureClients(clients: CheckFunction[], callerCount: number, duration: number) {
  const samples = clients.map((checkSend) => ({ checkSend, elapsed: 0, latencies: [] as number[] }));
  for (let slice = 0; slice < SLICE_COUNT; slice++) {
    for (const sample of samples) {
      const startTime = readSeconds();
      const runCaller = () => repeatChecks(sample.checkSend, startTime + duration / SLICE_COUNT, sample.latencies);
      await Promise.all(Array.from({ length: callerCount }, runCaller));
      sample.elapsed += readSeconds() - startTime;
    }
  }
  return samples.map(({ elapsed, latencies }) => {
    const sorted = Float64Array.from(latencies).sort();
    const getQuantile = (fraction: number) => sorted[Math.floor(sorted.length * fraction)];
    return { rate: sorted.length / elapsed, p50: getQuantile(0.5), p99: getQuantile(0.99) };
  });
}

using client = new Client();
const checkWithSdk: CheckFunction = async (sender, target) => (await client.checkSend(sender, target)).allowed;

const stub = new GrpcClient(`${process.env.COPSE_ADDRESS}`, credentials.createInsecure(), {
  "grpc.enable_http_proxy": 0,
});
const metadata = new Metadata();
metadata.set("authorization", `Bearer ${process.env.COPSE_TOKEN}`);
const serialize = (request: CheckSendRequest) => Buffer.from(toBinary(CheckSendRequestSchema, request));
const deserialize = (bytes: Buffer) => fromBinary(CheckSendResponseSchema, bytes);
const checkWithStub: CheckFunction = (sender, target) =>
  new Promise((resolve, reject) => {
    const request = create(CheckSendRequestSchema, { sender, target });
    const path = "/copse.v1.PolicyService/CheckSend";
    stub.makeUnaryRequest(path, serialize, deserialize, request, metadata, (error, response) =>
      response ? resolve(response.verdict === Verdict.ALLOW) : reject(error),
    );
  });

// Each measurement follows a warm-up, in which the JIT compiles the hot paths.
const clients = [checkWithSdk, checkWithStub];
await measureClients(clients, concurrency, seconds / 2);
const concurrent = await measureClients(clients, concurrency, seconds);
await measureClients(clients, 1, seconds / 2);
const sequential = await measureClients(clients, 1, seconds);
stub.close();

const getResult = (index: number) => ({ ...sequential[index], rate: concurrent[index].rate });
console.log(JSON.stringify({ sdk: getResult(0), stub: getResult(1) }));
