import type { Entry } from "./messages.js";

/** The size of the transcript's start, and of its end, that the buffer keeps. Copse keeps less. */
const RETAINED_SIZE_PER_END = 4 << 20;
/** The size at which a report takes no more entries. */
const TARGET_REPORT_SIZE = 256 << 10;
/** Added to each entry's text length, which also bounds the number of entries in a report. */
const ENTRY_OVERHEAD = 32;

const getEntrySize = ({ text, tool = "", toolCallId = "" }: Entry): number =>
  text.length + tool.length + toolCallId.length + ENTRY_OVERHEAD;

/** Consecutive entries, as the fields of a `StepProgress`. */
export interface TranscriptChunk {
  readonly transcriptOffset: number;
  readonly transcript: Entry[];
  size: number;
}

/** An attempt's unsent transcript entries. If they are added faster than they are sent, it drops the middle. */
export class TranscriptBuffer {
  /** Oldest first. */
  readonly #chunks: TranscriptChunk[] = [];
  #nextOffset = 0;
  #totalSize = 0;
  #bufferedSize = 0;
  /** The offset of the first entry that may be dropped. */
  #headEndOffset = 0;

  get isEmpty(): boolean {
    return this.#chunks.length === 0;
  }

  addEntry(entry: Entry): void {
    const size = getEntrySize(entry);
    let chunk = this.#chunks.at(-1);
    if (!chunk || chunk.size >= TARGET_REPORT_SIZE) {
      chunk = { transcriptOffset: this.#nextOffset, transcript: [], size: 0 };
      this.#chunks.push(chunk);
    }
    chunk.transcript.push(entry);
    chunk.size += size;
    this.#nextOffset++;
    if (this.#totalSize < RETAINED_SIZE_PER_END) this.#headEndOffset = this.#nextOffset;
    this.#totalSize += size;
    this.#bufferedSize += size;
    if (this.#bufferedSize > 2 * RETAINED_SIZE_PER_END) {
      this.#removeChunk(this.#chunks.findIndex(({ transcriptOffset }) => transcriptOffset >= this.#headEndOffset));
    }
  }

  /** Removes and returns the oldest entries. */
  takeChunk(): TranscriptChunk | undefined {
    return this.#removeChunk(0);
  }

  #removeChunk(index: number): TranscriptChunk | undefined {
    const [chunk] = this.#chunks.splice(index, 1);
    this.#bufferedSize -= chunk?.size ?? 0;
    return chunk;
  }
}
