// Puts a message and gets it back with rhea, which connects again by itself if it must.
//
//     npm ci && node amqp.js 127.0.0.1:5672 orders
import rhea from "rhea";

const [address, queue] = process.argv.slice(2);
const { hostname, port } = new URL(`amqp://${address}`);
const connection = rhea.connect({ host: hostname, port });

// Without durable, AMQP keeps a message in memory only. With postroad_id, it is safe to send again.
let unconfirmed = { body: "héllo from rhea", durable: true, application_properties: { postroad_id: rhea.generate_uuid() } };

// Links open again after each lost connection.
connection.on("sender_open", ({ sender }) => unconfirmed && sender.send(unconfirmed));
connection.on("receiver_open", ({ receiver }) => receiver.add_credit(1));
connection.open_sender(queue);
// The node accepts a message once it is on disk.
connection.once("accepted", () => {
  unconfirmed = null;
  connection.open_receiver({ source: queue, credit_window: 0 });
});
connection.on("rejected", ({ delivery }) => {
  console.error(delivery.remote_state.error.description);
  process.exit(1);
});
connection.on("message", ({ message }) => {
  console.log(message.body);
  connection.close();
});
