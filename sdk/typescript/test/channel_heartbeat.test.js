import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, ErrorReason } from "copse-sdk";
import { ConceptStatus } from "copse-sdk/v1";
import { dropFirst, hasReason, startProxy, useServer, waitUntil } from "./fixture.js";

const setUp = useServer();

test("a heartbeat repeats, counts usage once, and signals the end of the agent's work", async (context) => {
  const { server, client, options } = setUp(context);
  const editor = client.withOptions({ caller: "editor" });
  const opened = await editor.channel.openChannel({ goal: "Notes", spec: { statusCadence: { seconds: 1n } } });
  const channel = opened.channel.id;
  await editor.channel.addConcept({ channel, id: "changes", goal: "List the changes", owner: "scout" });
  const getInputTokens = async () => (await client.channel.getChannel({ channel })).channel.usage?.inputTokens;
  let isStarted = false;
  const proxy = await startProxy(
    context,
    server.address,
    dropFirst(() => isStarted),
  );
  using scout = new Client(proxy.address, { ...options, caller: "scout" });

  await using heartbeat = await scout.keepHeartbeat(channel);
  isStarted = true;
  heartbeat.reportUsage({ inputTokens: 100 });
  heartbeat.reportUsage({ inputTokens: 20n });
  await waitUntil(async () => proxy.calls.length >= 5 && (await getInputTokens()));
  assert.deepEqual([await getInputTokens(), heartbeat.signal.aborted], [120n, false]);

  await editor.channel.finishConcept({ channel, concept: "changes", status: ConceptStatus.ABANDONED, result: "No" });
  await waitUntil(() => heartbeat.signal.aborted);
  heartbeat.reportUsage({ inputTokens: 3 });
  await heartbeat.stop();
  assert.equal(await getInputTokens(), 123n);
  await assert.rejects(scout.keepHeartbeat("missing"), hasReason(ErrorReason.CHANNEL_NOT_FOUND));
});
