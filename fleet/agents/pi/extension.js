// Gives pi the tool server's tools, and keeps pi's own file tools to the worker's paths.
import { execFile } from "node:child_process";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const [program, ...args] = JSON.parse(process.env.FLEET_TOOLS);
const settings = JSON.parse(readFileSync(args.at(-1), "utf8"));
const readable = [...settings.readable, ...settings.writable];
const roots = { read: readable, grep: readable, find: readable, ls: readable };
roots.write = roots.edit = settings.writable;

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

// Resolves the links in a path whose last parts may not exist yet.
function real(path) {
  return existsSync(path) ? realpathSync(path) : join(real(dirname(path)), basename(path));
}

// Pi drops a leading @, and takes ~ and file: URLs.
function absolute(path) {
  const plain = path.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir());
  return resolve(settings.cwd, plain.startsWith("file://") ? fileURLToPath(plain) : plain);
}

export default function (pi) {
  for (const { name, description, inputSchema } of settings.tools) {
    const execute = (_id, input, signal) => call(name, input, signal);
    pi.registerTool({ name, label: name, description, parameters: inputSchema, execute });
  }
  pi.on("tool_call", ({ toolName, input }) => {
    const allowed = roots[toolName];
    if (!allowed || pi.getActiveTools().includes("bash")) return undefined; // a shell reaches further anyway
    const path = real(absolute(input.path || "."));
    if (allowed.some((root) => join(path, "/").startsWith(join(real(root), "/")))) return undefined;
    return { block: true, reason: `this worker may ${toolName} only in: ${allowed.join(", ") || "no folder"}` };
  });
}
