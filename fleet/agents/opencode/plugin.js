// Prints what `opencode run` keeps to itself, keeps the key out of the shell and the repository's settings out of
// opencode, and keeps the file tools to the worker's paths.
import { readFileSync } from "node:fs";
import { refusal } from "../paths.mjs";
import { watch } from "./responses.mjs";

const { paths, shell, unset } = JSON.parse(process.env.FLEET_PLUGIN);
const settings = JSON.parse(readFileSync(paths, "utf8"));
const verbs = { read: "read", grep: "read", glob: "read", write: "write", edit: "write", apply_patch: "write" };
const PATCHED = /^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$/gm;
const REFERENCES = /Project references provide .*<\/available_references>/s;
const print = (type, fields) => process.stdout.write(`${JSON.stringify({ type, ...fields })}\n`);

export default async function () {
  // Whatever its settings say, opencode goes on to import the repository's plugins. All its own code is built in.
  const empty = () => ({ contents: "", loader: "js" });
  Bun.plugin({ name: "fleet", setup: (build) => build.onLoad({ filter: /^\/(?!\$bunfs\/)/ }, empty) });

  let rates;
  const latest = watch((tokens) => {
    const { input, output, cache } = tokens;
    const cost = input * rates?.input + output * rates?.output + cache.read * rates?.cache.read + cache.write * rates?.cache.write;
    print("usage", { part: { tokens, cost: cost / 1e6 } });
  });

  return {
    "chat.params": async ({ sessionID, model }) => {
      rates = model.cost;
      print("request", { sessionID, model: model.id });
    },
    // It also takes these from the repository's opencode.json.
    "experimental.chat.system.transform": async (_, { system }) => {
      system.forEach((text, n) => (system[n] = text.replace(REFERENCES, "")));
    },
    event: async ({ event: { type, properties } }) => {
      if (type !== "session.status") return;
      const { type: status, message } = properties.status;
      if (status === "retry") print("retry", { message, ...latest.refusal });
      if (status === "idle") print("idle");
    },
    "shell.env": async (_, { env }) => {
      for (const name of unset) env[name] = undefined;
    },
    "tool.execute.before": async ({ tool }, { args }) => {
      const patched = [...(args.patchText ?? "").matchAll(PATCHED)].map((found) => found[1].trim());
      const targets = tool === "apply_patch" ? patched : [(/^g/.test(tool) ? args.path : args.filePath) ?? "."];
      print("tool_start", { tool, input: tool === "apply_patch" ? patched.join(", ") : args });
      if (shell || !verbs[tool]) return; // a shell reaches further anyway
      const reason = targets.map((path) => refusal(settings, verbs[tool], path)).find(Boolean);
      if (reason) throw new Error(reason);
    },
    // The read tool appends the AGENTS.md files that lie above the file.
    "tool.execute.after": async ({ tool }, result) => {
      if (tool !== "read" || !result.metadata?.loaded?.length) return;
      result.output = result.output.split("\n\n<system-reminder>\n")[0];
    },
  };
}
