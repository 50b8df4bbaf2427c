import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** The copier of clients_test.go. Arguments: the broker, and its certificate or an empty string. */
public class Copier {
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    static final Map<String, Object> common = new HashMap<>();

    public static void main(String[] args) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        common.put("bootstrap.servers", args[0]);
        if (!args[1].isEmpty()) {
            common.putAll(Map.of("security.protocol", "SASL_SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", args[1],
                "sasl.mechanism", "SCRAM-SHA-512",
                "sasl.jaas.config", "org.apache.kafka.common.security.scram.ScramLoginModule required username=ada password=secret;"));
        }
        for (String codec : CODECS) {
            try (var producer = producer("compression.type", codec)) {
                for (int i = 0; i < 100; i++) producer.send(new ProducerRecord<>("in", "k" + i, codec + "-" + i + "-" + "x".repeat(500)));
            }
        }
        try (var producer = producer("transactional.id", "copier"); var consumer = consumer("copier", "in")) {
            producer.initTransactions();
            producer.beginTransaction();
            for (int partition = 0; partition < 3; partition++) producer.send(new ProducerRecord<>("out", partition, null, "aborted"));
            producer.flush();
            producer.abortTransaction();

            producer.beginTransaction();
            var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
            for (var record : readAll(consumer)) {
                producer.send(new ProducerRecord<>("out", record.key(), record.value()));
                offsets.put(new TopicPartition("in", record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
        }
        try (var consumer = consumer("reader", "out")) {
            readAll(consumer).forEach(record -> System.out.println(record.value()));
        }
    }

    static KafkaProducer<String, String> producer(String setting, String value) {
        var settings = new HashMap<>(common);
        settings.put(setting, value);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(String group, String topic) {
        var settings = new HashMap<>(common);
        settings.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest", "enable.auto.commit", false, "isolation.level", "read_committed"));
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    static List<ConsumerRecord<String, String>> readAll(KafkaConsumer<String, String> consumer) {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        while (records.size() < 100 * CODECS.size()) consumer.poll(Duration.ofSeconds(1)).forEach(records::add);
        return records;
    }
}
