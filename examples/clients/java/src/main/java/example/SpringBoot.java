package example;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;

/**
 * Serves a queue with a listener, and asks it a question with JmsTemplate.
 *
 * <pre>java -cp 'target/lib/*' example.SpringBoot 127.0.0.1:5672 orders</pre>
 */
@SpringBootApplication
public class SpringBoot {
    /** This bean is all that a program changes to move to Postroad. */
    @Bean
    ConnectionFactory connectionFactory(@Value("${address}") String address) {
        return new JmsConnectionFactory("failover:(amqp://" + address + ")");
    }

    /** The reply is sent in the same transaction that removes the request. */
    @JmsListener(destination = "${queue}")
    String greet(String name) {
        return "héllo from " + name;
    }

    public static void main(String[] args) throws JMSException {
        try (var application = SpringApplication.run(SpringBoot.class, "--address=" + args[0], "--queue=" + args[1],
                "--spring.main.banner-mode=off", "--logging.level.root=warn")) {
            var reply = application.getBean(JmsTemplate.class)
                    .sendAndReceive(args[1], session -> session.createTextMessage("Spring"));
            System.out.println(reply.getBody(String.class));
        }
    }
}
