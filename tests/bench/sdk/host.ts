// A host whose steps each add one to their input. Usage: host.ts CONCURRENCY.

import { Host } from "copse-sdk";

const host = new Host(undefined, { concurrency: Number(process.argv[2]) });
host.step((step) => `OUTPUT number: ${Number(Object.values(step.inputs)[0]) + 1}`);
await host.run();
