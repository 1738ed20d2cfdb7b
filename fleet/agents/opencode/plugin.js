// Prints what `opencode run` keeps to itself, keeps the key out of the shell and the repository's settings out of
// opencode, keeps the file tools to the worker's paths, and asks the guard about commands.
import { readFileSync } from "node:fs";
import { danger } from "../guard.mjs";
import { nestedInstructions } from "../nested.mjs";
import { refusal } from "../paths.mjs";
import { watch } from "./responses.mjs";

const { paths, nested, agents, shell, guard, unset } = JSON.parse(process.env.FLEET_PLUGIN);
const settings = JSON.parse(readFileSync(paths, "utf8"));
const verbs = { read: "read", grep: "read", glob: "read", write: "write", edit: "write", apply_patch: "write" };
const PATCHED = /^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$/gm;
const REFERENCES = /Project references provide .*<\/available_references>/s;
const print = (type, fields) => process.stdout.write(`${JSON.stringify({ type, ...fields })}\n`);

export default async function () {
  // Whatever its settings say, opencode goes on to import the repository's plugins. All its own code is built in.
  const empty = () => ({ contents: "", loader: "js" });
  Bun.plugin({ name: "fleet", setup: (build) => build.onLoad({ filter: /^\/(?!\$bunfs\/)/ }, empty) });

  let main; // the worker's own session, which asks first. The others are its subagents'
  const models = {};
  const isSubagent = (session) => session in models && session !== main;
  const latest = watch((tokens, session, response) => {
    const [{ input, output, cache }, { id: model, cost: rates } = {}] = [tokens, models[session] ?? models[main]];
    const cost = input * rates?.input + output * rates?.output + cache.read * rates?.cache.read + cache.write * rates?.cache.write;
    const part = { tokens, cost: cost / 1e6 };
    if (isSubagent(session)) print("subagent_usage", { session, response, part: { ...part, model } });
    else print("usage", { part });
  });

  const [instructionsAt, given] = [nestedInstructions(nested), {}];

  return {
    config: async (config) => {
      config.agent = { ...config.agent, ...JSON.parse(readFileSync(agents, "utf8")) };
    },
    "chat.params": async ({ sessionID, model }) => {
      main ??= sessionID;
      models[sessionID] = model;
      if (sessionID === main) print("request", { sessionID, model: model.id });
    },
    // It also takes these from the repository's opencode.json.
    "experimental.chat.system.transform": async (_, { system }) => {
      system.forEach((text, n) => (system[n] = text.replace(REFERENCES, "")));
    },
    event: async ({ event: { type, properties } }) => {
      const { part, sessionID: session = part?.sessionID } = properties;
      if (type === "message.part.updated" && part.type === "step-finish" && isSubagent(session)) {
        print("subagent_step", { session, part: { ...part, model: models[session].id } });
      }
      if (type === "session.compacted") delete given[session];
      if (type !== "session.status") return;
      const { type: status, message } = properties.status;
      if (status === "retry") print("retry", { message, subagent: isSubagent(session), ...latest.refusal });
      if (status === "idle" && !isSubagent(session)) print("idle");
    },
    "shell.env": async (_, { env }) => {
      for (const name of unset) env[name] = undefined;
    },
    "tool.execute.before": async ({ tool }, { args }) => {
      const patched = [...(args.patchText ?? "").matchAll(PATCHED)].map((found) => found[1].trim());
      const targets = tool === "apply_patch" ? patched : [(/^g/.test(tool) ? args.path : args.filePath) ?? "."];
      print("tool_start", { tool, input: tool === "apply_patch" ? patched.join(", ") : args });
      const confined = !shell && verbs[tool] ? targets : []; // a shell reaches further anyway
      const outside = confined.map((path) => refusal(settings, verbs[tool], path)).find(Boolean);
      const reason = tool === "bash" ? danger(guard, args.command) : outside;
      if (reason) throw new Error(reason);
    },
    // The read tool appends the AGENTS.md files that lie above the file. Fleet's copies take their place.
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      if (tool !== "read") return;
      if (result.metadata?.loaded?.length) result.output = result.output.split("\n\n<system-reminder>\n")[0];
      const text = instructionsAt(args.filePath, (given[sessionID] ??= new Set()));
      if (text) result.output += `\n\n<system-reminder>\n${text}\n</system-reminder>`;
    },
  };
}
