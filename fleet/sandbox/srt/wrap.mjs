// Prints the command line that srt makes of some settings:  node wrap.mjs SRT_FOLDER < {"settings", "command"}
//
// The `srt` command would stay between fleet and the job, where it reports an interrupted job as a success.
// `initialize` is not called, because all that it adds is srt's own proxy.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

process.env.HOME = process.cwd(); // srt lets a job write some folders in the home that it knows

const { SandboxManager, SandboxRuntimeConfigSchema } = await import(pathToFileURL(`${process.argv[2]}/dist/index.js`));
const { settings, command } = JSON.parse(readFileSync(0, "utf8"));

// srt gives `which` one second to find the shell, and a busy machine may need more.
async function wrap(tries) {
  try {
    return await SandboxManager.wrapWithSandbox(command, "/bin/sh");
  } catch (error) {
    if (tries > 1 && /not found in PATH/.test(error.message)) return wrap(tries - 1);
    throw error;
  }
}

try {
  SandboxManager.updateConfig(SandboxRuntimeConfigSchema.parse(settings));
  process.stdout.write(await wrap(10));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
