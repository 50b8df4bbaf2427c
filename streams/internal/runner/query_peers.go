package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/millrace-io/millrace/streams/internal/plan"
)

const (
	// PeerPath is where, below its URL, a copy answers the others. The number is the format's version.
	PeerPath = "/peer/1"
	// These bound the JSON of a query and of an answer.
	maxQueryBytes, maxAnswerBytes = 1 << 20, 256 << 20
)

// Peers says how the copies of an application reach each other's state.
type Peers struct {
	// URL is where other copies reach this one's handler, such as http://10.0.0.7:8080/state.
	URL string
	// Client calls the other copies, with whatever credentials their servers ask for. The default has none.
	Client *http.Client
}

var plainClient = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// A peer is a copy as the group knows it.
type peer struct{ Instance, Host, URL string }

// A route says which partitions of each piece a copy runs.
type route struct {
	Peer  peer
	Tasks map[int32][]int32
}

func newRoute(to peer, tasks []plan.TaskID) route {
	r := route{to, map[int32][]int32{}}
	for _, id := range tasks {
		r.Tasks[id.Piece] = append(r.Tasks[id.Piece], id.Partition)
	}
	return r
}

// SetPeers takes effect at the next rebalance, so it is best called before Run.
func (r *Runner) SetPeers(p Peers) { r.peers.Store(&p) }

func (r *Runner) peer() peer {
	host, _ := os.Hostname() // it only tells machines apart
	return peer{r.Instance, host, strings.TrimSuffix(cmp.Or(r.peers.Load(), &Peers{}).URL, "/")}
}

// A peerQuery names whom it is meant for, as another program may have that address by now.
type peerQuery struct {
	Query
	App, Plan string
}

func (s *session) askPeer(ctx context.Context, to peer, q Query) (answer Answer, err error) {
	address, err := url.Parse(to.URL)
	if err != nil || address.Host == "" {
		return answer, fmt.Errorf("the copy %s has this state, but serves no queries; mount its QueryHandler, and give SetPeers that URL", to.Instance)
	}
	if name := address.Hostname(); to.Host != s.peer().Host && (name == "localhost" || net.ParseIP(name).IsLoopback()) {
		return answer, fmt.Errorf("the copy on %s has this state, but serves queries on its loopback address only; give it one that other copies reach (-http, -advertise)", to.Host)
	}
	body, err := json.Marshal(peerQuery{q, s.App, s.planID})
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.SessionTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL+PeerPath, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := cmp.Or(cmp.Or(s.peers.Load(), &Peers{}).Client, plainClient).Do(req)
	if err != nil {
		return answer, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		if err := json.NewDecoder(io.LimitReader(resp.Body, maxAnswerBytes)).Decode(&answer); err != nil {
			return answer, fmt.Errorf("%w: read the answer of %s: %w", ErrUnavailable, to.Instance, err)
		}
		answer.More = answer.More && len(answer.Rows) > 0
		return answer, nil
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 500)) // the status says enough without it
	err = fmt.Errorf("the copy %s answers %s: %q", to.Instance, resp.Status, bytes.TrimSpace(text))
	switch resp.StatusCode {
	case http.StatusServiceUnavailable, http.StatusBadGateway, http.StatusGatewayTimeout:
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	case http.StatusUnprocessableEntity:
		err = fmt.Errorf("%w: %w", ErrTooMuch, err)
	case http.StatusUnauthorized:
		err = fmt.Errorf("%w; give the copies credentials for each other (MILLRACE_PEER_USER and MILLRACE_PEER_PASSWORD, or Peers.Client)", err)
	}
	return answer, err
}

// ServePeer answers another copy's query from this one's own tasks.
func (r *Runner) ServePeer(w http.ResponseWriter, req *http.Request) {
	var q peerQuery
	if err := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxQueryBytes)).Decode(&q); err != nil {
		http.Error(w, "the query cannot be read: "+err.Error(), http.StatusBadRequest)
		return
	}
	answer, err := Answer{}, fmt.Errorf("%w: this copy does not run that topology", ErrUnavailable)
	if s := r.session.Load(); s != nil && q.App == r.App && q.Plan == s.planID && len(q.Partitions) <= len(s.activeWorkers()) {
		answer, err = r.Answer(q.Query)
	}
	if err != nil {
		http.Error(w, err.Error(), HTTPStatus(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // the asker sees a broken reply
}

// HTTPStatus returns the status for a query's error.
func HTTPStatus(err error) int {
	switch {
	case errors.Is(err, ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, ErrTooMuch):
		return http.StatusUnprocessableEntity
	}
	return http.StatusInternalServerError
}
