package example;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Puts a message and gets it back with JMS.
 *
 * <pre>java -cp 'target/lib/*' example.PlainJms 127.0.0.1:5672 orders</pre>
 */
public class PlainJms {
    public static void main(String[] args) {
        // With failover: the client connects again by itself, for as long as it takes.
        ConnectionFactory factory = new JmsConnectionFactory("failover:(amqp://" + args[0] + ")");
        try (JMSContext context = factory.createContext()) {
            Queue queue = context.createQueue(args[1]);
            // send returns once the message is on disk.
            context.createProducer().setProperty("amount", 150).send(queue, "héllo from JMS");
            System.out.println(context.createConsumer(queue, "amount > 100").receiveBody(String.class));
        }
    }
}
