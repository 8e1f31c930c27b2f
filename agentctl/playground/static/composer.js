// The message box, which is also the reply box of a task that waits.

import { $, button, closeButton, fill, h, notice, single } from "./dom.js";
import { json, size } from "./format.js";
import { icon } from "./icons.js";
import { cancel, send, sendAgain } from "./send.js";
import { on, set, state } from "./state.js";

let files = [];
let chosen; // a waiting turn that the user picked, null for a new task, or undefined for the default

export const hasDraft = () => Boolean($("text").value || $("data").value || files.length || state.isSending);

function replyTarget() {
  const turn = chosen === undefined ? state.turns.at(-1) : chosen;
  return turn?.isWaiting ? turn : null;
}

export function replyTo(turn) {
  chosen = turn;
  draw();
  $("text").focus();
}

/** These stay from one message to the next. */
const extras = () => ({ metadata: $("metadata").value, extensions: $("extensions").value });

async function submit() {
  const text = $("text").value;
  const [sent, data, target] = [files, $("data").value, replyTarget()];
  if (state.isSending || !(text.trim() || files.length || data.trim())) return;
  if (!(await send({ text, files, data, ...extras(), task: target?.task, turn: target?.index }))) return;
  if ($("data").value === data) $("data").value = "";
  // What was typed or attached in the meantime stays.
  if ($("text").value.startsWith(text)) $("text").value = $("text").value.slice(text.length);
  attach(files.filter((file) => !sent.includes(file)));
  draw();
}

function attach(all) {
  files = all;
  const chip = (file) => {
    const remove = closeButton(`Remove ${file.name}`, () => attach(files.filter((other) => other !== file)));
    return h("span.chip", icon("file"), h("span.clipped", file.name), h("span.faint", size(file.size)), remove);
  };
  fill($("attachments"), files.map(chip));
}

function draw() {
  const [last, target] = [state.turns.at(-1), replyTarget()];
  $("replying").hidden = !target;
  $("box").classList.toggle("is-reply", Boolean(target));
  $("text").placeholder = target ? "Your reply" : `Message ${state.status?.name ?? "the agent"}`;
  $("send").lastChild.data = state.isSending ? "Sending" : target ? "Reply" : "Send";
  $("send").ariaDisabled = $("again").ariaDisabled = state.isSending;
  $("again").hidden = !last;
  $("more").classList.toggle("is-used", ["data", "metadata", "extensions"].some((id) => $(id).value.trim()));
  $("stop").hidden = !(target || last?.isWorking);
  $("credential").hidden = !state.status?.credential;
  $("examples").hidden = Boolean(target);
}

function drawExamples({ examples }) {
  const example = (text) => {
    const onclick = single(() => state.isSending || send({ text, ...extras() }));
    return h("button.chip", { type: "button", title: text, onclick }, h("span.clipped", text));
  };
  fill($("examples"), examples.map(example));
}

function drawRefusal(refusal) {
  $("token").ariaInvalid = Boolean(refusal?.isAboutToken);
  if (refusal?.isAboutToken) $("token").focus();
  if (!refusal) return fill($("refusal"));
  const answer = refusal.answer && h("details", h("summary", "The exact answer"), json(refusal.answer));
  const reason = state.status?.problem ? refusal.reason.split("\n")[0] : refusal.reason; // its traceback is on top
  const box = notice("error", refusal.title, h("p.verbatim", reason), answer);
  box.append(closeButton("Dismiss", () => set("refusal", null)));
  fill($("refusal"), box);
}

function takeFiles(event, transfer) {
  if (!transfer.files.length) return;
  event.preventDefault();
  attach([...files, ...transfer.files]);
}

const instead = button("plus", "New task instead", () => replyTo(null));
fill($("replying"), icon("reply"), h("span.gap", "Replying to this task"), instead);

$("composer").onsubmit = (event) => {
  event.preventDefault();
  submit();
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  submit();
};
$("text").onpaste = (event) =>
  event.clipboardData.types.includes("text/plain") || takeFiles(event, event.clipboardData);
$("conversation").ondragover = (event) => event.preventDefault();
$("conversation").ondrop = (event) => takeFiles(event, event.dataTransfer);
$("attach").onclick = () => $("files").click();
$("files").onchange = (event) => {
  takeFiles(event, event.target);
  event.target.value = "";
};
$("more").onclick = () => ($("more").ariaExpanded = !($("extras").hidden = !$("extras").hidden));
$("extras").oninput = draw;
$("again").onclick = single(() => state.isSending || sendAgain(state.turns.at(-1)));
$("stop").onclick = () => cancel(replyTarget() ?? state.turns.at(-1));
$("token").value = sessionStorage.getItem("token") ?? "";
$("token").oninput = () => sessionStorage.setItem("token", $("token").value);

on("cleared", () => {
  chosen = undefined;
  set("refusal", null);
});
on("sent", () => (chosen = undefined));
on("reloaded", () => set("refusal", null));
on("turns cleared status isSending", draw);
on("status", drawExamples);
on("refusal", drawRefusal);
