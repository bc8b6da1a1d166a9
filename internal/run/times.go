package run

import (
	"slices"
	"strings"
)

// timeless returns the pieces of a result to hash. That is on the way to the first token, so of a long
// one only the first and last lines lose their times, which is where commands sum up.
func timeless(result string) []string {
	const whole, edge, lines, newline = 32 << 10, 8 << 10, 40, `\n`
	if len(result) <= whole {
		return []string{withoutTimes(result)}
	}
	from, to := 0, len(result)
	for range lines {
		if n := strings.Index(result[from:edge], newline); n >= 0 {
			from += n + len(newline)
		}
		if n := strings.LastIndex(result[len(result)-edge:to], newline); n >= 0 {
			to = len(result) - edge + n
		}
	}
	return []string{withoutTimes(result[:from]), result[from:to], withoutTimes(result[to:])}
}

// withoutTimes returns a result without the numbers that differ however alike two runs of a command are: lengths
// of time, times of day, process ids and addresses. Counts stay, since they can show progress. A regular expression would be too slow.
func withoutTimes(result string) string {
	var kept strings.Builder
	from := 0
	for i := 0; i < len(result); i++ {
		if !isDigit(result[i]) {
			continue
		}
		start := i
		for i < len(result) && (isDigit(result[i]) || i+1 < len(result) && isDigit(result[i+1]) && strings.IndexByte(".,:", result[i]) >= 0) {
			i++
		}
		number, rest := result[start:i], result[i:]
		address := number == "0" && strings.HasPrefix(rest, "x")
		unit := leadingWord(strings.TrimPrefix(rest, " "))
		switch {
		case address && len(rest)-len(strings.TrimLeft(rest[1:], "0123456789abcdef")) > 8:
			i = len(result) - len(strings.TrimLeft(rest[1:], "0123456789abcdef"))
		case isTimeUnit(unit): // the unit goes too, since 990ms may be 1.0s next time
			i += strings.Index(rest, unit) + len(unit)
		case !isClock(number) && !namesTime(result[max(start-24, 0):start]):
			continue
		}
		kept.WriteString(result[from:start])
		from, i = i, i-1
	}
	if from == 0 {
		return result
	}
	return kept.String() + result[from:]
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func leadingWord(text string) string {
	end := 0
	for end < min(len(text), 16) && (text[end]|' ' >= 'a' && text[end]|' ' <= 'z' || text[end] >= 0x80) {
		end++
	}
	return text[:end]
}

func isTimeUnit(word string) bool {
	switch word {
	case "ns", "us", "µs", "μs", "ms", "msec", "millis", "milliseconds", "s", "sec", "secs", "second", "seconds", "m", "min", "mins", "minutes", "h", "user", "system", "elapsed":
		return true
	}
	return false
}

// isClock is true of 12:03:44 and 00:01.25, and not of a line and column such as 12:3.
func isClock(number string) bool {
	return len(number) >= 7 && (number[2] == ':' && (number[5] == ':' || number[5] == '.') || number[1] == ':' && number[4] == ':')
}

// namesTime reports whether a text ends in a key such as "duration_ms": or Time:.
func namesTime(before string) bool {
	key := strings.TrimRight(before, "\"\\:=( ")
	if len(key) == len(before) || len(key) < 3 {
		return false
	}
	key = strings.TrimSuffix(strings.TrimSuffix(key, "_ms"), "_seconds")
	return slices.ContainsFunc([]string{"duration", "elapsed", "time", "timestamp", "took", "pid"}, func(word string) bool {
		return len(key) >= len(word) && strings.EqualFold(key[len(key)-len(word):], word)
	})
}
