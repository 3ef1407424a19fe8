// Asks for the token.

import { h, notice } from "../ui/dom.js";
import { signIn } from "./api.js";

const REFUSED =
  "The server does not accept that token. A server that makes its own makes a new one each time " +
  "it starts.";
const BARE_ADDRESS =
  "That is the page's address, which holds no token. Paste the token itself: the one in --token, " +
  "TREADLE_TOKEN or the tokens file that the server was started with.";

export const isToken = (text) => /^[!-~]+$/.test(text);

/** The token in an address such as `treadle serve` prints, if it has one. */
export function tokenIn(address) {
  const given = address.match(/#token=(.*)$/)?.[1];
  try {
    return given && decodeURIComponent(given);
  } catch {
    return given; // a token may hold a bare "%"
  }
}

/** People paste a token with what stood before it: an address, a name, "Token:" or "Bearer". */
function readings(pasted) {
  const lastWord = pasted.split(/[\s:]/).at(-1);
  return [...new Set([tokenIn(pasted) ?? pasted, lastWord])].filter(isToken);
}

async function enter(pasted) {
  if (/\bhttps?:\/\//.test(pasted) && !tokenIn(pasted)) throw new Error(BARE_ADDRESS);
  for (const token of readings(pasted)) if (await signIn(token)) return;
  throw new Error(isToken(pasted) ? REFUSED : "A token is ASCII text with no spaces.");
}

export function signInView(wasRefused, onSignedIn) {
  document.title = "Sign in · Treadle";
  const status = notice();
  status.say(wasRefused && REFUSED, true);
  const input = h("input", {
    type: "password",
    autocomplete: "off",
    required: true,
    "data-first": true,
    oninput: () => status.say(null),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    status.during(enter(input.value.trim())).then(onSignedIn, (error) => {
      status.say(error.message, true);
      input.select();
    });
  };
  return h(
    "form.sign-in.panel",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Paste the token or the address that ",
      h("code", "treadle serve"),
      " printed, or the token that you were given. It is kept in this tab only.",
    ),
    h("label.field", h("span", "Token"), input),
    status.element,
    h("button.primary", "Sign in"),
  );
}
