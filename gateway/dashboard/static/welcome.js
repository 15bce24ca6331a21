// The empty state: how to connect a client.

import { h } from "./dom.js";
import { card, commands, heading, prose } from "./widgets.js";

const way = (title, text, lines) => card(title, null, h("p.muted", prose(text)), commands(lines));

export function welcome(status) {
  const origin = status.url ?? (status.is_gateway ? location.origin : `http://127.0.0.1:${status.port}`);
  const isTeams = status.is_gateway && status.needs_token;
  const base = status.needs_token ? `${origin}/t/TOKEN` : origin;
  const variables = [`export ANTHROPIC_BASE_URL=${base}`, `export OPENAI_BASE_URL=${base}/v1`];
  const ownToken = status.needs_token ? " Put your token in place of TOKEN." : "";
  return h(
    "div.welcome",
    heading("No requests yet", "Connect a client. Its first request appears here by itself."),
    isTeams
      ? way("Run an agent through this gateway", `The same works for \`codex\`, \`gemini\` and \`opencode\`.${ownToken}`, [
          `export THINWIRE_URL=${origin}`,
          "export THINWIRE_TOKEN=TOKEN",
          "thinwire exec -- claude",
        ])
      : way("Send your coding clients through thinwire", "Then start one in a new terminal. For a single run, use `thinwire exec -- claude`.", [
          "thinwire install",
        ]),
    way(
      "Or point any client at the gateway",
      `The client's API key passes through, and is never stored.${ownToken}`,
      status.is_gateway ? variables : ["thinwire serve", "", "# in the client's shell", ...variables],
    ),
    !isTeams && !status.url && way("Or count what you have spent already", "This reads Claude Code's and Codex's own logs.", ["thinwire dashboard --logs"]),
    way("Or try it without a key", "This plays the bundled corpus, and says how to browse it.", ["thinwire demo"]),
  );
}
