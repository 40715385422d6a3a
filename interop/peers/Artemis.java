import java.nio.file.Path;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Runs Artemis from broker.xml and broker.properties in the working directory, until killed. */
public final class Artemis {
    public static void main(String[] args) throws Exception {
        EmbeddedActiveMQ broker = new EmbeddedActiveMQ();
        broker.setConfigResourcePath(Path.of("broker.xml").toUri().toString());
        broker.setPropertiesResourcePath(Path.of("broker.properties").toAbsolutePath().toString());
        broker.start();
        Thread.currentThread().join();
    }
}
