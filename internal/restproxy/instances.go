package restproxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/admin"
)

// maxConsumers bounds the instances, each of which holds connections and a fetch.
const maxConsumers = 256

type consumerName struct{ group, instance string }

func (p *Proxy) createConsumer(r *http.Request) (any, error) {
	var req struct {
		Name, ID, Format string
		Reset            string  `json:"auto.offset.reset"`
		AutoCommit       any     `json:"auto.commit.enable"` // clients send text or a boolean
		Timeout          integer `json:"consumer.request.timeout.ms"`
	}
	if err := decode(r, &req); err != nil {
		return nil, err
	}
	c := &consumer{
		proxy: p, consumerName: consumerName{r.PathValue("group"), cmp.Or(req.ID, req.Name, "rest-consumer-"+strings.ToLower(rand.Text()))},
		format: format(strings.ToLower(cmp.Or(req.Format, string(asBinary)))), waitMillis: int64(cmp.Or(req.Timeout, 1000)), autoCommit: true,
	}
	var err error
	if req.AutoCommit != nil {
		c.autoCommit, err = strconv.ParseBool(fmt.Sprint(req.AutoCommit))
	}
	resets := map[string]admin.Position{"": admin.Latest(), "latest": admin.Latest(), "largest": admin.Latest(), "earliest": admin.Earliest(), "smallest": admin.Earliest()}
	var known bool
	if c.reset, known = resets[strings.ToLower(req.Reset)]; err != nil || !known || !slices.Contains(formats, c.format) {
		return nil, refuse(badConsumerSettings, "format is one of %v, auto.offset.reset is earliest or latest, and auto.commit.enable is true or false.", formats)
	} else if err := p.checkRegistry(c.format); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.consumers[c.consumerName] != nil {
		return nil, refuse(nameTaken, "Group %q already has an instance named %q.", c.group, c.instance)
	} else if len(p.consumers) >= maxConsumers || p.consumers == nil {
		return nil, refuse(tooMany, "The proxy holds at most %d consumer instances; delete those that are done.", maxConsumers)
	}
	c.life, c.end = context.WithCancel(context.Background())
	p.consumers[c.consumerName], c.idle = c, time.AfterFunc(p.idleTime, c.expire)
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	base := fmt.Sprintf("%s://%s/consumers/%s/instances/%s", scheme, r.Host, url.PathEscape(c.group), url.PathEscape(c.instance))
	return map[string]string{"instance_id": c.instance, "base_uri": base}, nil
}

// with runs one request at a time on the instance that the path names.
func (p *Proxy) with(serve func(*consumer, *http.Request) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		p.mu.Lock()
		c := p.consumers[consumerName{r.PathValue("group"), r.PathValue("instance")}]
		p.mu.Unlock()
		if c != nil {
			c.turn.Lock()
			defer c.turn.Unlock()
		}
		if c == nil || c.life.Err() != nil {
			return nil, refuse(noConsumer, "There is no such consumer instance; one that is not used for %v is deleted.", p.idleTime)
		}
		c.idle.Reset(p.idleTime)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(c.life, cancel)()
		return serve(c, r.WithContext(ctx))
	}
}

func (p *Proxy) deleteConsumer(c *consumer, r *http.Request) (any, error) {
	defer c.remove()
	return c.unsubscribe(r)
}

// expire commits nothing, since the last reply may not have arrived.
func (c *consumer) expire() {
	c.end()
	c.turn.Lock()
	defer c.turn.Unlock()
	c.remove()
}

func (c *consumer) remove() {
	c.end()
	c.release()
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	if c.idle.Stop(); c.proxy.consumers[c.consumerName] == c {
		delete(c.proxy.consumers, c.consumerName)
	}
}
