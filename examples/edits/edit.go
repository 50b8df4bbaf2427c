package main

import (
	"errors"
	"time"

	"github.com/millrace-io/millrace/streams"
)

// maxDisorder is how far out of order edits may come. Files are often several sorted runs end to end, or newest first.
const maxDisorder = 50 * 365 * 24 * time.Hour

// An Edit is one line of the input.
type Edit struct {
	Timestamp time.Time `json:"timestamp"`
	Channel   string    `json:"channel"`
	IsRobot   bool      `json:"isRobot"`
	Added     int64     `json:"added"`
	Name      string    `json:"wikiName,omitempty"`
}

func (e Edit) When() time.Time { return e.Timestamp }
func (e Edit) Wiki() string    { return e.Channel }
func (e Edit) ByPerson() bool  { return !e.IsRobot }

func (e Edit) Check() (Edit, error) {
	if e.Channel == "" {
		return e, streams.Reject(errors.New("the edit has no channel"))
	}
	return e, nil
}

func (e Edit) Named(name *string) Edit {
	if e.Name = ""; name != nil {
		e.Name = *name
	}
	return e
}

// Totals are those of one wiki in one hour.
type Totals struct {
	Name  string `json:"name,omitempty"`
	Edits int64  `json:"edits"`
	Added int64  `json:"added"`
}

func (t Totals) Add(e Edit) Totals { return Totals{e.Name, t.Edits + 1, t.Added + e.Added} }

// An Hour is a result.
type Hour struct {
	Channel string    `json:"channel"`
	Hour    time.Time `json:"hour"`
	Totals
}

func newHour(channel string, w streams.Window, t Totals) Hour { return Hour{channel, w.Start, t} }
