package memory

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// preferHugePages asks for huge pages under the next so many bytes of Go's heap, where the system gives them only on
// request. State is read at random, so with small pages much of a lookup goes on translating addresses.
// The block is never touched, and its addresses go back to the heap with the advice on them.
func preferHugePages(bytes int64) {
	_ = unix.Madvise(make([]byte, min(bytes, 1<<30)), unix.MADV_HUGEPAGE) // it is only advice
	runtime.GC()
}
