import { closeSync, openSync, readSync, statSync } from "node:fs";
import { formatError } from "./errors.js";
import { checkHeaderValue } from "./settings.js";

const MAX_FILE_BYTES = 16 << 10;

/** A token that is read from a file for each call, so that it can be renewed without a restart. */
export class TokenFile {
  readonly #path: string;
  readonly #buffer = Buffer.alloc(MAX_FILE_BYTES + 1);
  #lastToken = "";

  constructor(path: string) {
    this.#path = path;
  }

  /** While the file is missing or empty, as during a rewrite, returns the last token. Throws if there is none. */
  readToken(): string {
    try {
      // A pipe, such as `<(copse token)`, can be read only once.
      if (!this.#lastToken || statSync(this.#path).isFile()) this.#lastToken = this.#readFile();
    } catch (cause) {
      if (!this.#lastToken) throw new Error(`cannot use tokenFile ${this.#path}: ${formatError(cause)}`, { cause });
    }
    return this.#lastToken;
  }

  #readFile(): string {
    const descriptor = openSync(this.#path, "r");
    let byteCount = 0;
    try {
      for (let chunkBytes = -1; chunkBytes !== 0; byteCount += chunkBytes) {
        if (byteCount > MAX_FILE_BYTES) throw new Error(`the file has more than ${MAX_FILE_BYTES} bytes`);
        chunkBytes = readSync(descriptor, this.#buffer, { offset: byteCount });
      }
    } finally {
      closeSync(descriptor);
    }
    const token = this.#buffer.toString("utf8", 0, byteCount).trim();
    if (!token) throw new Error("the file is empty");
    return checkHeaderValue("the token", token);
  }
}
