import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** Reads lines of a reader's schema, a tab and a writer's schema, and prints Apache Avro's verdict on each. */
public class AvroOracle {
  public static void main(String[] args) throws Exception {
    StringBuilder verdicts = new StringBuilder();
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines()
        .forEach(line -> verdicts.append(verdict(line.split("\t"))).append('\n'));
    System.out.print(verdicts);
  }

  static String verdict(String[] pair) {
    Schema reader, writer;
    try {
      reader = new Schema.Parser().parse(pair[0]);
      writer = new Schema.Parser().parse(pair[1]);
    } catch (RuntimeException e) {
      return "INVALID";
    }
    try {
      return SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getType().name();
    } catch (AvroRuntimeException e) { // a field that matches two of the writer's
      return "INCOMPATIBLE";
    }
  }
}
