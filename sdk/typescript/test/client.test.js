import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Client, ErrorReason, StatusCode, Verdict } from "copse-sdk";
import { startServer } from "copse-sdk/testing";
import * as v1 from "copse-sdk/v1";
import {
  createTempDirectory,
  dropFirst,
  hasReason,
  registerBots,
  saveWorkflow,
  startProxy,
  startRun,
  startSilentServer,
  useServer,
} from "./fixture.js";

const setUp = useServer();

test("every RPC has a method, and every list has one field of items", (context) => {
  const { client } = setUp(context);
  const services = Object.values(v1).filter((value) => value.kind === "service");
  assert.ok(services.length >= 7);
  for (const service of services) {
    const serviceClient = client[service.name.replace(/Service$/, "").replace(/^./, (letter) => letter.toLowerCase())];
    for (const { localName, output } of service.methods) {
      assert.equal(typeof serviceClient[localName], "function");
      if (!output.field.nextPageToken) continue;
      const lists = output.fields.filter(({ fieldKind, name }) => fieldKind === "list" && name !== "omitted");
      assert.equal(lists.length, 1, `${output.name} needs a rule that selects its items`);
    }
  }
});

test("an error has its code, reason and violations", async (context) => {
  const { client } = setUp(context);
  await assert.rejects(client.tree.getBot({ bot: "nobody" }), {
    name: "CopseError",
    code: StatusCode.NOT_FOUND,
    reason: ErrorReason.BOT_NOT_FOUND,
    message: /^NOT_FOUND \(BOT_NOT_FOUND\): .*nobody/,
  });
  const error = await client.tree.listBots({ pageSize: -1 }).catch((error) => error);
  assert.deepEqual(
    error.violations.map(({ field }) => field),
    ["page_size"],
  );
});

test("a write whose response is lost is committed once", async (context) => {
  const { server, client, options } = setUp(context);
  await saveWorkflow(client, "one");
  const proxy = await startProxy(
    context,
    server.address,
    dropFirst(() => true),
  );
  using proxiedClient = new Client(proxy.address, options);
  const runId = await startRun(proxiedClient, "one");
  assert.equal(proxy.calls.length, 2);
  assert.deepEqual(await Array.fromAsync(client.workflow.listRuns.items(), ({ id }) => id), [runId]);
});

test("a list yields every page or item", async (context) => {
  const { client } = setUp(context);
  await registerBots(client);
  const { items, pages } = client.tree.listBots;
  assert.deepEqual(await Array.fromAsync(items({ pageSize: 2 }), ({ id }) => id), ["chief", "dev", "travel"]);
  assert.deepEqual(await Array.fromAsync(pages({ pageSize: 2 }), ({ bots }) => bots.length), [2, 1]);
});

test("a blocking RPC outlasts the client's timeout, and ends on its own timeout, a signal or close", async (context) => {
  const { client } = setUp(context);
  await saveWorkflow(client, "one");
  const run = await startRun(client, "one");
  const shortClient = client.withOptions({ timeoutMs: 1000 });
  const controller = new AbortController();
  const aborted = assert.rejects(
    shortClient.workflow.waitRun({ run }, { signal: controller.signal }),
    /cancelled here/,
  );
  const closed = assert.rejects(shortClient.workflow.waitRun({ run }), /client is closed/);
  await assert.rejects(client.workflow.waitRun({ run }, { timeoutMs: 1200 }), { code: StatusCode.DEADLINE_EXCEEDED });
  controller.abort(new Error("cancelled here"));
  await aborted;
  client.close();
  await closed;
});

test("a stream yields its responses before its error", async (context) => {
  const { client } = setUp(context);
  await registerBots(client);
  const requests = [...Array(100).fill({ sender: "chief", target: "dev" }), { sender: "", target: "dev" }];
  const verdicts = [];
  await assert.rejects(async () => {
    for await (const { verdict } of client.policy.streamCheckSend(requests)) verdicts.push(verdict);
  }, hasReason(ErrorReason.INVALID_REQUEST));
  assert.deepEqual(verdicts, Array(100).fill(Verdict.ALLOW));
});

test("a watch merges the messages of a snapshot, and resumes after a restart", async () => {
  await using server = await startServer();
  const { tree } = server.client;
  const listBotIds = ({ events }) => events.flatMap(({ change }) => (change.case === "bot" ? change.value.id : []));
  await tree.registerBot({ id: "chief", name: "Chief", main: true });
  for (let index = 0; index < 40; index++) {
    await tree.registerBot({ id: `bot-${index}`, name: `Bot ${index}`, prompt: "🌳".repeat(8000) });
  }
  await using watch = tree.watchTree();
  const { value: snapshot } = await watch.next();
  assert.ok(snapshot.snapshot);
  assert.deepEqual(listBotIds(snapshot).sort(), (await Array.fromAsync(tree.listBots.items(), ({ id }) => id)).sort());

  const nextUpdate = watch.next();
  await server.restart();
  await tree.registerBot({ id: "late", name: "Late" });
  const { value: update } = await nextUpdate;
  assert.ok(!update.snapshot && listBotIds(update).includes("late"));

  // The other namespace's log does not have this cursor.
  await using expiredWatch = server.client
    .withOptions({ namespace: "other" })
    .tree.watchTree({ cursor: update.cursor });
  assert.ok((await expiredWatch.next()).value.snapshot);

  await server.kill();
  await assert.rejects(server.client.withOptions({ timeoutMs: 200 }).tree.watchTree().next(), {
    code: StatusCode.UNAVAILABLE,
  });
});

test("the token file is reread, and an explicit token overrides it", async (context) => {
  const { server, options } = setUp(context);
  using directory = createTempDirectory();
  const tokenFile = join(directory.path, "token");
  using client = new Client(server.address, { namespace: options.namespace, tokenFile });
  await assert.rejects(client.tree.listBots(), /cannot use tokenFile .*ENOENT/);
  writeFileSync(tokenFile, "invalid");
  await assert.rejects(client.tree.listBots(), hasReason(ErrorReason.TOKEN_INVALID));
  for (const content of [`\ufeff${server.token}\r\n`, "", "x".repeat(20_000)]) {
    writeFileSync(tokenFile, content);
    assert.deepEqual((await client.tree.listBots()).bots, []);
  }
  await assert.rejects(client.withOptions({ token: "invalid" }).tree.listBots(), hasReason(ErrorReason.TOKEN_INVALID));
});

test("calls avoid a replica that is unresponsive or fails them", async (context) => {
  const { server, options } = setUp(context);
  const failingProxy = await startProxy(context, server.address, () => true);
  const address = `${await startSilentServer(context)}, ${failingProxy.address}, http://${server.address}`;
  for (let index = 0; index < 8; index++) {
    using client = new Client(address, options);
    assert.equal((await client.checkSend("chief", "dev")).verdict, Verdict.DENY);
  }
});

test("TLS verifies the certificate and its host", async () => {
  using directory = createTempDirectory();
  const [tlsCa, keyPath] = ["cert.pem", "key.pem"].map((name) => join(directory.path, name));
  const fixedArgs = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=copse".split(" ");
  execFileSync("openssl", [...fixedArgs, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", keyPath, "-out", tlsCa], {
    stdio: "pipe",
  });
  await using server = await startServer({ args: ["--tls-cert", tlsCa, "--tls-key", keyPath] });
  const listBots = async (address, options) => {
    using client = new Client(`https://${address}`, { token: server.token, ...options });
    return (await client.tree.listBots()).bots;
  };
  assert.deepEqual(await listBots(server.address, { tlsCa }), []);
  await Promise.all([
    assert.rejects(listBots(server.address, { timeoutMs: 1500 }), { name: "CopseError" }),
    assert.rejects(listBots(server.address.replace("127.0.0.1", "localhost"), { tlsCa, timeoutMs: 1500 }), {
      name: "CopseError",
    }),
  ]);
});

test("an invalid option is named, and a token is not printed", () => {
  for (const address of ["", "7070", "localhost", "ftp://127.0.0.1:1", "127.0.0.1:99999", "127.0.0.1:1,"]) {
    assert.throws(() => new Client(address), /is neither HOST:PORT/);
  }
  assert.throws(() => new Client({ token: "secret" }), /options are the second argument/);
  assert.throws(() => new Client("127.0.0.1:1", { timeoutMs: Number.NaN }), /timeoutMs is NaN/);
  assert.throws(() => new Client("127.0.0.1:1", { token: "secret\nsecret" }), {
    message: "token must be one line of printable ASCII characters",
  });
});

test("a test server deletes its store, and a failed start names the cause", async () => {
  const server = await startServer();
  const dataDirectory = /data: (.*)/.exec(server.log)[1];
  assert.ok(existsSync(dataDirectory));
  await server.stop();
  assert.ok(!existsSync(dataDirectory));
  await assert.rejects(startServer({ executable: join(dataDirectory, "copse") }), /ENOENT.*COPSE_BIN/);
  await assert.rejects(startServer({ args: ["--no-such-flag"] }), /exited with 2.*--no-such-flag/s);
});
