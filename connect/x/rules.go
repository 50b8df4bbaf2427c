package x

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/feed"
)

// A Rule selects posts, in X's query language: "#golang lang:en -is:retweet".
type Rule struct {
	Value string `json:"value"`
	// Tag comes back with each post that the rule matches.
	Tag string `json:"tag,omitempty"`
}

// ownRulesKey holds the rules that this source has been given, and so may delete.
const ownRulesKey = "rules"

type rulesReply struct {
	Data []struct {
		ID string `json:"id"`
		Rule
	} `json:"data"`
	Meta struct {
		NextToken string `json:"next_token"`
	} `json:"meta"`
	Errors []json.RawMessage `json:"errors"`
}

func (c Config) setRules(ctx context.Context, w *connect.Writer) error {
	var own []Rule
	if stored := w.Position(ownRulesKey); stored != nil {
		if err := json.Unmarshal(stored, &own); err != nil {
			return feed.Final(err)
		}
	}
	missing := slices.Clone(c.Rules)
	var stale []string
	others := 0
	for query := ""; ; {
		reply, err := c.callRules(ctx, http.MethodGet, query, nil)
		if err != nil {
			return err
		}
		for _, r := range reply.Data {
			switch {
			case slices.Contains(c.Rules, r.Rule):
				missing = slices.DeleteFunc(missing, func(m Rule) bool { return m == r.Rule })
			case slices.Contains(own, r.Rule), slices.ContainsFunc(c.Rules, func(m Rule) bool { return m.Value == r.Value }):
				stale = append(stale, r.ID)
			default:
				others++
			}
		}
		if reply.Meta.NextToken == "" {
			break
		}
		query = "?pagination_token=" + url.QueryEscape(reply.Meta.NextToken)
	}
	if others > 0 {
		w.Env().Logger.Info("the app has other rules, whose posts come too", "count", others)
	} else if len(c.Rules) == 0 {
		return feed.Final(errors.New("without a rule the stream stays empty: name one, such as \"#golang\""))
	}
	if len(stale) > 0 {
		if _, err := c.callRules(ctx, http.MethodPost, "", map[string]any{"delete": map[string]any{"ids": stale}}); err != nil {
			return err
		}
	}
	stored, _ := json.Marshal(c.Rules)
	w.Save(ownRulesKey, stored)
	if err := w.Flush(); err != nil || len(missing) == 0 {
		return feed.Final(err)
	}
	_, err := c.callRules(ctx, http.MethodPost, "", map[string]any{"add": missing})
	return err
}

func (c Config) callRules(ctx context.Context, method, query string, change any) (reply rulesReply, err error) {
	var content []byte
	if change != nil {
		content, _ = json.Marshal(change)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL+streamPath+"/rules"+query, bytes.NewReader(content))
	if err != nil {
		return reply, feed.Final(err)
	}
	req.Header = c.header()
	req.Header.Set("Content-Type", "application/json")
	body, err := feed.Do(c.Client, req)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, feed.MaxEventBytes)).Decode(&reply); err != nil {
		return reply, err
	}
	for _, e := range reply.Errors { // these come with a status of 200
		if !bytes.Contains(e, []byte("DuplicateRule")) {
			return reply, feed.Final(fmt.Errorf("a rule is refused: %.500q", e))
		}
	}
	return reply, nil
}
