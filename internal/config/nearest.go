package config

import "strings"

// Nearest returns the candidate that takes the fewest edits to reach from
// word, and whether it is close enough to be a likely slip.
func Nearest(word string, candidates []string) (best string, likely bool) {
	simplify := strings.NewReplacer("_", "", "-", "", " ", "")
	word = simplify.Replace(strings.ToLower(word[:min(len(word), 64)]))
	fewest := -1
	for _, candidate := range candidates {
		simple := simplify.Replace(strings.ToLower(candidate))
		edits := editDistance(word, simple)
		if len(word) > 2 && len(simple) > 2 && (strings.Contains(simple, word) || strings.Contains(word, simple)) {
			edits = min(edits, 2)
		}
		if fewest < 0 || edits < fewest {
			best, fewest = candidate, edits
		}
	}
	return best, fewest >= 0 && fewest <= max(2, len(word)/3)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
