// Loaded into Gemini CLI or opencode, so that what they start gets the user's own environment.
//
// A client reads its settings by name, and builds a child's environment by listing all variables.
// So a read by name gives thinwire's value, and a listing gives the user's. The real environment
// is left alone: if this file is not loaded, the client still reaches the gateway.
"use strict";

const real = process.env;
const own = JSON.parse(real.THINWIRE_OWN_VARIABLES ?? "{}"); // null for a variable that was unset
const ours = Object.fromEntries(Object.keys(own).map((name) => [name, real[name]]));
const isChanged = (name) => Object.hasOwn(own, name);

// A runner such as npx, and Gemini CLI's first process, must hand everything on.
const isClient = globalThis.Bun
  ? !/[\\/]bunx?(\.exe)?$/.test(process.execPath)
  : real.GEMINI_CLI_NO_RELAUNCH;

if (isClient && real.THINWIRE_OWN_VARIABLES) {
  const listed = new Set(); // names whose next read is part of a listing
  process.env = new Proxy(real, {
    ownKeys() {
      const names = Reflect.ownKeys(real).filter((name) => !isChanged(name) || own[name] !== null);
      names.filter(isChanged).forEach((name) => listed.add(name));
      queueMicrotask(() => listed.clear());
      return names;
    },
    getOwnPropertyDescriptor(_, name) {
      if (!isChanged(name)) return Reflect.getOwnPropertyDescriptor(real, name);
      if (own[name] === null) return undefined;
      return { value: own[name], writable: true, enumerable: true, configurable: true };
    },
    get(_, name) {
      // Gemini CLI would pass NODE_OPTIONS into a container, where this file is missing.
      const isOwn = listed.delete(name) || (name === "NODE_OPTIONS" && isChanged(name));
      return isOwn ? (own[name] ?? undefined) : real[name];
    },
    set(_, name, value) {
      if (isChanged(name)) own[name] = String(value); // as from a .env file
      else real[name] = value;
      return true;
    },
  });

  // opencode's terminal interface does its work in a thread, to which it passes a listing.
  if (globalThis.Bun) {
    globalThis.Worker = class extends Worker {
      constructor(url, options = {}) {
        const preload = [__filename, options.preload ?? []].flat();
        super(url, options.env ? { ...options, env: { ...options.env, ...ours }, preload } : options);
      }
    };
  }
}
