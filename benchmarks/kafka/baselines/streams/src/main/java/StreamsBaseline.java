import java.util.Properties;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.AutoOffsetReset;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.TimestampExtractor;
import org.apache.kafka.streams.state.Stores;

/** The job in Kafka Streams. Arguments: BOOTSTRAP SOURCE APP (tuned | defaults). */
public final class StreamsBaseline {
    public static void main(String[] arguments) {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", arguments[0]);
        properties.put("application.id", arguments[2]);
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("state.dir", "state");
        if (arguments[3].equals("tuned")) {
            properties.put("commit.interval.ms", 1000);
            properties.put("producer.batch.size", 512 << 10);
            properties.put("producer.linger.ms", 100);
        }
        KafkaStreams streams = new KafkaStreams(buildTopology(arguments[1], arguments[2]), properties);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    /** The cache is on for models, which are rewritten often, and off for pending events, which are not. */
    private static Topology buildTopology(String source, String app) {
        TimestampExtractor eventTime = (record, partitionTime) -> ((Event) record.value()).ts();
        var models = Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore("models"), Serdes.String(), Serdes.ByteArray());
        var pendingEvents = Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore("pending-events"), Serdes.Long(), Serdes.ByteArray());
        return new Topology()
                .addSource(AutoOffsetReset.earliest(), "inputs", eventTime,
                        new StringDeserializer(), new Event.EventDeserializer(), source + ".features", source + ".labels")
                .addProcessor("classify", ClassifyProcessor::new, "inputs")
                .addStateStore(models.withCachingEnabled(), "classify")
                .addStateStore(pendingEvents, "classify")
                .addSink("predictions", app + ".predictions",
                        new StringSerializer(), new ByteArraySerializer(), "classify");
    }
}
