package wire

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/internal/batch"
)

// A buffer is abandoned after between one and two of these.
const loanPeriod = time.Second

// loans are the buffers whose pages a client on this machine has been handed in place of a copy. It reads them where they
// are, so one is written again only on two proofs that it has been read:
//
//   - The kernel says that nothing waits in either socket. That covers a client that sends requests ahead of replies.
//   - The client asks for the records that follow. That covers a proxy that passes the pages on, unread.
//
// Without both, the kernel keeps the pages and the buffer gets new ones. A client that is ever seen to fetch ahead of a
// reply gets copies from then on.
type loans struct {
	unanswered atomic.Int32 // fetches
	overlapped atomic.Bool

	// Only the goroutine that replies uses these.
	socket *net.TCPConn // nil if the client gets copies
	probed bool
	pipe   pipe // open while a reply is written

	mu           sync.Mutex
	young, older map[cursor][]*buffers.Buffer
	timer        *time.Timer
}

// A cursor is where a client goes on reading. A request names a topic either way, by its version.
type cursor struct {
	topic     string
	topicID   [16]byte
	partition int32
	offset    int64
}

func (l *loans) fetchArrives() {
	if l.unanswered.Add(1) > 1 {
		l.overlapped.Store(true)
	}
}

func (l *loans) fetchAnswered() { l.unanswered.Add(-1) }

// possible reports whether we can find out what the client has read.
func (l *loans) possible() bool {
	if l.socket != nil && !l.probed {
		l.probed = true
		if _, err := unread(l.socket); err != nil {
			l.socket = nil
		}
	}
	return l.socket != nil && !l.overlapped.Load()
}

// A lender writes the records that end at a cursor.
type lender struct {
	*bufio.Writer
	loans *loans
	next  cursor
}

func (w lender) Give(data []byte, buffer *buffers.Buffer) error {
	l := w.loans
	if !buffer.Lendable() || !l.possible() || l.pipe.open() != nil {
		defer buffer.Release()
		_, err := w.Write(data)
		return err
	}
	// Not before it is sent, as the timer would take its pages away.
	defer l.add(w.next, buffer)
	// With its CRC copied, a batch that did change under a reader could not pass for another.
	_, _ = w.Write(data[:batch.HeaderSize]) // Flush returns the error
	if err := w.Flush(); err != nil {
		return err
	}
	_ = l.socket.SetWriteDeadline(time.Now().Add(transferTimeout)) // fails only if closed, as the write then does
	return l.pipe.send(l.socket, data[batch.HeaderSize:])
}

func (l *loans) add(next cursor, buffer *buffers.Buffer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.young == nil {
		l.young = map[cursor][]*buffers.Buffer{}
	}
	l.young[next] = append(l.young[next], buffer)
	if l.timer == nil {
		l.timer = time.AfterFunc(loanPeriod, l.age)
	}
}

// settle takes back what a request proves to have been read. Every earlier reply has been written.
func (l *loans) settle(req *kmsg.FetchRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.young)+len(l.older) == 0 {
		return
	}
	if n, err := unread(l.socket); n > 0 || err != nil || l.overlapped.Load() {
		l.end() // new pages for each reply would cost more than a copy
		return
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			at := cursor{t.Topic, t.TopicID, p.Partition, p.FetchOffset}
			for _, lent := range [...]map[cursor][]*buffers.Buffer{l.young, l.older} {
				for _, buffer := range lent[at] {
					buffer.Release()
				}
				delete(lent, at)
			}
		}
	}
}

// age keeps a client that has paused or stopped from holding buffers.
func (l *loans) age() {
	l.mu.Lock()
	defer l.mu.Unlock()
	abandon(l.older)
	if l.older, l.young, l.timer = l.young, nil, nil; len(l.older) > 0 {
		l.timer = time.AfterFunc(loanPeriod, l.age)
	}
}

func (l *loans) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end()
}

func (l *loans) end() {
	abandon(l.young)
	abandon(l.older)
	if l.socket, l.young, l.older = nil, nil, nil; l.timer != nil {
		l.timer.Stop()
	}
}

func abandon(lent map[cursor][]*buffers.Buffer) {
	for _, all := range lent {
		for _, buffer := range all {
			buffer.Abandon()
		}
	}
}
