// Gives pi the tool server's tools, keeps pi's own file tools to the worker's paths, and asks the guard about commands.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { danger } from "../guard.mjs";
import { refusal } from "../paths.mjs";

const [program, ...args] = JSON.parse(process.env.FLEET_TOOLS);
const settings = JSON.parse(readFileSync(args.at(-1), "utf8"));
const verbs = { read: "read", grep: "read", find: "read", ls: "read", write: "write", edit: "write" };
const block = (reason) => reason && { block: true, reason };

function call(name, input, signal) {
  return new Promise((done, fail) => {
    const server = execFile(program, args, { signal }, (error, stdout) => {
      if (error) return fail(error);
      const { content, isError } = JSON.parse(stdout).result;
      return isError ? fail(new Error(content[0].text)) : done({ content, details: {} });
    });
    server.stdin.on("error", fail);
    server.stdin.end(JSON.stringify({ id: 1, method: "tools/call", params: { name, arguments: input } }));
  });
}

// Pi drops a leading @, and takes ~ and file: URLs.
function expand(path) {
  const plain = path.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir());
  return plain.startsWith("file://") ? fileURLToPath(plain) : plain;
}

export default function (pi) {
  for (const { name, description, inputSchema } of settings.tools) {
    const execute = (_id, input, signal) => call(name, input, signal);
    pi.registerTool({ name, label: name, description, parameters: inputSchema, execute });
  }
  // Pi waits only ten seconds for its MCP servers, and then goes on without their tools.
  pi.on("before_agent_start", async () => {
    const [files, end] = [JSON.parse(process.env.FLEET_SERVERS), Date.now() + 150_000]; // the relay gives up sooner
    while (files.some((file) => !readFileSync(file, "utf8")) && Date.now() < end) await sleep(50);
  });
  pi.on("tool_call", ({ toolName, input }) => {
    if (toolName === "bash") return block(danger(JSON.parse(process.env.FLEET_GUARD), input.command));
    if (!verbs[toolName] || pi.getActiveTools().includes("bash")) return undefined; // a shell reaches further anyway
    return block(refusal(settings, verbs[toolName], expand(input.path || ".")));
  });
}
