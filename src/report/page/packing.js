// Reads the blocks of data in the page. html/packing.h describes them.

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

async function unpack(element) {
  const stream = new Response(fromBase64(element.textContent)).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const lineEnd = bytes.indexOf(10);
  return { head: JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd))), bytes: bytes.subarray(lineEnd + 1) };
}

export const readBlocks = (name) =>
  Promise.all(Array.from(document.querySelectorAll(`[data-block="${name}"]`), unpack));

// JSON has "nan", "inf" and "-inf" as strings.
export const real = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);

function readWords(bytes, rows, out, first, step) {
  for (let i = 0; i < rows; i++) {
    out[first + i * step] = bytes[i] | bytes[rows + i] << 8 | bytes[2 * rows + i] << 16 | bytes[3 * rows + i] << 24;
  }
}

function joinColumn(parts, rows, place, kind) {
  const column = kind === "real" ? new Float64Array(rows) : new Uint32Array(rows);
  const words = new Uint32Array(column.buffer);
  const items = kind === "item" ? new Array(rows) : null;
  let first = 0;
  for (const part of parts) {
    const bytes = part.bytes.subarray(4 * part.rows * place);
    // A real is the upper half of a double.
    if (kind === "real") readWords(bytes, part.rows, words, 2 * first + 1, 2);
    else readWords(bytes, part.rows, words, first, 1);
    for (let i = first; items && i < first + part.rows; i++) items[i] = part.items[words[i]];
    first += part.rows;
  }
  return items ?? column;
}

// One table of several blocks, as its count of rows and an array for each column. A column is decoded at first use.
export function joinTable(blocks, number) {
  const parts = blocks.map(({ head, bytes }) => {
    const start = head.tables.slice(0, number).reduce((sum, table) => sum + 4 * table.rows * table.columns.length, 0);
    return { ...head.tables[number], items: head.items, bytes: bytes.subarray(start) };
  });
  const table = { count: parts.reduce((sum, part) => sum + part.rows, 0) };
  parts.find((part) => part.rows > 0)?.columns.forEach(([name, kind], place) => {
    const get = () => Object.defineProperty(table, name, { value: joinColumn(parts, table.count, place, kind) })[name];
    Object.defineProperty(table, name, { get, configurable: true });
  });
  return table;
}
