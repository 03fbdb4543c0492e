import java.io.File;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A core in Java, on Apache's kafka-clients and avro alone: it signs one order and waits for its outcome.
 *
 * <p>java -cp 'libs/*' Core.java BOOTSTRAP ISPB KEY_FILE SCHEMA_FOLDER
 */
public class Core {
    public static void main(String[] arguments) throws Exception {
        String bootstrap = arguments[0], ispb = arguments[1], orderId = UUID.randomUUID().toString();
        Map<String, Schema> schemas = new HashMap<>();
        for (String name : List.of("orders", "settled", "rejected")) {
            schemas.put(name, new Schema.Parser().parse(new File(arguments[3], name + ".avsc")));
        }

        Schema orders = schemas.get("orders");
        GenericRecord payment = new GenericRecordBuilder(orders.getField("transfer").schema().getTypes().get(0))
                .set("amount_cents", 1250L)
                .set("payer_name", "Cliente de Exemplo")
                .set("payer_document", "00000000191")
                .set("payer_account", "0012345")
                .set("receiver_ispb", "99999004")
                .set("receiver_document", "12345678909")
                .set("receiver_account", "0098765")
                .build();
        GenericRecord order = new GenericRecordBuilder(orders)
                .set("lane", ispb)
                .set("client_id", "core")
                .set("order_id", orderId)
                .set("issued_at", System.currentTimeMillis())
                .set("transfer", payment)
                .build();
        ByteBuffer encoded = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), orders).encode(order);
        byte[] value = new byte[encoded.remaining()];
        encoded.get(value);

        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(bytes(Files.readString(Path.of(arguments[2])).strip()), "HmacSHA256"));
        var record = new ProducerRecord<>("pix." + ispb + ".orders", bytes(orderId), value);
        record.headers()
                .add("cabine-client", bytes("core"))
                .add("cabine-key", bytes("1"))
                .add("cabine-signature", bytes(HexFormat.of().formatHex(mac.doFinal(value))));
        Map<String, Object> writing = Map.of("bootstrap.servers", bootstrap);
        try (var producer = new KafkaProducer<>(writing, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.send(record).get();
        }

        // A real core keeps one group, and stores each operation_id together with its posting.
        Map<String, Object> reading = Map.of("bootstrap.servers", bootstrap, "group.id", orderId,
                "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(reading, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of("pix." + ispb + ".settled", "pix." + ispb + ".rejected"));
            for (int second = 0; second < 60; second++) {
                for (var message : consumer.poll(Duration.ofSeconds(1))) {
                    String state = message.topic().substring(message.topic().lastIndexOf('.') + 1);
                    GenericRecord outcome =
                            new BinaryMessageDecoder<GenericRecord>(GenericData.get(), schemas.get(state)).decode(message.value());
                    if (orderId.equals(String.valueOf(outcome.get("order_id")))) {
                        System.out.println(state + " " + outcome.get("end_to_end_id") + " " + outcome.get("amount_cents"));
                        return;
                    }
                }
            }
        }
        System.out.println("No outcome yet: keep the customer's hold.");
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
