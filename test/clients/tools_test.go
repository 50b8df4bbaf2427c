//go:build external

package clients_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// tools returns what runs one of Kafka's tools, and gives its output with single spaces.
func tools(t *testing.T, s *server) func(input, class, args string) string {
	return func(input, class, args string) string {
		t.Helper()
		output := run(t, input, append([]string{"../../bench/peers/run", "tool", class}, strings.Fields(strings.Replace(args, "@", "--bootstrap-server "+s.address, 1))...)...)
		return strings.Join(strings.Fields(output), " ")
	}
}

func TestTopicAndConfigTools(t *testing.T) {
	t.Parallel()
	tool := tools(t, startServer(t, false))
	require.Contains(t, tool("", "TopicCommand", "@ --create --topic made --partitions 2 --config retention.ms=60000"), "Created topic made")
	tool("", "TopicCommand", "@ --alter --topic made --partitions 4")
	tool("", "ConfigCommand", "@ --alter --topic made --add-config cleanup.policy=[compact,delete] --delete-config retention.ms")
	require.Contains(t, tool("", "ConfigCommand", "@ --describe --topic made"), "cleanup.policy=compact,delete")
	require.Contains(t, tool("", "TopicCommand", "@ --describe --topic made"), "PartitionCount: 4 ReplicationFactor: 1 Configs: cleanup.policy=compact,delete Topic")
	require.Contains(t, tool("", "ConfigCommand", "@ --describe --broker 0 --all"), "num.partitions=1")
	require.Contains(t, tool("", "ConfigCommand", "@ --describe --entity-type topics"), "topic made")
	tool("", "TopicCommand", "@ --delete --topic made")
	require.Equal(t, "in out", tool("", "TopicCommand", "@ --list --exclude-internal"))
	require.Contains(t, tool("", "FeatureCommand", "@ describe"), "FinalizedVersionLevel: 2")
	require.Contains(t, tool("", "LogDirsCommand", "@ --describe"), `"partition":"in-2"`)
	require.Contains(t, tool("", "ClusterTool", "cluster-id @"), "Cluster ID")
}

func TestConsoleAndGroupTools(t *testing.T) {
	t.Parallel()
	s := startServer(t, false)
	tool := tools(t, s)
	const groups = "consumer.group.ConsumerGroupCommand"
	tool("a\nb\nc\n", "ConsoleProducer", "@ --topic lines")
	require.Equal(t, "a b c", tool("", "consumer.ConsoleConsumer", "@ --topic lines --group g --from-beginning --max-messages 3"))
	require.Equal(t, "lines:0:3", tool("", "GetOffsetShell", "@ --topic lines"))
	require.Equal(t, "lines:0:0", tool("", "GetOffsetShell", "@ --topic lines --time 1000"))
	require.Equal(t, "g", tool("", groups, "@ --list"))
	require.Contains(t, tool("", groups, "@ --describe --group g"), "g lines 0 3 3 0")
	require.Contains(t, tool("", groups, "@ --reset-offsets --group g --topic lines --shift-by -2 --execute"), "g lines 0 1")
	require.Equal(t, "b", tool("", "consumer.ConsoleConsumer", "@ --topic lines --group g --max-messages 1"))
	offsets := writeFile(t, `{"version":1,"partitions":[{"topic":"lines","partition":0,"offset":1}]}`)
	require.Contains(t, tool("", "DeleteRecordsCommand", "@ --offset-json-file "+offsets), "low_watermark: 1")
	require.Contains(t, tool("", groups, "@ --reset-offsets --group g --all-topics --to-datetime 2001-01-01T00:00:00.000 --execute"), "g lines 0 1")
	require.Contains(t, tool("", groups, "@ --delete-offsets --group g --topic lines"), "Successful")
	require.Contains(t, tool("", groups, "@ --delete --group g"), "successful")
	require.Contains(t, tool("", "TransactionsCommand", "@ describe-producers --topic lines --partition 0"), "None")
}
