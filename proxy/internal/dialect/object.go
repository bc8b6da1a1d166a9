package dialect

import (
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/upstream"
)

// Object is a large JSON object being edited. Unlike a [Doc] it never copies
// the text that it keeps, so a resume takes little memory beside its original.
type Object struct{ members []member }

type member struct {
	name  string
	key   string // as it was written, up to the value
	value upstream.Body
}

// Split takes a valid JSON object apart.
func Split(object string) *Object {
	o := &Object{}
	for key, value := range gjson.Parse(object).ForEach {
		o.members = append(o.members, member{key.Str, object[key.Index:value.Index], upstream.Body{value.Raw}})
	}
	return o
}

// Get returns a member's value.
func (o *Object) Get(name string) gjson.Result {
	if i := o.find(name); i >= 0 {
		return gjson.Parse(o.members[i].value.String())
	}
	return gjson.Result{}
}

// Set gives a member the value that the pieces make together.
func (o *Object) Set(name string, pieces ...string) {
	if i := o.find(name); i >= 0 {
		o.members[i].value = pieces
		return
	}
	o.members = append(o.members, member{name, Quote(name) + ":", pieces})
}

// Update sets a number only if there is one.
func (o *Object) Update(name string, n int64) {
	if o.Get(name).Type == gjson.Number {
		o.Set(name, strconv.FormatInt(n, 10))
	}
}

// Delete removes members.
func (o *Object) Delete(names ...string) {
	o.members = slices.DeleteFunc(o.members, func(m member) bool { return slices.Contains(names, m.name) })
}

// Pieces returns the object's text.
func (o *Object) Pieces() upstream.Body {
	pieces := upstream.Body{"{"}
	for i, m := range o.members {
		if i > 0 {
			pieces = append(pieces, ",")
		}
		pieces = append(append(pieces, m.key), m.value...)
	}
	return append(pieces, "}")
}

func (o *Object) find(name string) int {
	return slices.IndexFunc(o.members, func(m member) bool { return m.name == name })
}

// Array returns the pieces of an array: the elements in head, which is JSON
// text without brackets and may be empty, and then the others.
func Array(head string, more ...upstream.Body) upstream.Body {
	pieces := upstream.Body{"[", head}
	for i, element := range more {
		if i > 0 || head != "" {
			pieces = append(pieces, ",")
		}
		pieces = append(pieces, element...)
	}
	return append(pieces, "]")
}

// Elements returns the text between an array's brackets.
func Elements(array gjson.Result) string {
	return strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(array.Raw), "["), "]"))
}

// CutLast returns the text of all an array's elements but the last, and the last.
func CutLast(array gjson.Result) (head string, last gjson.Result) {
	head, element := cutLast(Elements(array))
	return head, gjson.Parse(element)
}

// cutLast splits elements at their last comma. It reads from the end, so a long history costs nothing.
func cutLast(elements string) (head, last string) {
	depth := 0
	for i := len(elements) - 1; i >= 0; i-- {
		switch elements[i] {
		case '}', ']':
			depth++
		case '{', '[':
			depth--
		case '"': // within a string, every quotation mark is escaped
			for i = strings.LastIndexByte(elements[:i], '"'); i > 0 && elements[i-1] == '\\'; {
				i = strings.LastIndexByte(elements[:i], '"')
			}
		case ',':
			if depth == 0 {
				return elements[:i], elements[i+1:]
			}
		}
	}
	return "", elements
}

// since returns the elements of an array that follow the last one to pass a test.
func since(array gjson.Result, test func(gjson.Result) bool) (after []gjson.Result) {
	for head := Elements(array); head != ""; {
		var last string
		head, last = cutLast(head)
		element := gjson.Parse(last)
		if test(element) {
			break
		}
		after = append(after, element)
	}
	slices.Reverse(after)
	return after
}
