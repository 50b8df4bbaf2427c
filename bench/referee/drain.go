//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// quiet is how long the output must stand still, with all input committed, for a run to be over.
// After a fault, a task behind a repartition topic may still be restoring.
func (o options) quiet() time.Duration {
	if o.faults > 0 {
		return 15 * time.Second
	}
	return 3 * time.Second
}

type progress struct {
	at     time.Time
	input  int64 // committed input records
	output int64 // sum of the output's stable offsets
	open   bool  // a transaction is open on the output
	cpu    float64
}

func (f *feed) progress(ctx context.Context, instances []*process) progress {
	admin := kadm.NewClient(f.client)
	p := progress{at: time.Now()}
	committed, _ := admin.FetchOffsets(ctx, f.id)
	committed.Each(func(o kadm.OffsetResponse) {
		if o.Err == nil && o.At > 0 && (o.Topic == f.id+".in" || o.Topic == f.id+".side") {
			p.input += o.At
		}
	})
	stable, _ := admin.ListCommittedOffsets(ctx, f.id+".out")
	stable.Each(func(o kadm.ListedOffset) { p.output += max(o.Offset, 0) })
	if p.input == f.sent {
		var written int64
		ends, _ := admin.ListEndOffsets(ctx, f.id+".out")
		ends.Each(func(o kadm.ListedOffset) { written += max(o.Offset, 0) })
		p.open = written != p.output
	}
	for _, instance := range instances {
		p.cpu += instance.cpuSeconds()
	}
	return p
}

// drain waits until the application has processed the loaded input, injecting the faults asked for.
// Rates leave out the first tenth of the input, which covers start-up and JIT warm-up.
func (f *feed) drain(ctx context.Context, instances []*process) (result, error) {
	var (
		res        result
		warm, last progress
		finish     progress // when the output last grew
		faults     int
		struck     time.Time // when the latest fault was injected, until the application moves on
		recoveries []float64
	)
	started := time.Now()
	for last.input < f.sent || last.open || time.Since(last.at) < f.quiet() {
		time.Sleep(50 * time.Millisecond)
		if ctx.Err() != nil {
			return res, fmt.Errorf("not done in time: %d of %d records committed", last.input, f.sent)
		}
		memory := 0
		for _, instance := range instances {
			if err := instance.alive(); err != nil {
				return res, err
			}
			memory += instance.memoryMiB()
		}
		res.MemoryMiB = max(res.MemoryMiB, memory)
		now := f.progress(ctx, instances)
		last.open = now.open
		if now.input <= last.input && now.output <= last.output {
			continue
		}
		if now.input > last.input && last.input == 0 {
			res.StartSeconds = seconds(now.at.Sub(started))
		}
		if now.input > last.input && !struck.IsZero() {
			recoveries, struck = append(recoveries, seconds(now.at.Sub(struck))), time.Time{}
		}
		if now.output > last.output {
			finish = now
		}
		last = now
		if warm.at.IsZero() && now.input >= f.sent/10 {
			warm = now
		}
		if faults < f.faults && struck.IsZero() && now.input < f.sent && now.input >= f.sent*int64(faults+1)/int64(f.faults+1) {
			if err := f.strike(instances[faults%len(instances)]); err != nil {
				return res, err
			}
			faults++
			struck = time.Now()
			time.Sleep(100 * time.Millisecond) // a commit already sent may still land
			last = f.progress(ctx, instances)
		}
	}
	res.Faults, res.TotalSeconds = faults, seconds(finish.at.Sub(started))
	if faults < f.faults || faults == 0 && warm.input > f.sent/2 {
		return res, errors.New("the run was too short to measure: raise -records")
	}
	if len(recoveries) > 0 {
		slices.Sort(recoveries)
		res.RecoverySeconds = recoveries[len(recoveries)/2]
	}
	if records := float64(f.sent - warm.input); faults == 0 && finish.at.After(warm.at) {
		res.RecordsPerSecond = math.Round(records / finish.at.Sub(warm.at).Seconds())
		res.CPUMicrosPerRecord = math.Round(1e9*(finish.cpu-warm.cpu)/records) / 1000
	}
	return res, nil
}

func (f *feed) strike(victim *process) error {
	if f.freeze > 0 {
		victim.freeze(f.freeze)
		return nil
	}
	victim.kill()
	if f.wipe {
		if err := os.RemoveAll(victim.stateDir()); err != nil {
			return err
		}
	}
	return victim.start()
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
