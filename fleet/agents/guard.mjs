// Runs the guard's hook for a CLI that has plugins in the place of hooks.
import { spawnSync } from "node:child_process";

// Returns why a shell command is refused, or undefined. An empty `hook` refuses nothing.
export function danger([program, ...args], command) {
  if (!program) return undefined;
  const { status, stderr, error } = spawnSync(program, args, { input: JSON.stringify({ tool_input: { command } }) });
  return status === 0 ? undefined : `${error ?? stderr}`.trim() || "Fleet could not check this command.";
}
