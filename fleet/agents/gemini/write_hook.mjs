// A hook for gemini's writing tools, which would write in every folder that it may read.
import { readFileSync } from "node:fs";
import { refusal } from "../paths.mjs";

const settings = JSON.parse(readFileSync(process.argv[2], "utf8"));
const reason = refusal(settings, "write", JSON.parse(readFileSync(0, "utf8")).tool_input.file_path);
console.log(JSON.stringify(reason ? { decision: "deny", reason } : {}));
