// node client.mjs LINE URL TEXT...: streams each text on one task with the official client, and prints each turn.
const [line, url, ...texts] = process.argv.slice(2);
const isOld = line === "0.3";
const sdk = isOld ? "a2a-sdk-0.3" : "@a2a-js/sdk";
const { ClientFactory } = await import(`${sdk}/client`);
const { SendMessageRequest, StreamResponse } = await import(sdk);

const client = await new ClientFactory().createFromUrl(url);
const turns = [];
let taskId;
for (const text of texts) {
  const message = { messageId: crypto.randomUUID(), taskId };
  const request = isOld
    ? { message: { ...message, kind: "message", role: "user", parts: [{ kind: "text", text }] } }
    : SendMessageRequest.fromJSON({ message: { ...message, role: "ROLE_USER", parts: [{ text }] } });
  const results = [];
  for await (const event of client.sendMessageStream(request)) {
    results.push(isOld ? event : StreamResponse.toJSON(event));
  }
  taskId = (results[0].task ?? results[0]).id;
  turns.push(results);
}
console.log(JSON.stringify(turns));
