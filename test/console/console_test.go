//go:build external

// Package console_test drives the web console in Chromium. With SCREENSHOTS it saves each page in that folder.
package console_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/shoptest"
	"github.com/millrace-io/millrace/streams"
)

const markup = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`

// addressLog passes on the HTTP address that a program logs.
type addressLog chan string

func (l addressLog) Write(line []byte) (int, error) {
	var entry struct{ HTTP string }
	if json.Unmarshal(line, &entry) == nil && entry.HTTP != "" {
		l <- entry.HTTP
	}
	return len(line), nil
}

// startShop runs the program, with sales that keep coming, until the test ends.
func startShop(t *testing.T) (address string, config streams.Config) {
	shop, logged, configs := shoptest.Shop{ID: "shop"}, make(addressLog, 1), make(chan streams.Config, 1)
	a := app.NewWithFlags(shop.ID, new(flag.FlagSet))
	a.DataDir, a.Logger = t.TempDir(), slog.New(slog.NewJSONHandler(logged, nil))
	a.Beside = func(_ context.Context, p *streams.Pipeline) error { configs <- p.Config(); return nil }
	sales := connect.Items(shop.Sales().Name(), shop.Sales().Keys(), shop.Sales().Values(), func(yield func(connect.Item[string, shoptest.Sale]) bool) {
		for n := int64(1); yield(shoptest.Item(n)); n++ {
			if n%250 == 0 {
				time.Sleep(20 * time.Millisecond)
			}
		}
	})
	ended := make(chan error, 1)
	go func() { ended <- a.Run(t.Context(), shop.Topology(), shop.Sources(0)[0], sales) }()
	select {
	case err := <-ended:
		t.Fatal(err)
	case config = <-configs:
	}
	t.Cleanup(func() { require.NoError(t, <-ended) })
	return <-logged, config
}

type browser struct {
	*testing.T
	ctx     context.Context
	address string
}

// newBrowser can resolve one name, other.test, which stands for a site whose owner has pointed it at this machine.
func newBrowser(t *testing.T, address string) browser {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err)
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path),
		chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1200, 760)))
	return browser{t, ctx, address}
}

func (b browser) visit(url string) {
	require.NoError(b, chromedp.Do(b.ctx, chromedp.Navigate("about:blank"), chromedp.Navigate(url)))
}

func (b browser) open(page string) { b.visit("http://" + b.address + "/console/#/" + page) }

func (b browser) eval(script string) string {
	b.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	require.NoError(b, err, script)
	return result
}

func (b browser) click(selector string) {
	b.Helper()
	b.eval(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// shows waits until the page's text matches a pattern.
func (b browser) shows(pattern string) {
	b.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		text := b.eval("document.body.innerText")
		if wanted.MatchString(text) {
			return
		}
		require.True(b, time.Now().Before(deadline), "the page never showed %s:\n%s", pattern, text)
	}
}

func (b browser) save(name string) {
	b.Helper()
	require.Equal(b, "true", b.eval("document.querySelector('#trouble').hidden"))
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
}

func TestConsole(t *testing.T) {
	address, config := startShop(t)
	cluster, err := admin.New(config.Cluster)
	require.NoError(t, err)
	defer cluster.Close()
	b := newBrowser(t, address)

	b.visit("http://" + address)
	b.shows(`shop\s+running`)
	b.shows(`takings holds results that are due by 2024-03-01 .*its event time is 2024.* shop-sales, partition \d`)
	b.shows(`Input\s+[\d.]+K/s(?s:.*)Dead letters\s+[2-9]\d`)
	require.Equal(t, b.eval("document.querySelectorAll('.step').length - 1"), b.eval("document.querySelectorAll('svg > path').length"))
	b.save("pipeline")

	b.click("nav a[href='#/tasks']")
	b.shows(`shop-embedded\s+this instance(?s:.*)1_3\s+running`)
	b.save("tasks")

	b.open("state?store=sold")
	b.shows(`bakery\s+\d+\s+2024-.*\s+florist`)
	b.save("state")
	b.open("state?store=takings")
	b.shows("Give a key")
	b.eval("document.querySelector('[name=key]').value = 'grocer'")
	b.click("button")
	b.shows(`2024-03-01 \d\d:\d\d:00\s+2024-03-01 \d\d:\d\d:00\s+\d+`)
	b.save("windows")

	b.open("letters")
	b.shows("a round sum looks wrong")
	b.click("tbody tr")
	b.shows(`"Cents": \d+000\s+}\s+Header traceparent`)
	b.save("letters")

	b.open("topics")
	b.shows(`shop-sold-changelog changelog\s+4`)
	b.save("topics")
	b.open("topic?name=shop-sales")
	b.shows("These are 50 of more")
	b.save("topic")
	b.open("topic?name=shop-sales&from=time&at=2024-03-01+00:04")
	b.shows(`Value\s+2024-03-01 00:04:00\s+\d\s+[\d,]+\s+till-73\s+{"Shop":"florist","Cents":2401}`)
	b.open("topic?name=shop-sales&from=offset&at=x")
	b.shows(`"x" is not an offset`)
	b.open("topic?name=none")
	b.shows(`topic "none" does not exist`)

	b.open("groups")
	b.shows(`shop\s+Stable`)
	b.save("groups")
	b.click("tbody a")
	b.shows(`shop-embedded\s+127.0.0.1`)
	b.save("group")

	registry := config.Registry.Client()
	first, err := registry.SchemaByVersion(t.Context(), "shop-sales-value", 1)
	require.NoError(t, err)
	_, err = registry.CreateSchema(t.Context(), first.Subject, sr.Schema{Schema: strings.Replace(first.Schema.Schema, `}]`, `},{"name":"Note","type":["null","string"],"default":null}]`, 1)})
	require.NoError(t, err)
	b.open("schemas")
	b.shows(`shop-sales-value\s+AVRO\s+2`)
	b.save("schemas")
	b.open("subject?name=shop-sales-value")
	b.shows("BACKWARD")
	require.Equal(t, `+     {"name": "Note", "type": ["null", "string"], "default": null}`, b.eval("[...document.querySelectorAll('ins, del')].map(line => line.textContent)"))
	b.save("subject")

	require.NoError(t, cluster.CreateTopic(t.Context(), kafka.TopicSpec{Name: "pages"}))
	t.Run("markup stays text", func(t *testing.T) {
		b := browser{t, b.ctx, address}
		record := &kgo.Record{Topic: "pages", Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}}
		require.NoError(t, cluster.Client.ProduceSync(t.Context(), &kgo.Record{Topic: "pages", Value: []byte(`{"n":12345678901234567890}`)}, record).FirstErr())
		require.NoError(t, cluster.Commit(t.Context(), markup, []admin.Move{{Topic: "pages"}}))
		harmless := func() {
			require.Equal(t, "0 false", b.eval("document.querySelectorAll('main img, main script').length + ' ' + (document.title === 'ran')"))
		}
		b.open("topic?name=pages")
		b.shows("12345678901234567890")
		b.click("tbody tr")
		b.shows(`(?s)(` + regexp.QuoteMeta(markup) + `.*){6}`)
		harmless()
		b.save("markup")
		b.open("topic?name=pages&contains=" + url.QueryEscape(markup))
		b.shows("Partitions\n")
		require.NotContains(t, b.eval("document.body.innerText"), "12345678901234567890")
		harmless()
		b.open("groups")
		b.shows(regexp.QuoteMeta(markup))
		harmless()
	})

	t.Run("other sites are refused", func(t *testing.T) {
		b := browser{t, b.ctx, address}
		_, port, _ := net.SplitHostPort(address)
		b.visit("http://other.test:" + port + "/console/api/topics")
		b.shows(`this server is not known as "other.test"`)

		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `<!doctype html><body><script type="module">
				const read = await fetch('http://%[1]s/console/api/topics').then(() => 'read', () => 'not read');
				await fetch('http://%[1]s/consumers/g', {method: 'POST', mode: 'no-cors', body: '{"name": "i"}'}).catch(() => {});
				document.body.append(read)</script>`, address)
		}))
		defer site.Close()
		b.visit(site.URL)
		b.shows("^not read")
		resp, err := http.Get("http://" + address + "/consumers/g/instances/i/subscription")
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusNotFound, resp.StatusCode, "the other site's request must not have made a consumer")
	})
}
