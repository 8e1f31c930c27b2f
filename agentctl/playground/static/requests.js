// The page of requests: each call at dev's port, from any client, and the bytes that it got.

import { getJson } from "./api.js";
import { $, copyButton, fill, h } from "./dom.js";
import { json, moment, size } from "./format.js";
import { on, state } from "./state.js";

const POLL_MILLISECONDS = 1000;

const tab = document.querySelector('#views [data-view="requests"]');
const list = h("div");
const lead = "The latest 200 calls since dev started, with what each client really got. Credentials are left out.";
fill($("requests"), h("div.sheet", h("h2", "Requests"), h("p.lead", lead), list));

let rows = new Map();
let timer;
let refusalsSeen = 0;

// Numbers start again when dev does, and a coarse clock gives two calls one time.
const keyOf = ({ number, time }) => `${number} ${time}`;

async function load() {
  clearTimeout(timer);
  if (state.view !== "requests") return;
  const exchanges = await getJson("requests").catch(() => null);
  if (exchanges) {
    rows = new Map(exchanges.map((exchange) => [keyOf(exchange), drawRow(exchange)]));
    for (const row of [...list.children]) if (!rows.has(row.key)) row.remove();
    [...rows.values()].forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index]));
  }
  clearTimeout(timer);
  timer = setTimeout(load, POLL_MILLISECONDS);
}

function drawRow(exchange) {
  const { number, time, what, status, isRefused, outcome, client } = exchange;
  const row = rows.get(keyOf(exchange)) ?? h("details.exchange", { key: keyOf(exchange) }, h("summary"), h("div.entry"));
  row.ontoggle = () => row.open && drawBodies(row, number);
  if (row.facts === JSON.stringify(exchange)) return row;
  row.facts = JSON.stringify(exchange);
  fill(
    row.firstChild,
    h("span.faint", moment(time)),
    h("span.clipped", what),
    h(isRefused ? "span.error" : "span.faint", `${status || ""}`),
    h(isRefused ? "span.error.clipped" : "span.faint.clipped", { title: outcome }, outcome || size(exchange.size)),
    h("span.faint.clipped", { title: client }, client),
  );
  row.ontoggle();
  return row;
}

async function drawBodies(row, number) {
  const bodies = await getJson(`requests/${number}`).catch(() => null);
  const draw = (title, { text, isCut }) =>
    h("div", h("div.toolbar", h("h3.gap", isCut ? `${title}, its start` : title), copyButton(() => text)), json(text));
  if (bodies) fill(row.lastChild, draw("Request", bodies.request), draw("Response", bodies.response));
}

function markRefusals() {
  const refusals = state.status?.refusals ?? 0;
  if (state.view === "requests" || refusals < refusalsSeen) refusalsSeen = refusals;
  tab.classList.toggle("is-unread", refusals > refusalsSeen);
}

on("view", load);
on("view status", markRefusals);
