// An example Copse host: registers its bots, watches the tree, checks each message's permission, and runs steps.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, CopseError, Host, StatusCode, type Step, Verdict } from "copse-sdk";

const BOTS = [
  { id: "chief", name: "Chief", main: true },
  { id: "dev", name: "Developer", role: "Writes code" },
  { id: "travel", name: "Travel", role: "Books trips" },
];

const client = new Client();
const host = new Host(undefined, { concurrency: 8 });
const conversations = new Map<string, string[]>();

/**
 * Call your model here, with `bot.model` and `bot.prompt`. `conversation` alternates user and model turns.
 * Give the model's tools `step.client` or the step's `credential`, never this host's token.
 */
async function askModel({ bot, text, signal }: Step, _conversation: string[]): Promise<string> {
  await sleep(1000 * Number(process.env.THINK_SECONDS ?? 0), undefined, { signal });
  if (text.includes("Pretend to fail")) throw new Error("the model is out of order");
  const approvalMatch = text.match(/Pretend to approve.*compared with: "([^"]+)".*OUTPUT (\w+):/s);
  if (approvalMatch) return `OUTPUT verdict: ${approvalMatch[1]}\nOUTPUT ${approvalMatch[2]}: No findings.`;
  return `${bot.name} read ${text.length} characters.`;
}

host.step(async (step) => {
  console.log(`started ${step.nodeId}`);
  step.signal.addEventListener("abort", () => console.log(`dropped ${step.nodeId}`));
  const conversation = [...(conversations.get(step.bot.id) ?? []), step.text];
  const reply = await askModel(step, conversation);
  conversations.set(step.bot.id, [...conversation, reply]);
  console.log(`finished ${step.nodeId}: ${JSON.stringify(reply)}`);
  return reply;
});

host.onRelease(({ runId, botIds }) => {
  for (const botId of botIds) conversations.delete(botId);
  console.log(`released ${runId}`);
});

async function watchTree(): Promise<void> {
  const botIds = new Set<string>();
  for await (const { snapshot, events } of client.tree.watchTree()) {
    if (snapshot) botIds.clear();
    for (const { change } of events) {
      if (change.case === "removedBotId") botIds.delete(change.value);
      if (change.case !== "bot") continue;
      botIds.add(change.value.id);
      console.log(`tree: ${change.value.path.join(" > ")}`);
    }
    console.log(`the tree has ${botIds.size} bots`);
  }
}

/** The host's own policy, used when Copse abstains. Allows only messages between the owner and a local bot. */
function isAllowedByHostPolicy(...principals: string[]): boolean {
  return principals.includes("owner") && !principals.some((principal) => principal.startsWith("@"));
}

/** Delivers a message if the policy allows it. If the check fails, nothing is delivered. */
async function sendMessage(sender: string, target: string, text: string): Promise<void> {
  try {
    const { allowed, verdict, explanation } = await client.checkSend(sender, target, { timeoutMs: 2000 });
    if (allowed || (verdict === Verdict.ABSTAIN && isAllowedByHostPolicy(sender, target))) {
      console.log(`delivered ${sender} -> ${target}: ${text}`);
    } else {
      console.log(`refused ${sender} -> ${target}: ${explanation || "this host does not allow it"}`);
    }
  } catch (error) {
    if (!(error instanceof CopseError)) throw error;
    console.log(`refused ${sender} -> ${target}: no verdict (${StatusCode[error.code]})`);
  }
}

/** A placeholder for your bots' messaging tool: sends each line of standard input as a message. */
async function readMessages(): Promise<void> {
  for await (const line of createInterface({ input: process.stdin })) {
    const [, sender, target, text] = line.trim().match(/^(\S+)\s+(\S+)\s+(.+)/) ?? [];
    if (sender && target && text) await sendMessage(sender, target, text);
    else console.log("type SENDER TARGET TEXT");
  }
}

// Registering an existing id does not move the bot, so this is idempotent.
for (const bot of BOTS) await client.tree.registerBot(bot);
void watchTree();
void readMessages();
await host.run();
process.exit();
