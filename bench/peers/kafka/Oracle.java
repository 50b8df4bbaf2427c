import static java.time.Duration.ofMillis;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Random;
import java.util.function.BiFunction;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.TestOutputTopic;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;
import org.apache.kafka.streams.state.Stores;

/**
 * Runs seeded random inputs through Kafka Streams' test driver and prints each case with what came out, one JSON line
 * a case. Usage: SEED CASES_PER_TOPOLOGY STEPS. The format is described in test/conformance/README.md.
 */
public final class Oracle {
  private static final Serde<String> TEXT = Serdes.String();
  private static final long EPOCH = 1_000_000;
  private static final ValueJoiner<String, String, String> PAIR = (l, r) -> (l == null ? "-" : l) + "|" + (r == null ? "-" : r);

  /** A topology's window and grace period, in milliseconds. */
  record Params(long size, long advance, long grace) {}

  /** What a topology's input may hold. */
  enum Input { ONE_STREAM, ONE_TABLE, STREAM_AND_TABLE, STREAM_AND_HISTORY, TWO_TABLES, TWO_STREAMS }

  record Topology(String compare, Input input, BiFunction<StreamsBuilder, Params, KStream<String, String>> define) {}

  record Step(String topic, String key, String value, long time, List<List<Object>> out) {}

  record Case(String topology, Params params, String compare, List<Step> steps) {}

  private static Map<String, Topology> topologies() {
    Map<String, Topology> t = new LinkedHashMap<>();
    t.put("stateless", new Topology("records", Input.ONE_STREAM, (b, p) -> stream(b, "a").filter((k, v) -> num(v) % 3 != 0)
        .flatMapValues(v -> List.of(v, "" + num(v) * 2)).map((k, v) -> KeyValue.pair(v, k))));
    t.put("count", new Topology("records", Input.ONE_STREAM, (b, p) -> stream(b, "a").groupByKey().count().toStream().mapValues(Oracle::text)));
    t.put("regroup-sum", new Topology("records", Input.ONE_STREAM, (b, p) -> stream(b, "a").groupBy((k, v) -> "g" + num(v) % 3).reduce(Oracle::sum).toStream()));
    t.put("table-filter", new Topology("table", Input.ONE_TABLE, (b, p) -> table(b, "a").filter((k, v) -> num(v) % 2 == 0).mapValues(v -> v + "!").toStream()));
    t.put("table-regroup", new Topology("table", Input.ONE_TABLE, (b, p) -> table(b, "a").groupBy((k, v) -> KeyValue.pair("g" + num(v) % 3, v))
        .reduce(Oracle::sum, (total, v) -> "" + (num(total) - num(v))).toStream()));
    t.put("cogroup", new Topology("records", Input.TWO_STREAMS, (b, p) -> stream(b, "a").groupByKey().<String>cogroup((k, v, total) -> sum(total, v))
        .cogroup(stream(b, "b").groupByKey(), (k, v, total) -> "" + (num(total) - num(v))).aggregate(() -> "0").toStream()));

    Map<String, BiFunction<KGroupedStream<String, String>, Params, KTable<Windowed<String>, String>>> windows = new LinkedHashMap<>();
    windows.put("tumbling", (g, p) -> g.windowedBy(TimeWindows.ofSizeAndGrace(ofMillis(p.size), ofMillis(p.grace))).reduce(Oracle::sum, Materialized.with(TEXT, TEXT)));
    windows.put("hopping", (g, p) -> g.windowedBy(TimeWindows.ofSizeAndGrace(ofMillis(p.size), ofMillis(p.grace)).advanceBy(ofMillis(p.advance))).reduce(Oracle::sum, Materialized.with(TEXT, TEXT)));
    windows.put("sliding", (g, p) -> g.windowedBy(SlidingWindows.ofTimeDifferenceAndGrace(ofMillis(p.size), ofMillis(p.grace))).reduce(Oracle::sum, Materialized.with(TEXT, TEXT)));
    windows.put("session", (g, p) -> g.windowedBy(SessionWindows.ofInactivityGapAndGrace(ofMillis(p.advance), ofMillis(p.grace))).reduce(Oracle::sum, Materialized.with(TEXT, TEXT)));
    windows.forEach((name, window) -> {
      t.put(name, new Topology("table", Input.ONE_STREAM, (b, p) -> label(window.apply(stream(b, "a").groupByKey(), p))));
      t.put(name + "-final", new Topology("overall", Input.ONE_STREAM, (b, p) -> label(window.apply(stream(b, "a").groupByKey(), p)
          .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))).filter((k, v) -> v != null)));
    });

    t.put("stream-stream-inner", new Topology("records", Input.TWO_STREAMS, (b, p) -> stream(b, "a").join(stream(b, "b"), PAIR, within(p))));
    t.put("stream-stream-left", new Topology("overall", Input.TWO_STREAMS, (b, p) -> stream(b, "a").leftJoin(stream(b, "b"), PAIR, within(p))));
    t.put("stream-stream-outer", new Topology("overall", Input.TWO_STREAMS, (b, p) -> stream(b, "a").outerJoin(stream(b, "b"), PAIR, within(p))));
    t.put("stream-table-inner", new Topology("records", Input.STREAM_AND_TABLE, (b, p) -> stream(b, "a").join(table(b, "b"), PAIR)));
    t.put("stream-table-left", new Topology("records", Input.STREAM_AND_TABLE, (b, p) -> stream(b, "a").leftJoin(table(b, "b"), PAIR)));
    t.put("stream-global-left", new Topology("records", Input.STREAM_AND_TABLE, (b, p) -> stream(b, "a").leftJoin(b.<String, String>globalTable("b"), (k, v) -> reference(v), PAIR)));
    t.put("stream-versioned-left", new Topology("records", Input.STREAM_AND_HISTORY, (b, p) -> stream(b, "a")
        .leftJoin(b.table("b", Materialized.<String, String>as(Stores.persistentVersionedKeyValueStore("history", ofMillis(3_600_000)))), PAIR)));
    t.put("table-table-inner", new Topology("table", Input.TWO_TABLES, (b, p) -> table(b, "a").join(table(b, "b"), PAIR).toStream()));
    t.put("table-table-left", new Topology("table", Input.TWO_TABLES, (b, p) -> table(b, "a").leftJoin(table(b, "b"), PAIR).toStream()));
    t.put("table-table-outer", new Topology("table", Input.TWO_TABLES, (b, p) -> table(b, "a").outerJoin(table(b, "b"), PAIR).toStream()));
    t.put("foreign-key-inner", new Topology("table", Input.TWO_TABLES, (b, p) -> table(b, "a").join(table(b, "b"), Oracle::reference, PAIR).toStream()));
    t.put("foreign-key-left", new Topology("table", Input.TWO_TABLES, (b, p) -> table(b, "a").leftJoin(table(b, "b"), Oracle::reference, PAIR).toStream()));
    return t;
  }

  public static void main(String[] args) {
    Random random = new Random(Long.parseLong(args[0]));
    topologies().forEach((name, topology) -> {
      for (int i = 0; i < Integer.parseInt(args[1]); i++) {
        long advance = 2 + random.nextInt(9);
        Params params = new Params(advance + random.nextInt(20), advance, random.nextInt(3) * random.nextInt(12));
        List<Step> steps = input(name, topology.input, params, random, Integer.parseInt(args[2]));
        run(topology, params, steps);
        System.out.println(new String(Model.encode(new Case(name, params, topology.compare, steps))));
      }
    });
  }

  /** Only tumbling and hopping windows get records later than the grace period. */
  private static List<Step> input(String name, Input kind, Params params, Random random, int count) {
    boolean late = name.startsWith("tumbling") || name.startsWith("hopping");
    long disorder = late ? params.grace + 2 * params.size : kind == Input.STREAM_AND_HISTORY ? 30 : params.grace;
    boolean two = kind != Input.ONE_STREAM && kind != Input.ONE_TABLE;
    List<Step> steps = new ArrayList<>();
    long now = EPOCH;
    for (int i = 0; i < count; i++) {
      now += random.nextInt(10) == 0 ? random.nextInt(40) : random.nextInt(4);
      String topic = two && random.nextBoolean() ? "b" : "a";
      boolean table = kind == Input.ONE_TABLE || kind == Input.TWO_TABLES || topic.equals("b") && kind != Input.TWO_STREAMS;
      String value = table && random.nextInt(5) == 0 ? null : "" + (1 + random.nextInt(99));
      long time = random.nextInt(3) == 0 ? now - random.nextLong(disorder + 1) : now;
      steps.add(new Step(topic, "k" + random.nextInt(4), value, time, new ArrayList<>()));
    }
    for (int i = 1; i <= 2; i++) {
      steps.add(new Step("a", "end", "1", now + 10_000 * i, new ArrayList<>()));
      if (two) steps.add(new Step("b", "end", "1", now + 10_000 * i, new ArrayList<>()));
    }
    return steps;
  }

  private static void run(Topology topology, Params params, List<Step> steps) {
    Properties config = new Properties();
    config.put("default.key.serde", Serdes.StringSerde.class);
    config.put("default.value.serde", Serdes.StringSerde.class);
    config.put("dsl.store.suppliers.class", BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
    config.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 0L);
    StreamsBuilder builder = new StreamsBuilder();
    topology.define.apply(builder, params).to("out");
    try (TopologyTestDriver driver = new TopologyTestDriver(builder.build(), config)) {
      TestOutputTopic<String, String> out = driver.createOutputTopic("out", TEXT.deserializer(), TEXT.deserializer());
      for (Step step : steps) {
        driver.createInputTopic(step.topic, TEXT.serializer(), TEXT.serializer()).pipeInput(step.key, step.value, step.time);
        out.readRecordsToList().stream().filter(r -> !r.key().startsWith("end"))
            .forEach(r -> step.out.add(Arrays.asList(r.key(), r.value(), r.timestamp())));
      }
    }
  }

  private static KStream<String, String> stream(StreamsBuilder b, String topic) { return b.stream(topic); }
  private static KTable<String, String> table(StreamsBuilder b, String topic) { return b.table(topic, Materialized.as(topic + "-table")); }
  private static JoinWindows within(Params p) { return JoinWindows.ofTimeDifferenceAndGrace(ofMillis(p.size), ofMillis(p.grace)).before(ofMillis(p.advance)); }
  private static long num(String value) { return Long.parseLong(value); }
  private static String text(Long count) { return count.toString(); }
  private static String sum(String a, String b) { return "" + (num(a) + num(b)); }
  private static String reference(String value) { return "k" + num(value) % 5; }

  private static KStream<String, String> label(KTable<Windowed<String>, String> table) {
    return table.toStream((w, v) -> w.key() + "@" + w.window().start() + "-" + w.window().end());
  }
}
