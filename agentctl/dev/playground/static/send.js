// Calling the agent at its real endpoint, as any client does. Python writes the request.

import { getJson, postJson } from "./api.js";
import { $ } from "./dom.js";
import { show } from "./feed.js";
import { currentVersion, set, state } from "./state.js";

/** Says whether the agent took it. A refusal is never stored, so it is shown from the response. */
export async function send(draft) {
  const shown = state.shown;
  set("refusal", null);
  set("isSending", true);
  try {
    const files = await Promise.all((draft.files ?? []).map(encode));
    const request = await postJson("compose", { version: currentVersion(), context: shown?.context, ...draft, files });
    const headers = { ...request.headers, ...credential() };
    const answer = await firstDocument(await fetch("/", { method: "POST", headers, body: request.body }));
    const { error } = JSON.parse(answer.replace(/^data: /, ""));
    if (error) set("refusal", { title: `Refused with error ${error.code}`, reason: error.message, answer });
    // Only the store knows which caller a token stands for.
    else if (!draft.task && shown === state.shown) show(await getJson("locate", { context: request.context }));
    return !error;
  } catch (error) {
    const reason = error instanceof TypeError ? "agentctl dev does not answer." : error.message;
    set("refusal", { title: "Not sent", reason });
    return false;
  } finally {
    set("isSending", false);
  }
}

export const cancel = (turn) => send({ task: turn.task, cancel: true });

/** A reply goes to its task again if that still waits. Anything else starts a task, and so runs the newest code. */
export function sendAgain(turn) {
  return send({ repeat: [turn.task, turn.index], task: turn.index && turn.isWaiting ? turn.task : null });
}

function credential() {
  const token = $("token").value.trim();
  if (!token || !state.status?.credential) return {};
  if (/[^ -~]/.test(token)) throw new Error("The token has a character that a header cannot carry. Paste it again.");
  const [name, prefix] = state.status.credential;
  return { [name]: prefix + token };
}

function encode(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    const content = () => reader.result.split("base64,")[1] ?? "";
    reader.onload = () => resolve({ name: file.name, type: file.type, content: content() });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.readAsDataURL(file);
  });
}

/** The rest of a stream comes from the store, as it does for every other client's traffic. */
async function firstDocument(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (true) {
    const { value, done } = await reader.read();
    if (done) return text.trim() || Promise.reject(new Error("The answer ended before it said anything."));
    text = (text + value).replace(/^(:.*\n\n)+/, "");
    if (value.includes("\n") && text.includes("\n\n")) {
      reader.cancel();
      return text.slice(0, text.indexOf("\n\n"));
    }
  }
}
