// Converts a gRPC status to a `CopseError`, and classifies it for retries.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type StatusObject, status } from "@grpc/grpc-js";
import { ErrorReason, ErrorReasonSchema } from "./generated/index.js";

/** One invalid field of a request. */
export interface FieldViolation {
  /** The field's path, such as `workflow.nodes[2].id`. */
  readonly field: string;
  readonly description: string;
}

export interface ErrorFields {
  readonly code: status;
  readonly details: string;
  readonly reason?: ErrorReason;
  readonly violations?: readonly FieldViolation[];
  readonly metadata?: Readonly<Record<string, string>>;
}

/** A call that Copse rejected, or that got no response. */
export class CopseError extends Error {
  override readonly name = "CopseError";
  /** The gRPC status code. */
  readonly code: status;
  /** The cause to match on. `UNSPECIFIED` if the error is not from Copse, as for a broken connection. */
  readonly reason: ErrorReason;
  /** The status message, without the code and the reason that `message` starts with. */
  readonly details: string;
  /** The invalid fields. If Copse shortened the list, `metadata.violation_count` has the total. */
  readonly violations: readonly FieldViolation[];
  /** The metadata of `google.rpc.ErrorInfo`. */
  readonly metadata: Readonly<Record<string, string>>;

  constructor({ code, details, reason = ErrorReason.UNSPECIFIED, violations = [], metadata = {} }: ErrorFields) {
    const reasonSuffix = reason === ErrorReason.UNSPECIFIED ? "" : ` (${ErrorReason[reason]})`;
    super(`${status[code]}${reasonSuffix}: ${details}`);
    this.code = code;
    this.reason = reason;
    this.details = details;
    this.violations = violations;
    this.metadata = metadata;
  }
}

/** Returns whether a retry of the call that threw `error` may succeed. */
export function isTransientError(error: unknown): error is CopseError {
  if (!(error instanceof CopseError)) return false;
  switch (error.code) {
    case status.UNAVAILABLE:
    case status.RESOURCE_EXHAUSTED:
    case status.DEADLINE_EXCEEDED:
      return true;
    // A broken connection has one of these codes, depending on when it broke.
    case status.CANCELLED:
    case status.INTERNAL:
    case status.UNKNOWN:
      return error.reason === ErrorReason.UNSPECIFIED;
    default:
      return false;
  }
}

export function isTokenError(error: unknown): error is CopseError {
  return error instanceof CopseError && error.code === status.UNAUTHENTICATED;
}

/** Returns the message of any thrown value. Never throws. */
export function formatError(error: unknown): string {
  try {
    return String(error);
  } catch {
    return "a value that cannot be converted to a string";
  }
}

export function convertStatus({ code, details, metadata }: StatusObject): CopseError {
  const [encodedStatus] = metadata.get("grpc-status-details-bin");
  try {
    return new CopseError({ code, details, ...(encodedStatus instanceof Uint8Array && decodeDetails(encodedStatus)) });
  } catch {
    // Malformed details must not hide the code and the message.
    return new CopseError({ code, details });
  }
}

/** Decodes the `ErrorInfo` and `BadRequest` of a `google.rpc.Status`. */
function decodeDetails(encodedStatus: Uint8Array): Partial<ErrorFields> {
  let fields: Partial<ErrorFields> = {};
  for (const detail of readFields(encodedStatus, 3)) {
    const [typeUrl, [value = new Uint8Array()]] = [readString(detail, 1), readFields(detail, 2)];
    if (typeUrl.endsWith("/google.rpc.ErrorInfo") && readString(value, 2) === "copse") {
      const reasonName = readString(value, 1);
      const reason = ErrorReasonSchema.values.find(({ name }) => name === reasonName)?.number;
      const entries = readFields(value, 3).map((entry) => [readString(entry, 1), readString(entry, 2)]);
      fields = { ...fields, reason, metadata: Object.fromEntries(entries) };
    } else if (typeUrl.endsWith("/google.rpc.BadRequest")) {
      const violations = readFields(value, 1).map((violation) => ({
        field: readString(violation, 1),
        description: readString(violation, 2),
      }));
      fields = { ...fields, violations };
    }
  }
  return fields;
}

/** Returns each value of the length-delimited field `fieldNumber` in the encoded `message`. */
function readFields(message: Uint8Array, fieldNumber: number): Uint8Array[] {
  const reader = new BinaryReader(message);
  const values: Uint8Array[] = [];
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (number === fieldNumber && wireType === WireType.LengthDelimited) values.push(reader.bytes());
    else reader.skip(wireType, number);
  }
  return values;
}

function readString(message: Uint8Array, fieldNumber: number): string {
  return new TextDecoder().decode(readFields(message, fieldNumber).at(-1));
}
