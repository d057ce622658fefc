// Puts a message and gets it back with @stomp/stompjs, over the WebSocket of the node's http listener.
//
//     npm ci && node stomp.js 127.0.0.1:7402 orders
import { randomUUID } from "node:crypto";
import { Client } from "@stomp/stompjs";
import { WebSocket } from "ws"; // Browsers and Node.js 22 have their own.

const [address, queue] = process.argv.slice(2);
const id = randomUUID(); // With it, the message is safe to send again on each connection.

const client = new Client({
  webSocketFactory: () => new WebSocket(`ws://${address}/stomp`, ["v12.stomp"]),
  reconnectDelay: 1000, // It connects again for as long as it takes.
  onWebSocketError: (event) => console.error(event.message),
  onStompError: (frame) => {
    console.error(frame.body);
    process.exit(1);
  },
  onConnect: () => {
    const destination = `/queue/${queue}`;
    const receive = (message) => {
      console.log(message.body);
      client.watchForReceipt("ack", () => client.deactivate());
      message.ack({ receipt: "ack" });
    };
    // The node sends a receipt once the change is on disk.
    client.watchForReceipt("put", () =>
      client.subscribe(destination, receive, { ack: "client-individual", "prefetch-count": "1" }),
    );
    client.publish({ destination, body: "héllo from JavaScript", headers: { receipt: "put", "idempotency-key": id } });
  },
});
client.activate();
