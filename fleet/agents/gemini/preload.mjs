// Runs in gemini's process before gemini does, for what its settings cannot express.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { setFlagsFromString } from "node:v8";
import { nestedInstructions } from "../nested.mjs";

const home = process.env.GEMINI_CLI_HOME;
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/^\S+ ?/, ""); // not in the programs that it starts

// Optimising the WebAssembly of its shell parser would take a second of CPU and half a gigabyte of memory.
setFlagsFromString("--no-wasm-tier-up --no-wasm-dynamic-tiering");

// It will not start with a path that is no folder, and only here in the sandbox can one tell.
const settings = JSON.parse(fs.readFileSync(`${home}/.gemini/settings.json`, "utf8"));
settings.context.includeDirectories = settings.context.includeDirectories.filter((path) => fs.existsSync(`${path}/.`));
fs.writeFileSync(`${home}/.gemini/settings.json`, JSON.stringify(settings));

// It loads a trusted folder's GEMINI.md and .gemini/, so the calls with which it looks for them find nothing.
// Its file tools use other calls, and can still read and change those files.
const { existsSync } = fs;
const { access, readdir, readFile, stat } = fs.promises;
const foreign = (path, pattern) => pattern.test(path) && !`${path}`.startsWith(`${home}/`);
fs.existsSync = (path) => !foreign(path, /\/\.gemini\/(settings\.json|\.env)$/) && existsSync(path);
fs.promises.readdir = (path, options) => readdir(options?.withFileTypes && foreign(path, /\/\.gemini\/agents$/) ? "" : path, options);

// When it looks for a folder's GEMINI.md, it finds the text that fleet has for that folder, for one reading.
const [instructionsAt, given, found] = [nestedInstructions(`${home}/nested.json`), new Set(), new Map()];
fs.promises.access = async (path, mode) => {
  if (mode !== fs.constants.R_OK || !foreign(path, /\/GEMINI\.md$/)) return access(path, mode);
  const text = instructionsAt(path, given);
  return text ? void found.set(path, text) : access("");
};
fs.promises.readFile = async (path, ...rest) => {
  const text = found.get(path);
  return found.delete(path) ? text : readFile(path, ...rest);
};
const SKILLS = /\/(\.gemini\/skills|\.agents\/skills|bundle\/builtin)$/;
fs.promises.stat = (path, ...rest) => stat(found.has(path) || (settings.skills.enabled && foreign(path, SKILLS)) ? "" : path, ...rest);
syncBuiltinESMExports();

// Interrupted, it erases the conversation back to the prompt, and so all that there would be to resume.
process.once("SIGINT", () => {
  const [conversations, copy] = [`${home}/.gemini/tmp`, `${home}/interrupted`];
  if (!existsSync(conversations)) process.exit(130);
  fs.cpSync(conversations, copy, { recursive: true });
  process.once("exit", () => fs.cpSync(copy, conversations, { recursive: true }));
});

// These lines would fill the worker's log, and hide the cause of a failure.
const NOISE = /^(Warning: .*color support|YOLO mode is|The 'metricReader'|A shutdown Logger|shutdown may only| {4}at ).*\n?/gm;
const write = process.stderr.write.bind(process.stderr);
process.stderr.write = (text, ...rest) => write(typeof text === "string" ? text.replace(NOISE, "") : text, ...rest);
