import jakarta.jms.*;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.jms.annotation.JmsBootstrapConfiguration;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.jms.core.JmsTemplate;

/** JMS as Qpid speaks it, against the nodes hq and shop. One run has every check, because a JVM is slow to start. */
public class JmsChecks {
    static final long PATIENCE = 45_000;
    static final BufferedReader harness = new BufferedReader(new InputStreamReader(System.in));
    static final List<Connection> open = new ArrayList<>();
    static String hq, shop;

    interface Check {
        void run() throws Exception;
    }

    public static void main(String[] args) throws Exception {
        ((ch.qos.logback.classic.Logger) org.slf4j.LoggerFactory.getLogger("ROOT")).setLevel(ch.qos.logback.classic.Level.OFF);
        hq = args[0];
        shop = args[1];
        check("bodies", JmsChecks::bodies);
        check("headers", JmsChecks::headers);
        check("order and time", JmsChecks::orderAndTime);
        check("acknowledgement", JmsChecks::acknowledgement);
        check("failing listener", JmsChecks::failingListener);
        check("transactions", JmsChecks::transactions);
        check("selectors and browsers", JmsChecks::selectorsAndBrowsers);
        check("topics", JmsChecks::topics);
        check("durable", JmsChecks::durable);
        check("shared", JmsChecks::shared);
        check("temporary", JmsChecks::temporary);
        check("refusals", JmsChecks::refusals);
        check("other protocols", JmsChecks::otherProtocols);
        check("spring through a kill", JmsChecks::springThroughAKill);
        check("plain example", () -> example.PlainJms.main(new String[] {hq, "orders"}));
        check("spring example", () -> example.SpringBoot.main(new String[] {hq, "orders"}));
        System.exit(0);
    }

    static void check(String name, Check check) throws JMSException {
        try {
            check.run();
        } catch (Exception | AssertionError failure) {
            System.out.println("FAILED " + name);
            failure.printStackTrace();
        }
        for (Connection connection : open) {
            connection.close();
        }
        open.clear();
    }

    /** Has the test do something, and returns its answer. */
    static String ask(String request) throws Exception {
        System.out.println("! " + request);
        return harness.readLine();
    }

    static void same(Object got, Object want) {
        if (!Objects.deepEquals(got, want)) {
            throw new AssertionError("got " + got + ", want " + want);
        }
    }

    static void refused(Class<? extends Exception> kind, String text, Check action) throws Exception {
        try {
            action.run();
        } catch (Exception refusal) {
            if (kind.isInstance(refusal) && refusal.getMessage().contains(text)) {
                return;
            }
            throw refusal;
        }
        throw new AssertionError("not refused: " + text);
    }

    static Connection connect(String node, String clientID) throws JMSException {
        Connection connection = new JmsConnectionFactory("amqp://" + node).createConnection();
        open.add(connection);
        if (clientID != null) {
            connection.setClientID(clientID);
        }
        connection.start();
        return connection;
    }

    static Session session(String node, int mode) throws JMSException {
        return connect(node, null).createSession(mode);
    }

    static void send(Session s, Destination to, String... texts) throws JMSException {
        try (MessageProducer producer = s.createProducer(to)) {
            for (String text : texts) {
                Message m = s.createTextMessage(text);
                m.setIntProperty("length", text.length());
                producer.send(m);
            }
        }
    }

    static Message expect(MessageConsumer consumer, String... texts) throws JMSException {
        Message last = null;
        for (String text : texts) {
            last = consumer.receive(PATIENCE);
            same(last == null ? null : last.getBody(String.class), text);
        }
        return last;
    }

    static void bodies() throws Exception {
        Session out = session(shop, Session.AUTO_ACKNOWLEDGE), in = session(hq, Session.AUTO_ACKNOWLEDGE);
        byte[] large = new byte[700_000];
        Arrays.fill(large, (byte) 0xfe);
        BytesMessage bytes = out.createBytesMessage();
        bytes.writeBytes(large);
        MapMessage map = out.createMapMessage();
        map.setChar("char", '路');
        map.setBytes("bytes", new byte[] {0, 1});
        StreamMessage stream = out.createStreamMessage();
        stream.writeShort((short) -2);
        MessageProducer producer = out.createProducer(out.createQueue("orders@hq"));
        for (Message m : List.of(out.createTextMessage("路"), out.createTextMessage(), bytes, map, stream,
                out.createObjectMessage(new ArrayList<>(List.of(1L))), out.createMessage())) {
            producer.send(m);
        }
        MessageConsumer consumer = in.createConsumer(in.createQueue("orders"));
        expect(consumer, "路");
        same(((TextMessage) consumer.receive(PATIENCE)).getText(), null);
        same(consumer.receive(PATIENCE).getBody(byte[].class), large);
        same(((MapMessage) consumer.receive(PATIENCE)).getChar("char"), '路');
        same(((StreamMessage) consumer.receive(PATIENCE)).readObject(), (short) -2);
        same(((ObjectMessage) consumer.receive(PATIENCE)).getObject(), List.of(1L));
        same(consumer.receive(PATIENCE).getClass().getSimpleName(), "JmsMessage");
        same(consumer.receiveNoWait(), null);
    }

    static void headers() throws Exception {
        Session out = session(shop, Session.AUTO_ACKNOWLEDGE), in = session(hq, Session.AUTO_ACKNOWLEDGE);
        List<Object> values = Arrays.asList(true, (byte) -1, (short) 2, 3, 4L, 5.5f, 6.5, "7", null);
        Message sent = out.createTextMessage("typed");
        for (int i = 0; i < values.size(); i++) {
            sent.setObjectProperty("p" + i, values.get(i));
        }
        sent.setJMSType("order");
        sent.setJMSCorrelationIDAsBytes(new byte[] {10});
        sent.setStringProperty("JMSXGroupID", "g");
        sent.setJMSReplyTo(out.createQueue("till"));
        out.createProducer(null).send(out.createQueue("orders@hq"), sent, DeliveryMode.PERSISTENT, 7, 3_600_000);

        Message got = expect(in.createConsumer(in.createQueue("orders"), "p0 AND p1 = -1 AND p5 > 5 AND p7 = '7' AND p8 IS NULL"
                + " AND JMSMessageID = '" + sent.getJMSMessageID() + "' AND JMSCorrelationID = '" + sent.getJMSCorrelationID() + "'"), "typed");
        for (int i = 0; i < values.size(); i++) {
            same(got.getObjectProperty("p" + i), values.get(i));
        }
        same(List.of(got.getJMSMessageID(), got.getJMSTimestamp(), got.getJMSExpiration(), got.getJMSCorrelationID()),
                List.of(sent.getJMSMessageID(), sent.getJMSTimestamp(), sent.getJMSExpiration(), sent.getJMSCorrelationID()));
        same(List.of(got.getJMSType(), got.getJMSPriority(), got.getJMSDeliveryMode(), got.getJMSRedelivered(),
                got.getStringProperty("JMSXGroupID"), got.getStringProperty("postroad_origin"), got.getJMSReplyTo()),
                List.of("order", 7, DeliveryMode.PERSISTENT, false, "g", "shop", in.createQueue("till@shop")));
    }

    static void orderAndTime() throws Exception {
        Session s = session(hq, Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = s.createProducer(s.createQueue("orders"));
        producer.send(s.createTextMessage("expired"), DeliveryMode.PERSISTENT, 9, 1);
        producer.send(s.createTextMessage("low"), DeliveryMode.NON_PERSISTENT, 1, 0);
        producer.send(s.createTextMessage("high"), DeliveryMode.PERSISTENT, 8, 0);
        producer.setDeliveryDelay(1000);
        Message delayed = s.createTextMessage("delayed");
        producer.send(delayed, DeliveryMode.PERSISTENT, 0, 0);
        expect(s.createConsumer(s.createQueue("orders")), "high", "low", "delayed");
        same(System.currentTimeMillis() >= delayed.getJMSDeliveryTime(), true);
    }

    static void acknowledgement() throws Exception {
        Session s = session(hq, Session.CLIENT_ACKNOWLEDGE);
        Queue hasty = s.createQueue("hasty");
        send(s, hasty, "a", "b", "c", "d");
        MessageConsumer consumer = s.createConsumer(hasty);
        expect(consumer, "a");
        same(s.createConsumer(hasty).receive(1500), null); // The leases outlast the queue's ack_timeout.
        s.recover();
        expect(consumer, "a").acknowledge();
        expect(consumer, "b");
        s.close();

        consumer = session(hq, Session.DUPS_OK_ACKNOWLEDGE).createConsumer(hasty);
        Set<String> got = new HashSet<>();
        for (int i = 0; i < 3; i++) {
            Message m = consumer.receive(PATIENCE);
            got.add(m.getBody(String.class) + m.getIntProperty("JMSXDeliveryCount"));
        }
        same(got, Set.of("b2", "c1", "d1"));
        same(consumer.receiveNoWait(), null);
    }

    static void failingListener() throws Exception {
        Session s = session(hq, Session.AUTO_ACKNOWLEDGE), dead = session(hq, Session.AUTO_ACKNOWLEDGE);
        send(s, s.createQueue("hasty"), "poison");
        s.createConsumer(s.createQueue("hasty")).setMessageListener(m -> {
            throw new IllegalArgumentException();
        });
        same(expect(dead.createConsumer(dead.createQueue("sys.dead")), "poison").getStringProperty("postroad_dead_queue"), "hasty@hq");
    }

    static void transactions() throws Exception {
        Session s = session(hq, Session.SESSION_TRANSACTED), till = session(shop, Session.AUTO_ACKNOWLEDGE);
        Queue orders = s.createQueue("orders"), away = s.createQueue("till@shop");
        send(s, orders, "never");
        s.rollback();
        send(s, orders, "a", "b", "c");
        s.commit();
        MessageConsumer consumer = s.createConsumer(orders);
        expect(consumer, "a", "b");
        send(s, away, "never");
        s.rollback();
        same(expect(consumer, "a", "b").getIntProperty("JMSXDeliveryCount"), 2);
        same(expect(consumer, "c").getJMSRedelivered(), false);
        send(s, away, "done");
        consumer.close();
        s.commit();
        expect(till.createConsumer(till.createQueue("till")), "done");

        String[] many = Collections.nCopies(3000, "x").toArray(String[]::new);
        send(s, orders, many);
        s.commit();
        consumer = s.createConsumer(orders);
        expect(consumer, many);
        s.commit();

        send(s, orders, "half");
        send(s, s.createQueue("small"), "fits", "does not");
        refused(TransactionRolledBackException.class, "max_messages", s::commit);
        same(consumer.receiveNoWait(), null);
        s.commit();
    }

    static void selectorsAndBrowsers() throws Exception {
        Session s = session(hq, Session.AUTO_ACKNOWLEDGE);
        Queue orders = s.createQueue("orders");
        send(s, orders, "a", "bb", "c", "dd");
        List<String> seen = new ArrayList<>();
        for (var all = s.createBrowser(orders, "length = 1").getEnumeration(); all.hasMoreElements(); ) {
            seen.add(((TextMessage) all.nextElement()).getText());
        }
        same(seen, List.of("a", "c"));
        MessageConsumer longer = s.createConsumer(orders, "length > 1");
        expect(longer, "bb", "dd");
        same(longer.receive(50), null);
        expect(s.createConsumer(orders), "a", "c");
    }

    static void topics() throws Exception {
        Session here = session(hq, Session.AUTO_ACKNOWLEDGE), there = session(shop, Session.AUTO_ACKNOWLEDGE);
        Session transacted = session(hq, Session.SESSION_TRANSACTED);
        Topic news = here.createTopic("news/local");
        MessageConsumer others = here.createConsumer(news, "length < 5", true);
        MessageConsumer all = transacted.createConsumer(here.createTopic("topic://news/+"));
        send(here, news, "own");
        send(there, news, "too long", "shop");
        same(expect(others, "shop").getJMSDestination(), news);
        same(others.receiveNoWait(), null);
        expect(all, "own", "too long");
        transacted.rollback();
        same(expect(all, "own").getJMSRedelivered(), true);
        expect(all, "too long", "shop");
        transacted.commit();
        same(all.receiveNoWait(), null);
    }

    static void durable() throws Exception {
        Session publisher = session(shop, Session.AUTO_ACKNOWLEDGE);
        Topic prices = publisher.createTopic("prices");
        Connection first = connect(hq, "ID:host-1");
        first.createSession().createDurableConsumer(prices, "my prices", "length = 1", true);
        refused(InvalidClientIDException.class, "client id", () -> connect(hq, "ID:host-1"));
        send(first.createSession(), prices, "o");
        first.close();
        send(publisher, prices, "a", "bb", "c");

        Session s = connect(hq, "ID:host-1").createSession();
        MessageConsumer consumer = s.createDurableConsumer(prices, "my prices", "length = 1", true);
        expect(consumer, "a", "c");
        consumer.close();
        send(s, prices, "before");
        consumer = s.createDurableConsumer(prices, "my prices"); // Another selector makes it anew.
        send(s, prices, "after");
        expect(consumer, "after");
        consumer.close();
        s.unsubscribe("my prices");
        refused(InvalidDestinationException.class, "no consumer group", () -> s.unsubscribe("my prices"));
    }

    static void shared() throws Exception {
        Session a = session(hq, Session.AUTO_ACKNOWLEDGE), b = session(hq, Session.AUTO_ACKNOWLEDGE);
        Topic jobs = a.createTopic("jobs");
        var got = new LinkedBlockingQueue<Message>();
        List<MessageConsumer> consumers = List.of(a.createSharedConsumer(jobs, "workers"), b.createSharedConsumer(jobs, "workers"),
                a.createSharedDurableConsumer(jobs, "workers"), b.createSharedDurableConsumer(jobs, "workers"));
        for (MessageConsumer consumer : consumers) {
            consumer.setMessageListener(got::add);
        }
        Session idle = session(hq, Session.AUTO_ACKNOWLEDGE);
        send(idle, jobs, "1", "2", "3");
        for (int i = 0; i < 6; i++) {
            Objects.requireNonNull(got.poll(PATIENCE, TimeUnit.MILLISECONDS));
        }
        refused(JMSException.class, "members", () -> idle.unsubscribe("workers"));
        for (MessageConsumer consumer : consumers) {
            consumer.close();
        }
        same(got.size(), 0);
        send(idle, jobs, "later");
        same(idle.createSharedConsumer(jobs, "workers").receiveNoWait(), null);
        try (MessageConsumer consumer = idle.createSharedDurableConsumer(jobs, "workers")) {
            expect(consumer, "later");
        }
        idle.unsubscribe("workers");
    }

    static void temporary() throws Exception {
        Session till = session(shop, Session.AUTO_ACKNOWLEDGE), service = session(hq, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer requests = service.createConsumer(service.createQueue("orders"));
        MessageConsumer nosy = till.createConsumer(till.createQueue("sys.replies"));
        for (Destination replies : List.of(till.createTemporaryQueue(), till.createTemporaryTopic(), till.createTopic("answers"))) {
            MessageConsumer consumer = till.createConsumer(replies);
            Message request = till.createTextMessage("question");
            request.setJMSReplyTo(replies);
            till.createProducer(till.createQueue("orders@hq")).send(request);
            send(service, expect(requests, "question").getJMSReplyTo(), "answer");
            expect(consumer, "answer");
        }
        TemporaryQueue left = till.createTemporaryQueue();
        send(till, left, "unread");
        same(nosy.receiveNoWait(), null);
        Session other = session(shop, Session.AUTO_ACKNOWLEDGE);
        refused(JMSSecurityException.class, "private", () -> other.createConsumer(other.createQueue(left.getQueueName())));
        left.delete();
        same(ask("depth of sys.replies at shop"), "0");
    }

    static void refusals() throws Exception {
        Session s = session(hq, Session.AUTO_ACKNOWLEDGE);
        refused(InvalidDestinationException.class, "did you mean", () -> s.createProducer(s.createQueue("order")));
        refused(InvalidDestinationException.class, "unknown queue", () -> s.createConsumer(s.createQueue("order")));
        refused(JMSException.class, "max_message_size", () -> send(s, s.createQueue("orders"), "x".repeat(2 << 20)));
        send(s, s.createQueue("small"), "fits");
        refused(ResourceAllocationException.class, "full", () -> send(s, s.createQueue("small"), "does not"));
    }

    static void otherProtocols() throws Exception {
        Session s = session(hq, Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = s.createConsumer(s.createQueue("orders"));
        ask("put a text, bytes, a file and a group");
        same(expect(consumer, "路").getIntProperty("amount"), 150);
        same(consumer.receive(PATIENCE).getBody(byte[].class), new byte[] {-1});
        BytesMessage file = (BytesMessage) consumer.receive(PATIENCE);
        same(List.of(file.getStringProperty("postroad_file"), file.getBodyLength()), List.of("big.txt", 3_000_000L));
        Message last = expect(consumer, "one", "two");
        same(last.getLongProperty("postroad_group_index"), 2L);
        last.acknowledge();
        consumer.close();

        Message request = s.createTextMessage("héllo");
        request.setLongProperty("amount", 7);
        request.setJMSReplyTo(s.createTemporaryQueue());
        s.createProducer(s.createQueue("questions")).send(request, DeliveryMode.PERSISTENT, 8, 0);
        ask("answer with the Go client");
        Message reply = expect(s.createConsumer(request.getJMSReplyTo()), "héllo 7");
        same(List.of(reply.getJMSCorrelationID(), reply.getJMSPriority()), List.of(request.getJMSMessageID(), 8));

        Session service = session(hq, Session.AUTO_ACKNOWLEDGE);
        service.createConsumer(service.createQueue("queue:///questions")).setMessageListener(question -> {
            try {
                Message answer = service.createTextMessage("no " + question.getBody(String.class));
                answer.setJMSCorrelationID(question.getJMSMessageID());
                service.createProducer(question.getJMSReplyTo()).send(answer);
            } catch (JMSException failure) {
                failure.printStackTrace();
            }
        });
        same(ask("request with the command line"), "no tea");
    }

    public static class Relay {
        @JmsListener(destination = "orders")
        public void passOn(TextMessage m, Session s) throws JMSException {
            send(s, s.createQueue("till@shop"), m.getText());
        }
    }

    /** A listener at hq passes on in transactions what a template sends at shop, and both nodes are killed midway. */
    static void springThroughAKill() throws Exception {
        final int count = 60;
        String options = ")?failover.maxReconnectDelay=200";
        var containers = new DefaultJmsListenerContainerFactory();
        containers.setConnectionFactory(new JmsConnectionFactory("failover:(amqp://" + hq + options));
        containers.setSessionTransacted(true);
        containers.setRecoveryInterval(100L);
        var spring = new AnnotationConfigApplicationContext();
        spring.registerBean("jmsListenerContainerFactory", DefaultJmsListenerContainerFactory.class, () -> containers);
        spring.register(JmsBootstrapConfiguration.class, Relay.class);
        spring.refresh();
        JmsTemplate template = new JmsTemplate(new JmsConnectionFactory("failover:(amqp://" + shop + options));
        template.setReceiveTimeout(PATIENCE);
        for (int i = 0; i < count; i++) {
            String id = "spring-" + i;
            template.convertAndSend("orders@hq", id, m -> {
                m.setStringProperty("postroad_id", id);
                return m;
            });
            if (i == count / 2) {
                System.out.println("! kill");
            }
        }
        harness.readLine();
        Set<Object> got = new HashSet<>();
        while (got.size() < count) {
            same(got.add(Objects.requireNonNull(template.receiveAndConvert("till"))), true);
        }
        spring.close();
        template.setReceiveTimeout(JmsTemplate.RECEIVE_TIMEOUT_NO_WAIT);
        same(template.receive("till"), null);
    }
}
