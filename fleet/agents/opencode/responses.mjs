// Watches the model's responses go by. Opencode reports a response's usage only when its tools have finished, which
// after a kill is never, and its retry events have neither the HTTP status nor the headers.

// From the usage fields of the Anthropic, OpenAI and Gemini APIs to opencode's.
function tokens(usage) {
  const details = usage.input_tokens_details ?? usage.prompt_tokens_details;
  const cached = details?.cached_tokens ?? usage.cachedContentTokenCount ?? 0;
  return {
    input: (usage.input_tokens ?? usage.prompt_tokens ?? usage.promptTokenCount ?? 0) - cached,
    output: (usage.output_tokens ?? usage.completion_tokens ?? usage.candidatesTokenCount ?? 0) + (usage.thoughtsTokenCount ?? 0),
    cache: { read: usage.cache_read_input_tokens ?? cached, write: usage.cache_creation_input_tokens ?? 0 },
  };
}

function usageIn(line) {
  try {
    const event = line.includes('"usage') ? JSON.parse(line.slice("data:".length)) : {};
    return event.usageMetadata ?? (event.message ?? event.response ?? event).usage;
  } catch {
    return undefined;
  }
}

function metered(response, onUsage) {
  const [decoder, usage] = [new TextDecoder(), {}];
  let rest = "";
  const transform = (chunk, stream) => {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop();
    for (const found of lines.map(usageIn)) if (found) onUsage(tokens(Object.assign(usage, found)));
    stream.enqueue(chunk);
  };
  return new Response(response.body.pipeThrough(new TransformStream({ transform })), response);
}

// Returns an object whose `refusal` describes the latest response, if that was an HTTP error.
export function watch(onUsage) {
  const latest = {};
  let responses = 0;
  const { fetch } = globalThis;
  globalThis.fetch = Object.assign(async (...args) => {
    latest.refusal = undefined;
    const response = await fetch(...args);
    const { ok, status, headers, body } = response;
    if (!ok) latest.refusal = { status, wait: Number(headers.get("retry-after")) };
    const fromModel = ok && body && args[1]?.method === "POST" && headers.get("content-type")?.includes("event-stream");
    if (!fromModel) return response;
    const [session, number] = [new Headers(args[1].headers).get("x-opencode-session-id"), ++responses];
    return metered(response, (tokens) => onUsage(tokens, session, number));
  }, fetch);
  return latest;
}
