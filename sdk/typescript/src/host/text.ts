/** Returns `text` with at most `maxLength` UTF-16 code units, by replacing its middle with an ellipsis. */
export function truncateMiddle(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const endLength = (maxLength - 1) >> 1;
  const start = text.slice(0, endLength).replace(/[\ud800-\udbff]$/, "");
  const end = text.slice(-endLength).replace(/^[\udc00-\udfff]/, "");
  return `${start}…${end}`;
}
