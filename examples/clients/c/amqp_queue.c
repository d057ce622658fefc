// Puts a message and gets it back with Qpid Proton.
//
//     cc amqp_queue.c -o amqp_queue -lqpid-proton && ./amqp_queue 127.0.0.1:5672 orders
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <proton/condition.h>
#include <proton/connection.h>
#include <proton/delivery.h>
#include <proton/link.h>
#include <proton/message.h>
#include <proton/proactor.h>
#include <proton/session.h>
#include <proton/transport.h>

static const char *queue;

static void check(pn_condition_t *condition) {
  if (pn_condition_is_set(condition)) {
    fprintf(stderr, "%s\n", pn_condition_get_description(condition));
    exit(1);
  }
}

static void put(pn_session_t *session) {
  const char *text = "héllo from C";
  pn_link_t *sender = pn_sender(session, "put");
  pn_terminus_set_address(pn_link_target(sender), queue);
  pn_link_open(sender);

  pn_message_t *message = pn_message();
  pn_message_set_durable(message, true); // Without it, AMQP keeps a message in memory only.
  pn_data_put_string(pn_message_body(message), pn_bytes(strlen(text), text));
  pn_delivery(sender, pn_dtag("1", 1));
  pn_message_send(message, sender, NULL);
  pn_message_free(message);
}

static void ask(pn_session_t *session) {
  pn_link_t *receiver = pn_receiver(session, "get");
  pn_terminus_set_address(pn_link_source(receiver), queue);
  pn_link_open(receiver);
  pn_link_flow(receiver, 1);
}

static void take(pn_delivery_t *delivery) {
  size_t size = pn_delivery_pending(delivery);
  char *bytes = malloc(size);
  pn_message_t *message = pn_message();
  if (!bytes || pn_link_recv(pn_delivery_link(delivery), bytes, size) < 0 || pn_message_decode(message, bytes, size)) {
    fprintf(stderr, "the message cannot be read\n");
    exit(1);
  }
  pn_data_next(pn_message_body(message));
  pn_bytes_t text = pn_data_get_bytes(pn_message_body(message));
  printf("%.*s\n", (int)text.size, text.start);
  pn_message_free(message);
  free(bytes);
  pn_delivery_update(delivery, PN_ACCEPTED);
  pn_delivery_settle(delivery);
}

// Returns false once the connection has ended.
static bool handle(pn_event_t *event) {
  pn_connection_t *connection = pn_event_connection(event);
  pn_delivery_t *delivery = pn_event_delivery(event);
  switch (pn_event_type(event)) {
  case PN_CONNECTION_INIT: {
    pn_session_t *session = pn_session(connection);
    pn_connection_open(connection);
    pn_session_open(session);
    put(session);
    break;
  }
  case PN_DELIVERY:
    if (pn_link_is_sender(pn_event_link(event))) { // Unless it was refused, the message is on disk.
      check(pn_disposition_condition(pn_delivery_remote(delivery)));
      pn_delivery_settle(delivery);
      ask(pn_event_session(event));
    } else if (!pn_delivery_partial(delivery)) {
      take(delivery);
      pn_connection_close(connection);
    }
    break;
  case PN_LINK_REMOTE_CLOSE:
    check(pn_link_remote_condition(pn_event_link(event)));
    break;
  case PN_CONNECTION_REMOTE_CLOSE:
    check(pn_connection_remote_condition(connection));
    break;
  case PN_TRANSPORT_CLOSED:
    check(pn_transport_condition(pn_event_transport(event)));
    return false;
  default:
    break;
  }
  return true;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "give the node's amqp address and a queue\n");
    return 2;
  }
  queue = argv[2];
  pn_proactor_t *proactor = pn_proactor();
  pn_proactor_connect2(proactor, NULL, NULL, argv[1]);
  for (bool open = true; open;) {
    pn_event_batch_t *events = pn_proactor_wait(proactor);
    for (pn_event_t *event; (event = pn_event_batch_next(events));) {
      open = handle(event) && open;
    }
    pn_proactor_done(proactor, events);
  }
  pn_proactor_free(proactor);
  return 0;
}
