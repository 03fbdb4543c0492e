import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** On Kafka Streams' processor API, with large producer batches. */
public class Stage extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    private KeyValueStore<byte[], byte[]> rows;

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        super.init(context);
        rows = context.getStateStore("rows");
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        rows.get(record.key());
        rows.put(record.key(), record.value());
        context().forward(record);
    }

    public static void main(String[] arguments) {
        var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("rows"), Serdes.ByteArray(), Serdes.ByteArray());
        var topology = new Topology()
                .addSource("input", System.getenv("INPUT"))
                .addProcessor("stage", Stage::new, "input")
                .addStateStore(store, "stage")
                .addSink("output", System.getenv("OUTPUT"), "stage");
        var settings = Map.of(
                "application.id", System.getenv("PREFIX") + ".app",
                "bootstrap.servers", System.getenv("BOOTSTRAP"),
                "state.dir", System.getenv("STATE"),
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.ByteArraySerde.class,
                "default.value.serde", Serdes.ByteArraySerde.class,
                "producer.batch.size", 256 * 1024,
                "producer.compression.type", "lz4");
        new KafkaStreams(topology, new StreamsConfig(settings)).start();
    }
}
