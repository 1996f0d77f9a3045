import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.kafka.common.serialization.Deserializer;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessageUnpacker;
import org.msgpack.core.buffer.ArrayBufferInput;

/** A feature record, or a label record if x is null. */
record Event(long id, long ts, double[] x, int y) {

    /** Reuses one unpacker, and identifies each field by its first letter. */
    static final class EventDeserializer implements Deserializer<Event> {
        private final ArrayBufferInput input = new ArrayBufferInput(new byte[0]);
        private final MessageUnpacker unpacker = MessagePack.newDefaultUnpacker(input);
        private final byte[] name = new byte[8];

        @Override
        public Event deserialize(String topic, byte[] value) {
            try {
                input.reset(value);
                unpacker.reset(input);
                return readEvent();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        private Event readEvent() throws IOException {
            long id = 0;
            long ts = 0;
            double[] x = null;
            int y = 0;
            for (int fields = unpacker.unpackMapHeader(); fields > 0; fields--) {
                unpacker.readPayload(name, 0, unpacker.unpackRawStringHeader());
                switch (name[0]) {
                    case 'i' -> id = unpacker.unpackLong();
                    case 't' -> ts = unpacker.unpackLong();
                    case 'y' -> y = unpacker.unpackInt();
                    default -> {
                        x = new double[unpacker.unpackArrayHeader()];
                        for (int i = 0; i < x.length; i++) {
                            x[i] = unpacker.unpackDouble();
                        }
                    }
                }
            }
            return new Event(id, ts, x, y);
        }
    }
}
