// URLs of the API and of the views. All are relative, since the path can begin with the token.

const TOKEN = "thinwire-token";

/** For this tab alone. An address would go into the history, and a cookie to other ports. */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const hasToken = () => "x-thinwire-token" in tokenHeader();

function tokenHeader() {
  try {
    const token = sessionStorage.getItem(TOKEN);
    return token ? { "x-thinwire-token": token } : {};
  } catch {
    return {}; // the browser blocks storage
  }
}

export const get = async (path, parameters) => (await answer(path, parameters)).json();
export const getFile = async (path, parameters) => (await answer(path, parameters)).blob();

async function answer(path, parameters = {}) {
  const response = await fetch(`api/${path}${search(parameters)}`, { headers: tokenHeader() }).catch(() => {
    throw new Error("thinwire does not answer. If you stopped it, start it again and open the address that it prints");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? body?.error ?? `status ${response.status}`;
  throw Object.assign(new Error(message.replace(/^thinwire: /, "")), { status: response.status });
}

/** The reader's, so that a day begins at their midnight. */
export const timeZone = () => ({
  zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  utc_offset: String(-60 * new Date().getTimezoneOffset()),
});

export const link = (path, parameters = {}) => `#/${path}${search(parameters)}`;
export const requestLink = (trace) => link(`requests/${trace.id}`);
export const conversationLink = (id, user) => link(`conversations/${id}`, { user: user || null });

/** The period and the user, which stay chosen from one view to the next. */
export const scopeOf = ({ days, user }) => ({ days, user });

/** An empty `user` is kept, since it stands for the administrator's own traffic. */
function search(parameters) {
  const given = Object.entries(parameters).filter(([name, value]) => value || (name === "user" && value === ""));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
