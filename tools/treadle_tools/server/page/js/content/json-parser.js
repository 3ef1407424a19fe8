// Reads JSON for showing. `JSON.parse` would round long numbers, reorder keys and drop repeated
// ones, and it cannot read the start of a text that was cut short.

const TOKEN =
  /[ \t\r\n]*("[^"\\\n]*(?:\\.[^"\\\n]*)*"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|[[\]{},:])/y;
const UNFINISHED = /^\s*(?:".*|[-+.\w]*)$/;
const CLOSERS = { "{": "}", "[": "]" };
const DEEPEST = 64;

function tokensOf(text, isCut) {
  const tokens = [];
  let end = (TOKEN.lastIndex = 0);
  for (let match; (match = TOKEN.exec(text)); end = TOKEN.lastIndex) tokens.push(match[1]);
  const rest = text.slice(end).trim();
  if (rest && !(isCut && UNFINISHED.test(rest))) throw new SyntaxError("Not JSON.");
  return rest.startsWith('"') ? [...tokens, `${rest}…`] : tokens;
}

/**
 * Gives `{text}` for a plain value, as it was written, `{opener, closer, entries}` for an object or
 * an array, and null if the text is no JSON. An entry is a value with its `key`, if it has one.
 */
export function parseJson(text, isCut = false) {
  let tokens;
  let next = 0;
  const hasRunOut = () => isCut && next >= tokens.length;

  function take(pattern) {
    if (hasRunOut()) return "…";
    if (!pattern.test(tokens[next] ?? "")) throw new SyntaxError("Not JSON.");
    return tokens[next++];
  }

  function value(depth) {
    if (depth > DEEPEST) throw new RangeError("Too deep to show as a tree.");
    const opener = take(/^[^\]},:]/);
    const closer = CLOSERS[opener];
    if (!closer) return { text: opener };
    const entries = [];
    while (tokens[next] !== closer && !hasRunOut()) {
      if (entries.length) take(/^,/);
      const key = opener === "{" ? take(/^"/) : null;
      if (key) take(/^:/);
      entries.push({ key, ...value(depth + 1) });
    }
    next++;
    return { opener, closer, entries };
  }

  try {
    tokens = tokensOf(text, isCut);
    const root = value(0);
    return next >= tokens.length ? root : null;
  } catch {
    return null;
  }
}

/** The value as JSON again, on one line. */
export function oneLine({ text, opener, closer, entries }) {
  const entry = (each) => (each.key ? `${each.key}: ` : "") + oneLine(each);
  return text ?? opener + entries.map(entry).join(", ") + closer;
}
