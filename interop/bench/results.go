package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// round holds one round's figures by their metric's key.
type round map[string]float64

// cell is what one broker did on one row. It carries its own conditions,
// because results may be merged from several runs.
type cell struct {
	Row, Broker, Version string
	Run                  time.Time
	Settings             settings
	Machine              machine
	Rounds               []round
	Note                 string // why there are no rounds
}

type results struct{ Cells []*cell }

func (r *results) load(path string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(text, r)
}

func (r *results) save(path string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

func (r *results) put(c *cell) {
	r.Cells = append(slices.DeleteFunc(r.Cells, func(old *cell) bool { return old.Row == c.Row && old.Broker == c.Broker }), c)
}

// in returns a row's cells in the given columns.
func (r *results) in(row string, columns ...string) (cells []*cell) {
	for _, c := range r.Cells {
		if c.Row == row && slices.Contains(columns, columnOf(c.Broker)) {
			cells = append(cells, c)
		}
	}
	return cells
}

// best returns the cell with the best median among those columns, or nil.
func (r *results) best(row string, by *metric, columns ...string) (best *cell) {
	for _, c := range r.in(row, columns...) {
		if len(c.Rounds) > 0 && (best == nil || advantage(by, c.median(by), best.median(by)) > 1) {
			best = c
		}
	}
	return best
}

func columnOf(id string) string {
	for _, b := range brokers {
		if b.id == id {
			return b.column
		}
	}
	return ""
}

func (c *cell) values(m *metric) (values []float64) {
	for _, r := range c.Rounds {
		values = append(values, r[m.key])
	}
	return values
}

func (c *cell) median(m *metric) float64 { return median(c.values(m)) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// advantage returns how many times better ours is than theirs.
func advantage(m *metric, ours, theirs float64) float64 {
	if m.moreIsBetter {
		return ours / theirs
	}
	return theirs / ours
}
