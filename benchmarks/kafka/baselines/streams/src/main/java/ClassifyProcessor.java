import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.msgpack.core.MessageBufferPacker;
import org.msgpack.core.MessagePack;

/** Joins by id, and runs one scaled logistic regression for each key. */
final class ClassifyProcessor extends ContextualProcessor<String, Event, String, byte[]> {
    private static final double LEARNING_RATE = 0.01;
    // A model is these three numbers, then a weight, a mean and a sum of squares for each feature.
    private static final int EVENT_COUNT = 0, LABEL_COUNT = 1, BIAS = 2, HEADER_LENGTH = 3;

    private final MessageBufferPacker packer = MessagePack.newDefaultBufferPacker();
    private KeyValueStore<String, byte[]> models;
    private KeyValueStore<Long, byte[]> pendingEvents;

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
        super.init(context);
        models = context.getStateStore("models");
        pendingEvents = context.getStateStore("pending-events");
    }

    /** Inputs are merged by timestamp, so a label never precedes its feature. */
    @Override
    public void process(Record<String, Event> record) {
        Event event = record.value();
        if (event.x() != null) {
            byte[] stored = models.get(record.key());
            double[] model = stored == null ? new double[HEADER_LENGTH + 3 * event.x().length] : decodeDoubles(stored);
            double[] scaled = scaleFeatures(model, event.x());
            pendingEvents.put(event.id(), encodeDoubles(scaled));
            models.put(record.key(), encodeDoubles(model));
            context().forward(record.withValue(packPrediction(record, model, predictProbability(model, scaled))));
        } else {
            byte[] scaled = pendingEvents.delete(event.id());
            if (scaled != null) {
                double[] model = decodeDoubles(models.get(record.key()));
                updateWeights(model, decodeDoubles(scaled), event.y());
                models.put(record.key(), encodeDoubles(model));
            }
        }
    }

    private static double[] scaleFeatures(double[] model, double[] x) {
        double eventCount = ++model[EVENT_COUNT];
        double[] scaled = new double[x.length];
        for (int i = 0; i < x.length; i++) {
            int mean = HEADER_LENGTH + 3 * i + 1, squares = mean + 1;
            double step = x[i] - model[mean];
            model[mean] += step / eventCount;
            model[squares] += step * (x[i] - model[mean]);
            scaled[i] = model[squares] > 0 ? (x[i] - model[mean]) / Math.sqrt(model[squares] / eventCount) : 0;
        }
        return scaled;
    }

    private static double predictProbability(double[] model, double[] scaled) {
        double score = model[BIAS];
        for (int i = 0; i < scaled.length; i++) {
            score += model[HEADER_LENGTH + 3 * i] * scaled[i];
        }
        return 1 / (1 + Math.exp(-score));
    }

    private static void updateWeights(double[] model, double[] scaled, int y) {
        double step = LEARNING_RATE * (y - predictProbability(model, scaled));
        for (int i = 0; i < scaled.length; i++) {
            model[HEADER_LENGTH + 3 * i] += step * scaled[i];
        }
        model[BIAS] += step;
        model[LABEL_COUNT]++;
    }

    private byte[] packPrediction(Record<String, Event> record, double[] model, double positive) {
        try {
            packer.clear();
            packer.packMapHeader(7);
            packer.packString("id").packLong(record.value().id());
            packer.packString("key").packString(record.key());
            packer.packString("ts").packLong(record.value().ts());
            packer.packString("y").packInt(positive > 0.5 ? 1 : 0);
            packer.packString("p").packDouble(Math.max(positive, 1 - positive));
            packer.packString("proba").packMapHeader(2);
            packer.packString("0").packDouble(1 - positive).packString("1").packDouble(positive);
            packer.packString("n").packLong((long) model[LABEL_COUNT]);
            return packer.toByteArray();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static double[] decodeDoubles(byte[] bytes) {
        double[] numbers = new double[bytes.length / Double.BYTES];
        ByteBuffer.wrap(bytes).asDoubleBuffer().get(numbers);
        return numbers;
    }

    private static byte[] encodeDoubles(double[] numbers) {
        ByteBuffer buffer = ByteBuffer.allocate(numbers.length * Double.BYTES);
        buffer.asDoubleBuffer().put(numbers);
        return buffer.array();
    }
}
