package server

import (
	"context"
	"io/fs"
	"path/filepath"
	"time"

	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
)

// maxFollowed bounds the files in declared transcripts that are looked at for a result.
const maxFollowed = 256

// sendFirst lets a request leave before the read competes with it for a processor.
const sendFirst = 2 * time.Millisecond

// readStep has the workspace read once the agent's transcript holds the results that a request
// brings. Where that cannot be seen, the transcript gets its whole delay. It does not block.
func (g *gate) readStep(call *run.Call) {
	w, arrived := g.workspace, g.lastRequest.Load()
	hurry := w.coordinator.Step(call.TraceID(), g.transcriptDelay)
	if g.transcriptDelay == 0 {
		return
	}
	calls, transcribed := call.Results()
	// Only the first read shows whether the workspace holds a known agent's transcript.
	first := len(calls) == 0 && g.sessions.get().Requests <= 1
	time.AfterFunc(sendFirst, func() {
		ctx, cancel := context.WithTimeout(context.Background(), g.transcriptDelay)
		defer cancel()
		written := w.awaitResults(ctx, calls)
		if written == handoff.NotWritten || first {
			return
		}
		transcribed()
		hurry()
		if written == handoff.Written {
			g.lastRequest.CompareAndSwap(arrived, nil)
			return
		}
		// The agent may keep a transcript that nobody has told of.
		time.AfterFunc(g.transcriptDelay, w.coordinator.CatchUp)
	})
}

// awaitResults asks each transcript that is known.
func (w *workspace) awaitResults(ctx context.Context, calls []string) handoff.Transcription {
	written := w.transcripts.AwaitResults(ctx, calls)
	declared := w.coordinator.Transcripts()
	w.declared.Follow(filesIn(declared))
	switch {
	case len(declared) > 0 && w.declared.Await(ctx, calls) && written != handoff.NotWritten:
		return handoff.Written
	case len(declared) > 0, written == handoff.NoTranscript && (w.delayIsSet || w.recorder.HasTranscript()):
		return handoff.NotWritten
	}
	return written
}

// filesIn returns paths, which need not exist yet, and the files under them.
func filesIn(paths []string) []string {
	files := paths[:len(paths):len(paths)]
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(file string, _ fs.DirEntry, _ error) error {
			if files = append(files, file); len(files) > maxFollowed {
				return fs.SkipAll
			}
			return nil
		})
	}
	return files[:min(len(files), maxFollowed)]
}

// copyTranscripts runs before each read.
func (w *workspace) copyTranscripts(context.Context) {
	if err := w.transcripts.Save(w.sessions.get()); err != nil {
		w.log.Warn("the agent's transcript was not copied; this checkpoint may hold an older one", "error", err)
	}
}
