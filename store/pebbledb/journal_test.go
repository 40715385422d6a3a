package pebbledb

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/store"
)

// On the real disk, large values are written from where they lie, among copied ones.
func TestValuesOfEverySizeAndAlignmentComeBack(t *testing.T) {
	dir, noise := t.TempDir(), newNoise(1)
	db, want := mustOpen(t, Options{Dir: dir}), map[string]string{}
	for _, sizes := range [][]int{
		{0, 1, referenceBytes, largeBytes - 1, largeBytes, pagedBytes, pagedBytes + 1, 64 << 10, 300_000, 100},
		{3 * maxKeptBytes},
		slices.Repeat([]int{40 << 10}, 600), // more pieces than one call takes
	} {
		b := store.NewBatch()
		for n, size := range sizes {
			key, value := []byte{'B', byte(len(sizes)), byte(n >> 8), byte(n)}, noise.bytes(size+1)
			if value = value[:size]; n == 7 {
				value = value[1:]
			}
			if n%3 == 0 {
				b.SetSummed(key, value, store.Checksum(value))
			} else {
				b.SetShared(key, value)
			}
			want[string(key)] = string(value)
		}
		testkit.OK(t, store.Await(db.Shard(), db.Shard().Commit(b)))
	}
	wantContents(t, db.Shard(), want)
	testkit.OK(t, db.Close())
	wantContents(t, mustOpen(t, Options{Dir: dir}).Shard(), want)
}

func TestOnlyTheLastRecordCanBeTorn(t *testing.T) {
	const records, valueBytes = 4, 3 * blockBytes
	for name, c := range map[string]struct {
		record, within int64
		kept           int // or 0 for damage
	}{
		"last header":    {records - 1, 9, records - 1},
		"last value":     {records - 1, blockBytes, records - 1},
		"last batch":     {records - 1, headerBytes + valueBytes + 20, records - 1},
		"earlier header": {1, 9, 0},
		"earlier value":  {1, blockBytes, 0},
		"earlier batch":  {1, headerBytes + valueBytes + 20, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			db := mustOpen(t, Options{Dir: dir})
			put(t, db, "B", records, valueBytes)
			testkit.OK(t, db.Close())
			testkit.OK(t, os.Remove(filepath.Join(dir, witnessFile))) // as if it were too recent for that
			path := db.journal.path(1)
			data := testkit.Must(os.ReadFile(path))
			data[blockBytes+c.record*(valueBytes+blockBytes)+c.within] ^= 1
			testkit.OK(t, os.WriteFile(path, data, 0o600))

			for range 2 {
				db, err := Open(Options{Dir: dir})
				if c.kept == 0 {
					wantError(t, err, "is damaged", journalName(1))
					continue
				}
				testkit.OK(t, err)
				if all := testkit.Must(contents(db)); len(all) != c.kept {
					t.Errorf("%d values were kept, want %d", len(all), c.kept)
				}
				testkit.OK(t, db.Close())
			}
		})
	}
}

func TestAStaleBlockWhoseChecksumHappensToMatchIsNoDamage(t *testing.T) {
	options := Options{Dir: "data", FS: vfs.NewMem()}
	db := mustOpen(t, options)
	put(t, db, "B", 1, 10)
	testkit.OK(t, db.Close())
	block, at := make([]byte, blockBytes), place{1, 10 * blockBytes}
	db.journal.secret.putHeader(block, at, header{group: newNoise(1).Uint64()})
	testkit.Must(testkit.Must(options.FS.OpenReadWrite(db.journal.path(1), "")).WriteAt(block, at.offset))
	wantContents(t, mustOpen(t, options).Shard(), map[string]string{"B0000": string(make([]byte, 10))})
}

// A record that a killed process left in the page cache is replayed, and must then outlast a power cut.
func TestWhatIsReplayedIsSynced(t *testing.T) {
	disk := vfs.NewCrashableMem()
	db := mustOpen(t, Options{Dir: "/data", FS: disk})
	unsynced := disk.CrashClone(vfs.CrashCloneCfg{})
	put(t, db, "B", 1, largeBytes)
	whole := make([]byte, aheadBytes)
	testkit.Must(testkit.Must(disk.Open(db.journal.path(1))).ReadAt(whole, 0))
	testkit.Must(testkit.Must(unsynced.OpenReadWrite(db.journal.path(1), "")).WriteAt(whole, 0))

	want := testkit.Must(contents(mustOpen(t, Options{Dir: "/data", FS: unsynced})))
	if len(want) != 1 {
		t.Fatal("the record was not replayed")
	}
	wantContents(t, mustOpen(t, Options{Dir: "/data", FS: unsynced.CrashClone(vfs.CrashCloneCfg{})}).Shard(), want)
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

func writeBlocks(t *testing.T, file *watchedFile, count int64) *journal {
	file.File = testkit.Must(vfs.NewMem().Create("file", ""))
	j := &journal{file: file, fileBytes: count * blockBytes}
	var record draft
	for n := range count {
		record.reset()
		record.padTo(blockBytes)
		testkit.OK(t, j.write(place{offset: n * blockBytes}, &record))
	}
	return j
}

func TestSmallSyncsRarelyGrowTheJournal(t *testing.T) {
	var file watchedFile
	if writeBlocks(t, &file, 4*aheadBytes/blockBytes); file.growths != 4 {
		t.Errorf("the file grew %d times, want 4", file.growths)
	}
}

func TestDirectWritesEndIfTheFilesystemRefusesThem(t *testing.T) {
	file := watchedFile{refusals: 1}
	if j := writeBlocks(t, &file, 1); !j.cached.Load() || file.growths != 1 {
		t.Errorf("cached is %v after %d writes, want one ordinary write", j.cached.Load(), file.growths)
	}
}

// BenchmarkJournal stores a value and deletes the one before, on the real disk.
func BenchmarkJournal(b *testing.B) {
	for _, size := range []int{1 << 10, 256 << 10} {
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			shard, value := mustOpen(b, Options{Dir: b.TempDir()}).Shard(), newNoise(1).bytes(size)
			b.SetBytes(int64(size))
			for n := uint64(1); b.Loop(); n++ {
				batch := store.NewBatch()
				batch.SetShared(binary.BigEndian.AppendUint64([]byte{'B'}, n), value)
				batch.Delete(binary.BigEndian.AppendUint64([]byte{'B'}, n-1), size)
				testkit.OK(b, store.Await(shard, shard.Commit(batch)))
			}
		})
	}
}
