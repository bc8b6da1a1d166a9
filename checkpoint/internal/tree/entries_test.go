package tree

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"agent-sidecar/checkpoint/internal/pack"
)

// randomEntries draws from so few values that two calls have entries in common.
func randomEntries(random *rand.Rand, shared *Node) (nodes []*Node) {
	times := []Time{{}, {1_800_000_000, 999_999_999}, {-1 << 40, 5}}
	stamps := []Stamp{{}, {1<<64 - 1, 1_800_000_000_999_999_999}, Stamp{7, 9}.Doubted()}
	for i := range 9 {
		n := &Node{Meta: Meta{Name: fmt.Sprint("n\xff", i)}}
		switch random.IntN(6) {
		case 0:
			continue
		case 1:
			n.Kind, n.Reason = LeftOut, Cache
		case 2:
			n.Kind, n.Target, n.Flags = Symlink, "../x", Declared
		case 3:
			n = NewDir(Meta{Name: n.Name, Kind: Dir}, nil)
		default:
			n.Kind, n.Mode, n.Size, n.Chunks = File, 0o644, 3, []pack.Hash{{1}, {byte(random.IntN(2))}}
			n.MTime, n.Stamp = times[random.IntN(3)], stamps[random.IntN(3)]
		}
		nodes = append(nodes, n)
	}
	return append(nodes, shared)
}

func TestACompactDirectoryReadsLikeAnyOther(t *testing.T) {
	random, shared := rand.New(rand.NewPCG(1, 1)), NewDir(Meta{Name: "z", Kind: Dir}, nil)
	for range 1000 {
		var dirs [2]*Node
		var byName [2]map[string]*Node
		for i := range dirs {
			nodes := randomEntries(random, shared)
			dirs[i], byName[i] = NewDir(Meta{Kind: Dir}, nodes), map[string]*Node{}
			if random.IntN(3) > 0 {
				dirs[i].shrink(nil)
			}
			if !slices.EqualFunc(dirs[i].Children(), nodes, Same) || dirs[i].Child("absent") != nil {
				t.Fatalf("%+v came back as %+v", nodes, dirs[i].Children())
			}
			for _, n := range nodes {
				if byName[i][n.Name] = n; !Same(dirs[i].Child(n.Name), n) {
					t.Fatalf("%+v was found as %+v", n, dirs[i].Child(n.Name))
				}
			}
		}
		var got, want []*Node
		for old, now := range Differing(dirs[0], dirs[1]) {
			got = append(got, old, now)
		}
		for i := range 9 {
			if old, now := byName[0][fmt.Sprint("n\xff", i)], byName[1][fmt.Sprint("n\xff", i)]; !Same(old, now) {
				want = append(want, old, now)
			}
		}
		if !slices.EqualFunc(got, want, Same) {
			t.Fatalf("the differences are %+v, want %+v", got, want)
		}
	}
}
