// A NIP-90 customer or provider that shares no code with frlm. NODE_PATH leads to nostr-tools.
//
//   node nip90_peer.cjs provider URL             answers each request with its text in capitals
//   node nip90_peer.cjs customer URL TEXT [nip04]  finds a provider by NIP-89, and asks it
const { finalizeEvent, generateSecretKey, getPublicKey } = require("nostr-tools/pure");
const { Relay, useWebSocketImplementation } = require("nostr-tools/relay");
const nip04 = require("nostr-tools/nip04");
useWebSocketImplementation(require("ws"));

const [role, url, text, encrypted] = process.argv.slice(2);
const secret = generateSecretKey();
const tag = (event, name) => event.tags.find((each) => each[0] === name);
const print = (value) => console.log(JSON.stringify(value));
const sign = (kind, tags, content = "") =>
  finalizeEvent({ kind, tags, content, created_at: Math.floor(Date.now() / 1000) }, secret);

function provide(relay) {
  relay.subscribe([{ kinds: [5050, 5] }], {
    oneose: () => print({ key: getPublicKey(secret) }),
    async onevent(job) {
      print(job);
      if (job.kind === 5) return;
      const about = [["e", job.id], ["p", job.pubkey]];
      await relay.publish(sign(7000, [["status", "processing"], ...about]));
      const tags = [["request", JSON.stringify(job)], tag(job, "i"), ...about];
      await relay.publish(sign(6050, tags, tag(job, "i")[1].toUpperCase()));
    },
  });
}

async function buy(relay) {
  const handler = await new Promise((onevent) =>
    relay.subscribe([{ kinds: [31990], "#k": ["5050"] }], { onevent }),
  );
  const asked = [["i", text, "text"], ["param", "max_tokens", "64"]];
  const to = ["p", handler.pubkey];
  const job = encrypted
    ? sign(5050, [to, ["encrypted"]], await nip04.encrypt(secret, to[1], JSON.stringify(asked)))
    : sign(5050, [...asked, to]);
  const statuses = [];
  relay.subscribe([{ kinds: [6050, 7000], "#e": [job.id] }], {
    async onevent(event) {
      if (event.kind === 7000) return statuses.push(tag(event, "status")[1]);
      const answer = encrypted ? await nip04.decrypt(secret, to[1], event.content) : event.content;
      const quotesJob = JSON.parse(tag(event, "request")[1]).id === job.id;
      print({ name: JSON.parse(handler.content).name, statuses, answer, quotesJob, event });
      process.exit(0);
    },
  });
  await relay.publish(job);
}

Relay.connect(url).then(role === "provider" ? provide : buy);
