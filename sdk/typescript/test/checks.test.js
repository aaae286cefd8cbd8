import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, ErrorReason, SendKind, SendReason, Verdict } from "copse-sdk";
import { dropFirst, hasReason, registerBots, startProxy, startSilentServer, useServer } from "./fixture.js";

const setUp = useServer();

test("only ALLOW is allowed, and no verdict is cached", async (context) => {
  const { client } = setUp(context);
  assert.equal((await client.checkSend("chief", "dev")).reason, SendReason.UNKNOWN_BOT);
  await registerBots(client);
  const decisions = await Promise.all([
    client.checkSend("chief", "dev"),
    client.checkSend("dev", "travel"),
    client.checkSend("dev", "travel", { kind: SendKind.REPORT }),
    client.checkTool("chief", "move_bot"),
    client.checkTool("dev", "move_bot"),
  ]);
  assert.deepEqual(
    decisions.map(({ allowed, verdict, explanation }) => [allowed, verdict, explanation !== ""]),
    [
      [true, Verdict.ALLOW, false],
      [false, Verdict.DENY, true],
      [false, Verdict.ABSTAIN, false],
      [true, Verdict.ALLOW, false],
      [false, Verdict.DENY, true],
    ],
  );
});

test("concurrent checks share calls, and each gets its own verdict after a lost response", async (context) => {
  const { server, client, options } = setUp(context);
  await registerBots(client);
  const proxy = await startProxy(
    context,
    server.address,
    dropFirst(() => true),
  );
  using proxiedClient = new Client(proxy.address, options);
  const senders = Array.from({ length: 2500 }, (_, index) => (index % 7 === 0 ? "travel" : "chief"));
  const decisions = await Promise.all(senders.map((sender) => proxiedClient.checkSend(sender, "dev")));
  assert.deepEqual(
    decisions.map(({ allowed }) => allowed),
    senders.map((sender) => sender === "chief"),
  );
  assert.deepEqual(
    proxy.calls.map(({ method }) => method),
    Array(4).fill("BatchCheckSend"),
  );
});

test("an invalid check fails alone", async (context) => {
  const { client } = setUp(context);
  await registerBots(client);
  const checks = Array.from({ length: 20 }, () => client.checkSend("chief", "dev"));
  await Promise.all([
    assert.rejects(client.checkSend("", "dev"), hasReason(ErrorReason.INVALID_REQUEST)),
    assert.rejects(client.checkSend(undefined, "dev"), hasReason(ErrorReason.INVALID_REQUEST)),
    assert.rejects(client.checkSend("chief", "dev", { kind: 0.5 })),
    assert.rejects(client.checkSend("x".repeat(2000), "")),
    assert.rejects(
      client.checkSend("chief", "dev", { atLeastRevision: 1_000_000n }),
      hasReason(ErrorReason.REVISION_NOT_REACHED),
    ),
  ]);
  assert.ok((await Promise.all(checks)).every(({ allowed }) => allowed));
});

test("every check rejects if there is no verdict", async (context) => {
  const { server, client, options } = setUp(context);
  await registerBots(client);
  const proxy = await startProxy(context, server.address, () => true);
  using proxiedClient = new Client(proxy.address, { ...options, timeoutMs: 300 });
  using silentClient = new Client(await startSilentServer(context), { timeoutMs: 300 });
  for (const failingClient of [proxiedClient, silentClient, client.withOptions({ token: "invalid" })]) {
    const results = await Promise.allSettled([1, 2].map(() => failingClient.checkSend("chief", "dev")));
    assert.deepEqual(
      results.map(({ reason }) => reason?.name),
      ["CopseError", "CopseError"],
    );
  }
});
