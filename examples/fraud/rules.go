package main

import (
	"time"

	"github.com/millrace-io/millrace/streams"
)

const (
	probeCents, largeCents = 100, 50_000
	watchFor               = time.Minute
	riskLimit              = 0.8
)

// A watch is a card's state: the time of a tiny payment, with which a thief may have tried the card.
type watch struct{ Probed time.Time }

type (
	rules struct{}
	card  = streams.Keyed[string, watch, Alert]
)

func (rules) OnRecord(c *card, p Screened) error {
	if p.Risk >= riskLimit {
		c.Emit(Alert{p.ID, "the risk service rates it high"})
	}
	switch {
	case p.Cents < probeCents:
		c.State().Probed = p.At
		c.SetTimer("forget", p.At.Add(watchFor))
	case p.Cents >= largeCents:
		// Times decide, not the timer: that waits for the slowest partition, and payments may overtake it.
		if since := p.At.Sub(c.State().Probed); since >= 0 && since < watchFor {
			c.Emit(Alert{p.ID, "a large payment just after a tiny one"})
		}
		c.ClearState()
		c.CancelTimer("forget")
	}
	return nil
}

func (rules) OnTimer(c *card, _ streams.Timer) error {
	c.ClearState()
	return nil
}
