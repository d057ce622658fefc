// Puts a message and gets it back with @stomp/stompjs, over the WebSocket of the node's http listener.
//
//     npm ci && node stomp.js 127.0.0.1:7402 orders
import { Client } from "@stomp/stompjs";
import { WebSocket } from "ws"; // Browsers and Node.js 22 have their own.

const [address, queue] = process.argv.slice(2);
const fail = (why) => {
  console.error(why);
  process.exit(1);
};

const client = new Client({
  webSocketFactory: () => new WebSocket(`ws://${address}/stomp`, ["v12.stomp"]),
  onStompError: (frame) => fail(frame.body),
  onWebSocketError: (event) => fail(event.message),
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
    client.publish({ destination, body: "héllo from JavaScript", headers: { receipt: "put" } });
  },
});
client.activate();
