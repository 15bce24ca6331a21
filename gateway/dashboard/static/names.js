// What conversations, sessions, clients and users are called.

import { get } from "./api.js";
import * as f from "./format.js";

const CLIENTS = new Map(
  Object.entries({ claude: "Claude Code", codex: "Codex", gemini: "Gemini CLI", opencode: "opencode" }),
);

export const clientName = (client) => CLIENTS.get(client) ?? client;
export const userName = (user) => user || "Administrator";

/** Gives each row the `title` that its client has for its session, if the client's log is at hand. */
export async function withTitles(rows) {
  const sessions = [...new Set(rows.map((row) => row.session).filter((id) => /^[\w-]{1,100}$/.test(id ?? "")))];
  const titles = new Map(Object.entries(sessions.length ? await get("titles", { sessions: sessions.join() }) : {}));
  return rows.map((row) => ({ ...row, title: titles.get(row.session) }));
}

/** The best name that is known, and the facts that tell it from others of that name. */
export function conversationName({ title, project, client, model, is_subagent, first_at }) {
  const known = [title, project, clientName(client)].filter(Boolean);
  const [name, ...facts] = known.length ? known : [model ?? "Conversation"];
  return { name, facts: [...facts, is_subagent && "sub-agent", f.minute(first_at)] };
}
