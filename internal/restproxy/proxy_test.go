package restproxy

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
)

// A client has a proxy to itself. In paths and bodies, "T" stands for its topic of two partitions, and its group.
type client struct {
	*testing.T
	proxy *Proxy
	url   string
	name  string
}

// newClient uses the cluster at KAFKA_BROKER, if that is set.
func newClient(t *testing.T) client {
	t.Parallel()
	address := os.Getenv("KAFKA_BROKER")
	if address == "" {
		address = brokertest.Start(t).Addr()
	}
	a, err := admin.New(kafka.Cluster{Brokers: []string{address}})
	require.NoError(t, err)
	t.Cleanup(a.Close)
	name := strings.ReplaceAll(t.Name(), "/", "-")
	require.NoError(t, a.CreateTopic(t.Context(), kafka.TopicSpec{Name: name, Partitions: 2}))
	proxy, err := New(a, schematest.Registry(t))
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return client{t, proxy, server.URL, name}
}

// do takes a request such as "POST /topics/T json", whose last word is the format, if it has one.
func (c client) do(request, body string) (int, string) {
	c.Helper()
	words := append(strings.Fields(strings.ReplaceAll(request, "/T", "/"+c.name)), "")
	req, err := http.NewRequestWithContext(c.Context(), words[0], c.url+words[1], strings.NewReader(strings.ReplaceAll(body, `"T"`, `"`+c.name+`"`)))
	require.NoError(c, err)
	mediaType := strings.Replace(format(words[2]).mediaType(), "..", ".", 1)
	req.Header.Set("Content-Type", mediaType)
	req.Header.Set("Accept", mediaType)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(c, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	require.NoError(c, err)
	return resp.StatusCode, strings.ReplaceAll(strings.TrimSpace(string(reply)), c.name, "T")
}

func (c client) ok(request, body string) string {
	c.Helper()
	status, reply := c.do(request, body)
	require.Contains(c, []int{http.StatusOK, http.StatusNoContent}, status, reply)
	return reply
}

func (c client) refused(code int, request, body string) {
	c.Helper()
	status, reply := c.do(request, body)
	require.Contains(c, reply, fmt.Sprintf(`"error_code":%d,`, code))
	require.Equal(c, fmt.Sprint(code)[:3], fmt.Sprint(status))
}

// next returns the first reply that has records.
func (c client) next(request string) string {
	c.Helper()
	for range 60 {
		if reply := c.ok(request, ""); reply != "[]" {
			return reply
		}
	}
	return "[]"
}

const instance, first = "/consumers/T/instances/i", `{"partitions": [{"topic": "T", "partition": 0}]}`

func TestJSONThroughAGroup(t *testing.T) {
	c := newClient(t)
	reply := c.ok("POST /topics/T/partitions/0 json", "\ufeff"+`{"records": [{"key": "a", "value": {"n": 12345678901234567890}}, {"value": null}, {"value": "<é>"}]}`)
	require.Contains(t, reply, `{"partition":0,"offset":2,"error_code":null,"error":null}],"value_schema_id":null}`)
	create := func() {
		require.JSONEq(t, `{"instance_id": "i", "base_uri": "`+c.url+instance+`"}`,
			c.ok("POST /consumers/T", `{"name": "i", "format": "json", "auto.offset.reset": "earliest"}`))
		c.ok("POST "+instance+"/subscription", `{"topics": ["T"]}`)
	}
	create()
	c.refused(nameTaken, "POST /consumers/T", `{"name": "i"}`)
	c.refused(illegalState, "POST "+instance+"/assignments", first)
	c.refused(wrongFormat, "GET "+instance+"/records binary", "")
	require.Equal(t, `{"topics":["T"]}`, c.ok("GET "+instance+"/subscription", ""))
	require.Equal(t, `[{"topic":"T","partition":0,"offset":0,"key":"a","value":{"n":12345678901234567890}}]`, c.next("GET "+instance+"/records?max_bytes=1 json"))
	c.ok("DELETE "+instance, "")
	c.refused(noConsumer, "GET "+instance+"/records json", "")

	create() // only what was given out has been committed
	const last = `{"topic":"T","partition":0,"offset":2,"key":null,"value":"<é>"}]`
	require.Equal(t, `[{"topic":"T","partition":0,"offset":1,"key":null,"value":null},`+last, c.next("GET "+instance+"/records json"))
	c.ok("POST "+instance+"/positions", `{"offsets": [{"topic": "T", "partition": 0, "offset": 2}]}`)
	require.Equal(t, "["+last, c.next("GET "+instance+"/records json"))
	c.ok("POST "+instance+"/offsets", `{"offsets": [{"topic": "T", "partition": 0, "offset": 0, "metadata": "m"}]}`)
	require.Equal(t, `{"offsets":[{"topic":"T","partition":0,"offset":1,"metadata":"m"}]}`, c.ok("GET "+instance+"/offsets", first))
}

func TestBinaryFromAssignedPartitions(t *testing.T) {
	c := newClient(t)
	c.ok("POST /topics/T binary", `{"records": [{"value": "AP8=", "partition": 0} , {"value": "", "partition": "0"} ]}`)
	require.Contains(t, c.ok("POST /topics/T binary", `{"records": [{"key": "YWJj"}]}`), `"partition":1`, "as Java places abc")
	c.ok("POST /consumers/T", `{"name": "i", "auto.commit.enable": "false", "consumer.request.timeout.ms": "500"}`)
	c.refused(illegalState, "GET "+instance+"/records", "")
	c.ok("POST "+instance+"/assignments", first)
	require.JSONEq(t, first, c.ok("GET "+instance+"/assignments", ""))
	require.Equal(t, "[]", c.ok("GET "+instance+"/records?timeout=20", ""))
	c.ok("POST "+instance+"/positions/beginning", first)
	require.Equal(t, `[{"topic":"T","partition":0,"offset":0,"key":null,"value":"AP8="},{"topic":"T","partition":0,"offset":1,"key":null,"value":""}]`,
		c.next("GET "+instance+"/records binary"))
	c.ok("GET "+instance+"/records?timeout=1", "")
	require.Equal(t, `{"offsets":[]}`, c.ok("GET "+instance+"/offsets", first))
	c.ok("POST "+instance+"/offsets", "")
	require.Contains(t, c.ok("GET "+instance+"/offsets", first), `"offset":2`)
}

func TestAvro(t *testing.T) {
	c := newClient(t)
	schema, err := json.Marshal(`{"type": "record", "name": "U", "fields": [{"name": "name", "type": ["null", "string"]}]}`)
	require.NoError(t, err)
	const path, record = "POST /topics/T/partitions/0 avro", `"records": [{"value": {"name": {"string": "ada"}}}]}`
	require.Contains(t, c.ok(path, `{"value_schema": `+string(schema)+`, `+record), `"value_schema_id":1`)
	c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": 1}]}`)
	c.ok(path, `{"value_schema_id": "1", `+record)
	c.refused(noValueSchema, path, `{`+record)
	c.refused(noKeySchema, path, `{"value_schema_id": 1, "records": [{"key": 1}]}`)
	c.refused(badSchema, path, `{"value_schema": "{", `+record)
	c.refused(badConversion, path, `{"value_schema_id": 1, "records": [{"value": {"name": null}}, {"value": {"name": 3}}]}`)
	require.Equal(t, `{"beginning_offset":0,"end_offset":3}`, c.ok("GET /topics/T/partitions/0/offsets", ""))

	c.ok("POST /consumers/T", `{"name": "i", "format": "avro", "auto.offset.reset": "earliest"}`)
	c.ok("POST "+instance+"/assignments", first)
	require.Equal(t, `[{"topic":"T","partition":0,"offset":0,"key":null,"value":{"name":{"string":"ada"}}}]`, c.next("GET "+instance+"/records avro"))
	c.refused(kafkaFailed, "GET "+instance+"/records?timeout=20000 avro", "")
	c.ok("POST "+instance+"/positions", `{"offsets": [{"topic": "T", "partition": 0, "offset": 2}]}`)
	require.Contains(t, c.next("GET "+instance+"/records avro"), `"offset":2`)
}

func TestMetadataAndRefusals(t *testing.T) {
	c := newClient(t)
	require.Contains(t, c.ok("GET /topics", ""), `"T"`)
	require.Contains(t, c.ok("GET /topics/T", ""), `"cleanup.policy":"delete"`)
	require.Contains(t, c.ok("GET /topics/T/partitions/1", ""), `"in_sync":true,"leader":true}]}`)
	require.Regexp(t, `^{"brokers":\[\d+\]}$`, c.ok("GET /brokers", ""))
	const one = `{"records": [{"value": 1}]}`
	c.refused(noTopic, "GET /topics/none", "")
	c.refused(noTopic, "POST /topics/none json", one)
	c.refused(noPartition, "POST /topics/T/partitions/2 json", one)
	c.refused(badMediaType, "POST /topics/T xml", one)
	c.refused(invalid, "POST /topics/T binary", one)
	for _, body := range []string{`{}`, `{"records": [ ]}`, `{"records": {}}`, `{"records": [1]}`, `{"records": [{"value": 1}, {"cents": 250}]}`, `{"records": [{"value": 1, "headers": []}]}`} {
		c.refused(invalid, "POST /topics/T json", body)
	}
	c.refused(tooLarge, "POST /topics/T json", `{"records": [`+strings.Repeat("{},", maxRecords)+`{}]}`)
	c.refused(badRequest, "POST /topics/T json", `{"records": [{"value": `+strings.Repeat("[", 1<<20)+`}]}`)
	c.refused(badRequest, "POST /topics/T json", `{"records": [{"value": 1},]}`)
	require.Contains(t, c.ok("GET /topics/T/partitions/0/offsets", "")+c.ok("GET /topics/T/partitions/1/offsets", ""), `"end_offset":0}{"beginning_offset":0,"end_offset":0}`)
	c.refused(badRequest, "POST /topics/T json", `{"records": [{"value": "caf`+"\xe9"+`"}]}`)
	c.refused(badConsumerSettings, "POST /consumers/T", `{"format": "xml"}`)
	reply := c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": "`+strings.Repeat("x", 2<<20)+`"}]}`)
	require.Contains(t, reply, `{"partition":null,"offset":null,"error_code":50002,`)

	tooLong := httptest.NewRecorder()
	c.proxy.ServeHTTP(tooLong, httptest.NewRequest(http.MethodPost, "/consumers/g", strings.NewReader(strings.Repeat(" ", maxBodyBytes+1))))
	require.Equal(t, tooLarge, tooLong.Code)
}

func TestAnIdleInstanceExpires(t *testing.T) {
	c := newClient(t)
	c.proxy.idleTime = time.Millisecond
	c.ok("POST /consumers/T", `{"name": "i"}`)
	require.Eventually(t, func() bool {
		status, _ := c.do("POST /consumers/T", `{"name": "i"}`)
		return status == http.StatusOK
	}, time.Minute, 5*time.Millisecond)
}

func TestALaterInstanceGoesOnFromWhereTheFirstStarted(t *testing.T) {
	for name, body := range map[string]string{"subscription": `{"topics": ["T"]}`, "assignments": first} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t)
			start := func() {
				c.ok("POST /consumers/T", `{"name": "i", "format": "json"}`)
				c.ok("POST "+instance+"/"+name, body)
			}
			c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": "before"}]}`)
			start()
			for deadline := time.Now().Add(time.Minute); c.ok("GET "+instance+"/assignments", "") == `{"partitions":[]}`; time.Sleep(5 * time.Millisecond) {
				require.True(t, time.Now().Before(deadline))
			}
			c.ok("DELETE "+instance, "")
			c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": "meanwhile"}]}`)
			start()
			require.Equal(t, `[{"topic":"T","partition":0,"offset":1,"key":null,"value":"meanwhile"}]`, c.next("GET "+instance+"/records json"))
		})
	}
}

func TestRecordsAreNotGivenToAClientThatHasGone(t *testing.T) {
	c := newClient(t)
	c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": 0}, {"value": 1}]}`)
	c.ok("POST /consumers/T", `{"name": "i", "format": "json", "auto.offset.reset": "earliest", "auto.commit.enable": false}`)
	c.ok("POST "+instance+"/assignments", first)
	require.Contains(t, c.next("GET "+instance+"/records?max_bytes=1 json"), `"value":0`)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	c.proxy.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(gone, http.MethodGet, "/consumers/"+c.name+"/instances/i/records", nil))
	require.Contains(t, c.next("GET "+instance+"/records json"), `"value":1`)
}

func TestARegistrysRefusalIsNotBlamedOnTheRecord(t *testing.T) {
	c := newClient(t)
	c.ok("POST /topics/T/partitions/0 avro", `{"value_schema": "\"int\"", "records": [{"value": 1}]}`)
	var err error
	c.proxy.registry, err = serde.NewRegistry(serde.RegistryConfig{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	})})
	require.NoError(t, err)
	c.ok("POST /consumers/T", `{"name": "i", "format": "avro", "auto.offset.reset": "earliest"}`)
	c.ok("POST "+instance+"/assignments", first)
	_, reply := c.do("GET "+instance+"/records?timeout=20000 avro", "")
	require.Contains(t, reply, "credentials")
	require.NotContains(t, reply, "Move past")
}

func TestAnInstanceThatLostItsPlaceDropsWhatItHeld(t *testing.T) {
	c := newClient(t)
	c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": 0}, {"value": 1}]}`)
	c.ok("POST /consumers/T", `{"name": "i", "format": "json", "auto.offset.reset": "earliest", "auto.commit.enable": false}`)
	c.ok("POST "+instance+"/subscription", `{"topics": ["T"]}`)
	require.Contains(t, c.next("GET "+instance+"/records?max_bytes=1 json"), `"value":0`)
	c.ok("POST "+instance+"/offsets", `{"offsets": [{"topic": "T", "partition": 0, "offset": 1}]}`) // as another member would

	client := c.proxy.consumers[consumerName{c.name, "i"}].client
	member, _ := client.GroupMetadata()
	leave := &kmsg.LeaveGroupRequest{Group: c.name, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}
	_, err := leave.RequestWith(t.Context(), c.proxy.admin.Client)
	require.NoError(t, err)
	require.Eventually(t, func() bool { now, _ := client.GroupMetadata(); return now != "" && now != member }, time.Minute, 10*time.Millisecond)
	c.ok("POST /topics/T/partitions/0 json", `{"records": [{"value": 2}]}`)
	require.Equal(t, `[{"topic":"T","partition":0,"offset":2,"key":null,"value":2}]`, c.next("GET "+instance+"/records json"))
}
