// URLs of the API and of the views. All are relative, since the path can begin with the token.

export async function get(path, parameters = {}) {
  const response = await fetch(`api/${path}${search(parameters)}`);
  const body = await response.json().catch(() => null);
  if (!response.ok) {
    throw new Error(body?.error?.message ?? body?.error ?? `status ${response.status}`);
  }
  return body;
}

export const link = (path, parameters = {}) => `#/${path}${search(parameters)}`;
export const requestLink = (trace) => link(`requests/${trace.id}`);
export const conversationLink = (id, user) => link(`conversations/${id}`, { user });

function search(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
