// The empty state: how to connect a client.

import { h } from "./dom.js";
import { card, heading } from "./widgets.js";

export function welcome(status) {
  const prefix = location.pathname.startsWith("/t/") ? "/t/TOKEN" : "";
  const base = `${status.is_gateway ? location.origin : `http://127.0.0.1:${status.port}`}${prefix}`;
  const variables = [`export ANTHROPIC_BASE_URL=${base}`, `export OPENAI_BASE_URL=${base}/v1`];
  const way = (title, text, lines) => card(title, null, h("p.muted", text), h("pre.commands", lines.join("\n")));
  return h(
    "div.welcome",
    heading("No requests yet", "Connect a client. Its first request appears here by itself."),
    way("Run an agent through thinwire", "This starts the client with a gateway of its own.", [
      "thinwire exec -- claude",
      "thinwire exec -- codex",
    ]),
    way(
      "Or point any client at the gateway",
      `The client's API key passes through, and is never stored.${prefix && " Put your token in place of TOKEN."}`,
      status.is_gateway ? variables : ["thinwire serve", "", "# in the client's shell", ...variables],
    ),
    way("Or try it without a key", "This plays the bundled corpus, and says how to browse it.", ["thinwire demo"]),
  );
}
