//go:build external

package clients_test

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/require"
)

// A collector hands over a group's messages.
type collector chan *sarama.ConsumerMessage

func (collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c collector) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		c <- message
	}
	return nil
}

func saramaCopier(t *testing.T, s *server) (values []string) {
	configure := func() *sarama.Config {
		config := sarama.NewConfig()
		config.Net.TLS.Enable, config.Net.TLS.Config = s.TLS != nil, s.TLS
		config.Net.SASL.Enable, config.Net.SASL.User, config.Net.SASL.Password = s.TLS != nil, user, password
		config.Net.MaxOpenRequests = 1
		config.Producer.Return.Successes, config.Producer.Idempotent, config.Producer.RequiredAcks = true, true, sarama.WaitForAll
		config.Consumer.Offsets.Initial, config.Consumer.Offsets.AutoCommit.Enable, config.Consumer.IsolationLevel = sarama.OffsetOldest, false, sarama.ReadCommitted
		return config
	}
	send := func(producer sarama.SyncProducer, topic, value string) {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
		require.NoError(t, err)
	}
	consume := func(groupID, topic string) (messages []*sarama.ConsumerMessage) {
		group, err := sarama.NewConsumerGroup(s.Brokers, groupID, configure())
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		arrived, ended := make(collector, 2*len(allValues())), make(chan error, 1)
		go func() { ended <- group.Consume(ctx, []string{topic}, arrived) }()
		for len(messages) < len(codecs)*perCodec {
			select {
			case message := <-arrived:
				messages = append(messages, message)
			case err := <-ended:
				t.Fatalf("after %d messages: %v", len(messages), err)
			}
		}
		require.NoError(t, group.Close())
		return messages
	}

	for number, codec := range codecs {
		config := configure()
		config.Producer.Compression = sarama.CompressionCodec(number)
		producer, err := sarama.NewSyncProducer(s.Brokers, config)
		require.NoError(t, err)
		for i := range perCodec {
			send(producer, "in", value(codec, i))
		}
		require.NoError(t, producer.Close())
	}
	config := configure()
	config.Producer.Transaction.ID, config.Version = "copier", sarama.MaxVersion
	producer, err := sarama.NewSyncProducer(s.Brokers, config)
	require.NoError(t, err)
	require.NoError(t, producer.BeginTxn())
	for range partitions {
		send(producer, "out", "aborted")
	}
	require.NoError(t, producer.AbortTxn())
	require.NoError(t, producer.BeginTxn())
	for _, message := range consume("copier", "in") {
		send(producer, "out", string(message.Value))
		require.NoError(t, producer.AddMessageToTxn(message, "copier", nil))
	}
	require.NoError(t, producer.CommitTxn())
	require.NoError(t, producer.Close())
	for _, message := range consume("reader", "out") {
		values = append(values, string(message.Value))
	}
	return values
}

func kafkaGoCopier(t *testing.T, s *server) []string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dialer, transport := &kafkago.Dialer{TLS: s.TLS}, &kafkago.Transport{TLS: s.TLS}
	defer transport.CloseIdleConnections()
	if s.TLS != nil {
		dialer.SASLMechanism = plain.Mechanism{Username: user, Password: password}
		transport.SASL = dialer.SASLMechanism
	}
	write := func(topic string, codec int, values []string) {
		writer := &kafkago.Writer{
			Addr: kafkago.TCP(s.address), Topic: topic, Transport: transport, Compression: kafkago.Compression(codec),
			RequiredAcks: kafkago.RequireAll, BatchTimeout: time.Millisecond,
		}
		var messages []kafkago.Message
		for _, value := range values {
			messages = append(messages, kafkago.Message{Value: []byte(value)})
		}
		require.NoError(t, writer.WriteMessages(ctx, messages...))
		require.NoError(t, writer.Close())
	}
	consume := func(group, topic string) (values []string) {
		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: s.Brokers, GroupID: group, Topic: topic, Dialer: dialer, MaxWait: 500 * time.Millisecond})
		for len(values) < len(codecs)*perCodec {
			message, err := reader.ReadMessage(ctx)
			require.NoError(t, err)
			values = append(values, string(message.Value))
		}
		require.NoError(t, reader.Close())
		return values
	}
	for number := range codecs {
		write("in", number, allValues()[number*perCodec:(number+1)*perCodec])
	}
	write("out", 0, consume("copier", "in"))
	return consume("reader", "out")
}
