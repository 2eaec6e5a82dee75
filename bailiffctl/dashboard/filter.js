// Every term must match. FIELD:VALUE is exact, and so is a word that is some row's whole value; any other is a part.

const TERM = /(?:(namespace|owner|node|model|workload|pod|state):)?("(?:[^"\\]|\\.)*"|\S+)/gi;

export const term = (field, value) => `${field}:${/^[^\s"]+$/.test(value) ? value : JSON.stringify(value)}`;

function unquoted(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

// `fieldsOf` gives a row's values by field. Returns the set of rows that match.
export function matching(text, rows, fieldsOf) {
  const terms = [...text.matchAll(TERM)].map(([, field, word]) => [field?.toLowerCase(), unquoted(word).toLowerCase()]);
  if (!terms.length) return new Set(rows);
  const fields = new Map(rows.map((row) => [row, fieldsOf(row)]));
  let left = rows;
  for (const [field, word] of terms) {
    const values = (row) => (field ? [fields.get(row)[field]] : Object.values(fields.get(row))).flat().filter(Boolean);
    const equals = (row) => values(row).some((value) => value.toLowerCase() === word);
    const contains = (row) => values(row).some((value) => value.toLowerCase().includes(word));
    left = left.filter(field || rows.some(equals) ? equals : contains);
  }
  return new Set(left);
}
