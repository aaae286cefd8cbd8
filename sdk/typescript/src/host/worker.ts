// The entry point of the worker thread that runs the host protocol.

import { workerData } from "node:worker_threads";
import { CopseError, formatError } from "../errors.js";
import type { Command, Notice, WorkerConfig } from "./messages.js";
import { PollLoop } from "./poll_loop.js";

const config: WorkerConfig = workerData;
const postNotice = (notice: Notice) => config.port.postMessage(notice);

try {
  const pollLoop = new PollLoop(config, postNotice);
  config.port.on("message", (command: Command) => pollLoop.handleCommand(command));
  await pollLoop.run();
  postNotice({ type: "stopped" });
} catch (error) {
  // Cloning an error would drop its class and its fields.
  const message = error instanceof Error ? error.message : formatError(error);
  postNotice({ type: "stopped", error: error instanceof CopseError ? { ...error } : message });
}
