// The instructions of the repository's folders, which a conversation gets when it first works in one.
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";

// Returns a function from a file's path to the instructions that it brings. `given` holds those that came before.
export function nestedInstructions(settings) {
  const { cwd, top, nested } = JSON.parse(readFileSync(settings, "utf8"));
  return (path, given) => {
    const file = resolve(cwd, path);
    const due = nested.filter(({ folders }) => folders.some((each) => file.startsWith(join(top, each, "/"))));
    return due.flatMap(({ text }) => (given.has(text) || !given.add(text) ? [] : [text])).join("\n\n");
  };
}
