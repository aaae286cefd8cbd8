const COUNT_NAMES = ["inputTokens", "cachedInputTokens", "outputTokens", "costMicros"] as const;
type CountName = (typeof COUNT_NAMES)[number];

/**
 * An amount of usage. `cachedInputTokens` is a part of `inputTokens`, and `costMicros` is in millionths of a US dollar.
 * A fraction is rounded.
 */
export type UsageCounts = { readonly [Name in CountName]?: number | bigint | undefined };
export type UsageTotal = Readonly<Record<CountName, bigint>>;

/** Returns `total` plus `counts`. Throws for an unknown name, so that a misspelt count cannot evade a budget. */
export function addUsage(total: UsageTotal | undefined, counts: UsageCounts): UsageTotal {
  const unknownName = Object.keys(counts).find((name) => name !== "$typeName" && !COUNT_NAMES.includes(name as never));
  if (unknownName) throw new TypeError(`usage has the field ${unknownName}, expected ${COUNT_NAMES.join(", ")}`);
  const entries = COUNT_NAMES.map((name) => {
    const count = counts[name] ?? 0;
    if (!(count >= 0 && count <= Number.MAX_SAFE_INTEGER)) {
      throw new RangeError(`usage.${name} is ${count}, expected 0 to ${Number.MAX_SAFE_INTEGER}`);
    }
    return [name, (total?.[name] ?? 0n) + BigInt(Math.round(Number(count)))];
  });
  return Object.fromEntries(entries);
}
