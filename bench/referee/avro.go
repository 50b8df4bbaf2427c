//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/schema"
)

const bidSchema = `{"type":"record","name":"Bid","fields":[{"name":"auction","type":"long"},{"name":"bidder","type":"long"},
{"name":"price","type":"long"},{"name":"channel","type":"string"},{"name":"url","type":"string"},{"name":"time","type":"long"}]}`

// filterMapAvro serves a registry for as long as the referee runs, and names it in the applications' environment.
func filterMapAvro(f *feed, n int) {
	url := httptest.NewServer(schema.InMemory()).URL
	client, err := sr.NewClient(sr.URLs(url))
	var registered sr.SubjectSchema
	for _, topic := range []string{".in", ".out"} {
		if err == nil {
			registered, err = client.CreateSchema(context.Background(), f.id+topic+"-value", sr.Schema{Schema: bidSchema})
		}
	}
	if err == nil {
		err = os.Setenv("MILLRACE_REGISTRY", url)
	}
	if err != nil {
		log.Fatalf("register the schema: %v", err)
	}
	filterMapAs(func(b bid) []byte { return b.avro(registered.ID) }, f, n)
}

// avro is written by hand, so that the check does not rest on the library under test.
func (b bid) avro(schemaID int) []byte {
	data := binary.BigEndian.AppendUint32(make([]byte, 1, 96), uint32(schemaID))
	for _, n := range []int64{b.auction, b.bidder, b.price} {
		data = binary.AppendVarint(data, n)
	}
	for _, text := range []string{channels[b.bidder%4], fmt.Sprintf("https://shop.example/items/%d/offers/%d%s", b.auction, b.bidder, b.padding)} {
		data = append(binary.AppendVarint(data, int64(len(text))), text...)
	}
	return binary.AppendVarint(data, b.time)
}
