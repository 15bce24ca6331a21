// Package scanner keeps a handheld's scans until the warehouse network is back.
package scanner

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrFull means that the handheld must reach the server before it scans again.
var ErrFull = errors.New("the queue is full")

// Scan is one barcode that was read at one shelf.
type Scan struct {
	Barcode string
	Shelf   string
	Count   int
}

// Queue may be used from several goroutines.
type Queue struct {
	mu      sync.Mutex
	waiting []Scan
	Limit   int
}

// Add merges a scan into the last one when both name the same product and shelf.
func (q *Queue) Add(scan Scan) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := len(q.waiting); n > 0 {
		last := &q.waiting[n-1]
		if last.Barcode == scan.Barcode && last.Shelf == scan.Shelf {
			last.Count += scan.Count
			return nil
		}
	}
	if len(q.waiting) >= q.Limit {
		return ErrFull
	}
	q.waiting = append(q.waiting, scan)
	return nil
}

// Flush sends the scans in order, and keeps those that were not accepted.
func (q *Queue) Flush(ctx context.Context, send func(Scan) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := send(q.waiting[0]); err != nil {
			return fmt.Errorf("%d scans are still waiting: %w", len(q.waiting), err)
		}
		q.waiting = q.waiting[1:]
	}
	return nil
}
