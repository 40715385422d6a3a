package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/wagglemq/waggle/internal/cli"
)

// file is one entry of an archive.
type file struct {
	name    string
	content []byte
	mode    fs.FileMode
}

func (f file) writeIn(dir string) error {
	path := filepath.Join(dir, f.name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, f.content, f.mode)
}

// sharedFiles returns what is the same on every platform.
func (r *release) sharedFiles() ([]file, error) {
	var files []file
	for _, pattern := range []string{"LICENSE", "README.md", "docs/*.*"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			content, err := os.ReadFile(name)
			if err != nil {
				return nil, err
			}
			files = append(files, file{filepath.ToSlash(name), content, 0o644})
		}
	}

	root := cli.NewRoot()
	root.InitDefaultCompletionCmd()
	var bash, zsh, fish, powershell bytes.Buffer
	err := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh),
		root.GenFishCompletion(&fish, true), root.GenPowerShellCompletionWithDesc(&powershell))
	files = append(files,
		file{"completions/waggle.bash", bash.Bytes(), 0o644}, file{"completions/waggle.zsh", zsh.Bytes(), 0o644},
		file{"completions/waggle.fish", fish.Bytes(), 0o644}, file{"completions/waggle.ps1", powershell.Bytes(), 0o644})

	for _, page := range manPages(root, r.version, r.date) {
		var packed bytes.Buffer
		compressor := gzip.NewWriter(&packed)
		_, writeErr := io.WriteString(compressor, page.text)
		err = errors.Join(err, writeErr, compressor.Close())
		files = append(files, file{"man/" + page.name + ".1.gz", packed.Bytes(), 0o644})
	}
	return files, err
}

// thirdPartyLicenses gathers the notices of every module linked into the binary.
func thirdPartyLicenses(env []string) ([]byte, error) {
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}	{{.Dir}}{{end}}{{end}}`
	listing, err := run("", env, "go", "list", "-deps", "-f", format, "./cmd/waggle")
	if err != nil {
		return nil, err
	}
	var text []byte
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(string(listing)))) {
		module, dir, ok := strings.Cut(strings.TrimSpace(line), "\t")
		if !ok {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			stem := strings.TrimSuffix(strings.ToUpper(entry.Name()), strings.ToUpper(filepath.Ext(entry.Name())))
			if entry.IsDir() || !slices.Contains([]string{"LICENSE", "LICENCE", "COPYING", "NOTICE"}, stem) {
				continue
			}
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "==== %s: %s\n\n%s\n", module, entry.Name(), content)
		}
	}
	return text, nil
}

func writeTar(path, folder string, files []file, date time.Time) error {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, f := range files {
		header := tar.Header{Name: folder + "/" + f.name, Mode: int64(f.mode), Size: int64(len(f.content)), ModTime: date}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(f.content); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), compressor.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}

func writeZip(path, folder string, files []file, date time.Time) error {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, f := range files {
		header := zip.FileHeader{Name: folder + "/" + f.name, Method: zip.Deflate, Modified: date}
		header.SetMode(f.mode)
		entry, err := archive.CreateHeader(&header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(f.content); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}
