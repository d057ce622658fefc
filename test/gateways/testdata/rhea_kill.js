// Sends at one node and receives at another with rhea, while both are killed. It is run from the folder of the
// JavaScript examples, which has the library.
import rhea from "rhea";

const [count, window] = [400, 20];
const [hq, shop] = process.argv.slice(-2).map((address) => {
  const { hostname, port } = new URL(`amqp://${address}`);
  return rhea.create_container().connect({ host: hostname, port, reconnect: 100 });
});
const unconfirmed = new Set(Array(count).keys());
const got = new Set();
const sent = new Map();
let restarted = false;

const finish = () => {
  if (got.size === count && unconfirmed.size === 0) {
    hq.close();
    shop.close();
    process.stdin.destroy();
  }
};
const sender = shop.open_sender("orders@hq");
const send = () => {
  const underWay = new Set(sent.values());
  for (const n of unconfirmed) {
    if (n >= count - window && !restarted) break; // so that the kill comes before the end
    if (!underWay.has(n) && sent.size < window && sender.sendable()) {
      sent.set(sender.send({ body: n, durable: true, application_properties: { postroad_id: `rhea-${n}` } }), n);
    }
  }
};
process.stdin.once("data", () => {
  restarted = true;
  send();
});
shop.on("sendable", send);
shop.on("disconnected", () => sent.clear());
shop.on("accepted", ({ delivery }) => {
  unconfirmed.delete(sent.get(delivery));
  sent.delete(delivery);
  if (unconfirmed.size === count / 2) console.log("! kill");
  send();
  finish();
});

hq.open_receiver("orders");
hq.on("disconnected", () => {});
hq.on("message", ({ message }) => {
  got.add(message.body);
  finish();
});
