package operator

import (
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// OpenWindows makes a key's open windows of its stored rows, for queries.
type OpenWindows struct {
	Spec     window.Spec
	Commutes bool
	Merge    func(a, b any) any
	Unshare  func(any) any
}

// RowSpan returns the times of the rows that the windows which overlap a span need.
func (o OpenWindows) RowSpan(span flow.Window) (from, to int64) {
	if o.Spec.Kind == window.Session { // a session's row lies at its end
		return span.Start, flow.Never
	}
	return span.Start - o.Spec.Size - 1, span.End + o.Spec.Size + 1
}

// Each visits the windows that overlap a span, both ends included, in order. wake is that of the rows' series.
func (o OpenWindows) Each(stored []state.Row[[]byte], wake int64, decode func([]byte) (any, error), span flow.Window, visit func(flow.Window, any)) error {
	if o.Spec.Kind == window.Session {
		for _, row := range stored {
			session, err := pairs[int64, any](varints, codec[any]{decode: decode}).Decode(row.Value)
			if err != nil {
				return err
			}
			if session.First <= span.End {
				visit(flow.Window{Start: session.First, End: row.Time}, session.Second)
			}
		}
		return nil
	}
	w := &sliced[struct{}, any]{windowed: windowed[struct{}, any]{spec: o.Spec}, shared: Sliced(o.Spec, o.Commutes)}
	s := &w.sweeper
	for _, row := range stored {
		value, err := decode(row.Value)
		if err != nil {
			return err
		}
		s.rows = append(s.rows, state.Row[any]{Time: row.Time, Value: value})
	}
	if o.Spec.Kind == window.Sliding {
		w.listSliding(span, wake-1)
	} else {
		w.listFixed(span, wake-1)
	}
	s.reset(o.Merge, o.Unshare)
	for _, win := range s.windows {
		if total, ok := s.total(w.rowsOf(win)); ok && win.Start <= span.End {
			visit(win, total)
		}
	}
	return nil
}
