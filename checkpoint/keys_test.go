package checkpoint_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

// A testKey is an identity file, and its public key.
type testKey struct{ file, public string }

func newTestKey(t *testing.T) testKey {
	identity, public, err := checkpoint.NewKey()
	check(t, err)
	return testKey{keyFile(t, identity+"\n"), public}
}

func keyFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// withKey gives a key to this pod, and to those that are made from it. "" takes it away.
func (f *fixture) withKey(file string, recipients ...string) *fixture {
	if f.keys = nil; file != "" {
		f.keys = must(checkpoint.LoadKeys(file, recipients...))
	}
	f.run = must(f.run.Store().WithKeys(f.keys).Run(f.run.ID()))
	return f
}

func TestAnEncryptedRunPassesTheTestsOfAStore(t *testing.T) {
	testRuns(t, func(t *testing.T) *fixture { return newFixture(t, nil).withKey(newTestKey(t).file) })
}

// sealedRun has one object of each kind.
func sealedRun(t *testing.T, key testKey, tree files) *fixture {
	f := newFixture(t, tree).withKey(key.file)
	check(t, f.run.Claim(t.Context(), f.opts.StateDir))
	f.save()
	must(f.run.AppendJournal(t.Context(), []byte("journal entry")))
	check(t, f.run.Attach(t.Context(), []byte("attached answer")))
	return f
}

func TestNothingInAnEncryptedRunShowsANameContentOrHash(t *testing.T) {
	content := noise(1, 40_000) // which compression leaves as it is
	key := newTestKey(t)
	f := sealedRun(t, key, files{"secret-name": content})
	sum := sha256.Sum256([]byte(content))
	listing := must(f.run.Record(t.Context(), 1)).Roots[0].Listing[0]
	for _, path := range leafPaths(t, f.location) {
		stored := string(must(os.ReadFile(filepath.Join(f.location, path))))
		if _, sealed, ok := strings.Cut(stored, `"sealed":"`); ok {
			sealed, _, _ = strings.Cut(sealed, `"`)
			stored += string(must(base64.StdEncoding.DecodeString(sealed)))
		}
		for _, secret := range []string{
			"secret-name", content[100:120], string(sum[:8]), hex.EncodeToString(sum[:8]), string(listing[:8]), listing.String()[:16],
			"journal entry", "attached answer", `"files"`, key.public,
		} {
			if strings.Contains(path+stored, secret) {
				t.Errorf("%s shows %q", path, secret)
			}
		}
	}
}

func TestTamperingWithAnEncryptedRunIsDetected(t *testing.T) {
	key := newTestKey(t)
	f := sealedRun(t, key, files{"a": "some text"})
	readAll := func() error {
		_, err := maintain.Verify(t.Context(), f.otherPod(nil).run, 0, nil)
		return err
	}
	replaced := func(what, path string, bad []byte) {
		good := must(os.ReadFile(path))
		check(t, os.WriteFile(path, bad, 0))
		if err := readAll(); !errors.Is(err, checkpoint.ErrDamaged) && !errors.Is(err, checkpoint.ErrKey) {
			t.Errorf("%s gave %v", what, err)
		}
		check(t, os.WriteFile(path, good, 0))
	}
	withChecksum := func(line []byte) []byte {
		return fmt.Appendf(bytes.Clone(line), "{\"sha256\":\"%x\"}\n", sha256.Sum256(line))
	}
	check(t, readAll())

	for _, folder := range []repo.Folder{repo.Keys, repo.Packs, repo.Generations, repo.Journal, repo.Attachments} {
		path := f.object(folder, 0)
		good := must(os.ReadFile(path))
		line, _, hasChecksum := bytes.Cut(good, []byte(`{"sha256"`))
		first, end := 0, len(good)
		if hasChecksum {
			// Whoever tampers can mend the checksum. Base64's last digits have bits to spare.
			first, end = len(`{"version":2,"sealed":"`), len(line)-8
		}
		for i := first; i < end; i += 11 {
			bad := bytes.Clone(line)
			if bad[i] ^= 1; hasChecksum {
				bad = withChecksum(bad)
			}
			replaced(fmt.Sprint("byte ", i, " in ", folder), path, bad)
		}
	}
	replaced("another object in its place", f.object(repo.Journal, 0), must(os.ReadFile(f.object(repo.Attachments, 0))))
	replaced("an entry in the clear", f.object(repo.Journal, 0), withChecksum([]byte("forged\n")))
	replaced("another run's record", f.object(repo.Generations, 0), must(os.ReadFile(sealedRun(t, key, nil).object(repo.Generations, 0))))
	other := f.otherRun("other", nil)
	other.save()
	replaced("another run's key", f.object(repo.Keys, 0), must(os.ReadFile(other.object(repo.Keys, 0))))
	check(t, os.Remove(f.object(repo.Keys, 0)))
	wantErrorOf(t, readAll(), checkpoint.ErrKey, "has gone")
}

func TestAMissingOrWrongKeyChangesNothingAndIsNoEmptyRun(t *testing.T) {
	ctx := t.Context()
	saved := sealedRun(t, newTestKey(t), files{"a": "a"})
	onlyClaimed := newFixture(t, nil).withKey(newTestKey(t).file)
	check(t, onlyClaimed.run.Claim(ctx, onlyClaimed.opts.StateDir))
	for _, f := range []*fixture{saved, onlyClaimed} {
		before := leafPaths(t, f.location)
		for file, mention := range map[string]string{"": "--store-key-file", newTestKey(t).file: "other keys"} {
			pod := f.otherPod(files{"b": "b"}).withKey(file)
			_, _, err := pod.trySave(checkpoint.ReadOptions{})
			errs := []error{err, pod.run.Claim(ctx, pod.opts.StateDir), pod.run.Attach(ctx, nil)}
			if f == saved {
				_, startErr := pod.run.StartingGeneration(ctx)
				_, _, wholeErr := maintain.IntactStartingGeneration(ctx, pod.run)
				_, pruneErr := maintain.Prune(ctx, pod.run, maintain.PruneOptions{Now: true})
				errs = append(errs, startErr, wholeErr, pruneErr)
			}
			for _, err := range errs {
				wantErrorOf(t, err, checkpoint.ErrKey, mention)
			}
			wantEqual(t, "encrypted", must(pod.run.Info(ctx)).Encrypted, true)
		}
		wantEqual(t, "the store", leafPaths(t, f.location), before)
	}
}

func TestWithAKeyARunInTheClearIsReadAndGoesOnOnlyAsAFork(t *testing.T) {
	ctx := t.Context()
	plain := newFixture(t, files{"a": noise(1, 1000)})
	plain.save()
	before := leafPaths(t, plain.location)
	pod := plain.otherPod(nil).withKey(newTestKey(t).file)
	pod.wantGeneration(1, plain.tree())
	_, _, err := pod.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, checkpoint.ErrKey, "--from run")
	wantErrorOf(t, pod.run.Claim(ctx, pod.opts.StateDir), checkpoint.ErrKey, "not encrypted")
	wantEqual(t, "the store", leafPaths(t, plain.location), before)

	fork := pod.otherRun("fork", nil)
	check(t, fork.run.ShareData(ctx, pod.run))
	must(fork.run.Fork(ctx, pod.run, 0, nil))
	fork.wantGeneration(1, plain.tree())
	wantEqual(t, "packs", len(fork.names(repo.Packs)), 1)
	_, err = fork.withKey("").run.Entries(ctx, 1)
	wantErrorOf(t, err, checkpoint.ErrKey)
}

func TestKeysAreRotatedWithoutRewritingData(t *testing.T) {
	ctx := t.Context()
	old, operator, next := newTestKey(t), newTestKey(t), newTestKey(t)
	f := newFixture(t, files{"a": "a"}).withKey(old.file, operator.public)
	saver := f.saver()
	f.step(saver)
	admin := f.otherPod(nil).withKey(operator.file)
	admin.wantGeneration(1, f.tree())

	ops := admin.backend.record()
	wantEqual(t, "recipients", len(must(maintain.Rekey(ctx, admin.run, []string{next.public}, []string{old.public}))), 2)
	wantEqual(t, "writes", countOps(ops(), "create"), 1)
	_, err := f.otherPod(nil).run.Generation(ctx, 0)
	wantErrorOf(t, err, checkpoint.ErrKey)
	_, err = maintain.Rekey(ctx, admin.run, nil, []string{next.public, operator.public})
	wantErrorOf(t, err, checkpoint.ErrKey, "no key")

	// The sidecar that is running still has the data key.
	f.write(files{"a": "later"})
	_, _, err = saver.Save(ctx, checkpoint.ReadOptions{})
	check(t, err)
	f.otherPod(nil).withKey(next.file).wantGeneration(2, f.tree())
}

func TestALiveSaverPutsItsKeyBackIntoADeletedRun(t *testing.T) {
	f := sealedRun(t, newTestKey(t), files{"a": "a"})
	saver := f.saver()
	check(t, maintain.Delete(t.Context(), f.otherPod(nil).withKey("").run))
	_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep})
	check(t, err)
	f.otherPod(nil).wantGeneration(1, f.tree())

	check(t, maintain.Delete(t.Context(), f.run))
	f.otherPod(files{"b": "with another data key"}).save()
	_, _, err = saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep})
	wantErrorOf(t, err, checkpoint.ErrKey, "made again")
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	identity, public, _ := checkpoint.NewKey()
	other, _, _ := checkpoint.NewKey()
	f := newFixture(t, nil).withKey(keyFile(t, identity))
	f.save()
	hybrid := must(age.GenerateHybridIdentity()).String()
	for text, want := range map[string]string{
		"# a comment\r" + identity + "\r":                  "",
		"\uFEFF# a comment\r\n\r\n  " + identity + " \r\n": "",
		other + "\n" + identity:                            "",
		hybrid:                                             "other keys",
		hybrid + "\n" + identity:                           "quantum",
		"":                                                 "holds no key",
		"#\n" + public:                                     "line 2 is a public key",
		identity[:len(identity)-1]:                         "cut short",
		"-----BEGIN OPENSSH PRIVATE KEY-----":              "SSH",
		"\xff\xfeA\x00G\x00":                               "UTF-8",
		"key: " + identity:                                 "not an age identity",
	} {
		keys, err := checkpoint.LoadKeys(keyFile(t, text))
		if err == nil {
			_, err = must(f.run.Store().WithKeys(keys).Run("run")).Generation(t.Context(), 1)
		}
		if want == "" {
			check(t, err)
		} else if wantErrorOf(t, err, checkpoint.ErrKey, want); strings.Contains(err.Error(), identity[20:30]) {
			t.Errorf("%v quotes the key", err)
		}
	}
	if err := checkpoint.CheckRecipient(identity); err == nil || strings.Contains(err.Error(), identity[16:20]) {
		t.Errorf("a secret key as a recipient gave %v", err)
	}
}

// testdata/v2 was written by the first release that encrypts. It must stay readable, so it is never regenerated.
func TestTheVersion2FixtureIsStillRead(t *testing.T) {
	ctx, location := t.Context(), filepath.Join(t.TempDir(), "store")
	check(t, os.CopyFS(location, os.DirFS("testdata/v2")))
	f := newFixtureAt(t, location, nil).withKey("testdata/v2.key")
	f.wantWholeStore()
	for generation, want := range map[uint64]string{1: "first\n", 2: "second\n"} {
		dir := f.restore(generation)
		wantEqual(t, "README", string(must(os.ReadFile(dir+"/README"))), want)
		wantEqual(t, "long", string(must(os.ReadFile(dir+"/link"))), strings.Repeat("0123456789", 250_000))
	}
	wantEqual(t, "the journal", string(must(f.run.ReadJournal(ctx, checkpoint.JournalID{1, 1}))), "journal entry")
	wantEqual(t, "attachments", must(f.run.Attachments(ctx)), [][]byte{[]byte("attached answer")})
	f.write(files{"new": "new"})
	f.save()
	f.wantGeneration(3, f.tree())
}
