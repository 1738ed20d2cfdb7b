// Keeps a CLI's own file tools to the worker's paths.
import { existsSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

// Resolves the links in a path whose last parts may not exist yet.
function real(path) {
  return existsSync(path) ? realpathSync(path) : join(real(dirname(path)), basename(path));
}

// Why the worker may not "read" or "write" there, if it may not. The settings are the tool server's.
export function refusal({ cwd, readable, writable }, verb, path) {
  const roots = verb === "write" ? writable : [...readable, ...writable];
  const target = join(real(resolve(cwd, path)), "/");
  if (roots.some((root) => target.startsWith(join(real(root), "/")))) return undefined;
  return `this worker may ${verb} only in: ${roots.join(", ") || "no folder"}`;
}
