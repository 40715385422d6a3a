package pebbledb

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/store"
)

func TestLogHoldsWhatWasWrittenAfterEverySync(t *testing.T) {
	db := &DB{sequencer: store.NewSequencer(1)}
	fs, dir := pebbleFS{vfs.Default, db}, t.TempDir()
	random, noise := rand.New(rand.NewPCG(1, 2)), rand.NewChaCha8([32]byte{})
	first, second := filepath.Join(dir, "1.log"), filepath.Join(dir, "2.log")
	fill := func(file vfs.File, path string, reused bool) {
		var want []byte
		for _, size := range []int{1, logBlockBytes - 1, 0, logBlockBytes, 100, logAheadBytes, 7, logBufferBytes, 2*logBufferBytes + 5, 9} {
			data := make([]byte, size+random.IntN(2)*len(want)%977)
			_, _ = noise.Read(data)
			testkit.Must(file.Write(data))
			testkit.OK(t, file.SyncData())
			want = append(want, data...)
			rest, intact := bytes.CutPrefix(testkit.Must(os.ReadFile(path)), want)
			if !intact || !reused && len(bytes.Trim(rest, "\x00")) > 0 {
				t.Fatalf("the log differs after %d bytes, the last %d in one write", len(want), len(data))
			}
		}
		testkit.Must(file.Write([]byte("trailer")))
		if testkit.OK(t, file.Close()); !bytes.HasPrefix(testkit.Must(os.ReadFile(path)), append(want, "trailer"...)) {
			t.Error("closing lost the end of the log")
		}
	}
	fill(testkit.Must(fs.Create(first, "")), first, false)
	fill(testkit.Must(fs.ReuseForWrite(first, second, "")), second, true)
}

// watchedFile refuses its first writes as misaligned, and counts those that make it longer.
type watchedFile struct {
	vfs.File
	refusals, growths int
}

func (f *watchedFile) WriteAt(data []byte, offset int64) (int, error) {
	if f.refusals > 0 {
		f.refusals--
		return 0, &os.PathError{Op: "write", Err: syscall.EINVAL}
	}
	if offset+int64(len(data)) > testkit.Must(f.Stat()).Size() {
		f.growths++
	}
	return f.File.WriteAt(data, offset)
}

func TestSmallSyncsRarelyGrowTheLog(t *testing.T) {
	file := &watchedFile{File: testkit.Must(vfs.NewMem().Create("1.log", ""))}
	log := new(DB).newLogFile(file)
	for range 1000 {
		testkit.Must(log.Write(make([]byte, 1<<10)))
		testkit.OK(t, log.SyncData())
	}
	if file.growths != 4 {
		t.Errorf("1,000 KiB made the file grow %d times, want 4", file.growths)
	}
}

func TestLogGivesUpDirectWritesThatTheFilesystemRefuses(t *testing.T) {
	file := &watchedFile{File: testkit.Must(vfs.NewMem().Create("1.log", "")), refusals: 1}
	log := new(DB).newLogFile(file).(*logFile)
	log.direct = true
	testkit.Must(log.Write([]byte("record")))
	if testkit.OK(t, log.SyncData()); log.direct || file.growths != 1 {
		t.Errorf("direct is %v after %d writes, want one ordinary write", log.direct, file.growths)
	}
}
