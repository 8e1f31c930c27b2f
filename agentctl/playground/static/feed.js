// The one stream that keeps `state` up to date.

import { address } from "./api.js";
import { emit, isSame, set, state } from "./state.js";

const RETRY_MILLISECONDS = 1000;
const PAGE = 50;

export let listed = PAGE;
let source, retry;
const turns = new Map();
const keyOf = (turn) => `${turn.task}/${turn.index}`;

export function connect() {
  source?.close();
  clearTimeout(retry);
  // A browser has six connections to a server, so a tab that no one sees gives its own back.
  if (document.hidden) return;
  let isFirst = true;
  state.failure = null;
  source = new EventSource(address("events", { ...state.shown, listed }));
  source.onmessage = ({ data }) => {
    take(JSON.parse(data), isFirst);
    isFirst = false;
  };
  source.onerror = () => {
    source.close();
    set("isConnected", false);
    retry = setTimeout(connect, RETRY_MILLISECONDS);
  };
}

function take(update, isFirst) {
  state.failure = update.failure;
  if (update.failure) return;
  if (!state.isConnected) set("isConnected", true);
  if (update.status) set("status", update.status);
  if (isFirst) {
    const stored = new Set(update.turns?.map(keyOf));
    if ([...turns.keys()].some((key) => !stored.has(key))) forgetTurns(); // dev came back with another store
  }
  if (isFirst || update.turns) takeTurns(update.turns ?? []);
  if (update.conversations) set("conversations", update.conversations);
}

function takeTurns(changes) {
  const changed = changes.map((change) => {
    const turn = turns.get(keyOf(change)) ?? { blocks: [] };
    turns.set(keyOf(change), turn);
    return Object.assign(turn, change, { blocks: turn.blocks.slice(0, change.keptBlocks).concat(change.blocks) });
  });
  state.turns = [...turns.values()].sort((one, other) => one.started - other.started);
  emit("turns", changed);
}

function forgetTurns() {
  turns.clear();
  set("selection", null);
  state.turns = [];
  emit("cleared");
}

export function show(conversation) {
  if (isSame(conversation, state.shown)) return;
  set("shown", conversation && { caller: conversation.caller, context: conversation.context });
  forgetTurns();
  connect();
}

export function listMore() {
  listed += PAGE;
  connect();
}

document.addEventListener("visibilitychange", connect);
