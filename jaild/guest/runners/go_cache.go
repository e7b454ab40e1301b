// PREBUILT: a GOCACHEPROG that lays the writable GOCACHE over the read-only cache of the standard library.
//
// The protocol is in `go doc cmd/go/internal/cacheprog`. The files are in go's own format, so that go reads them
// without this program too, and `go clean -cache` removes them.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	day         = 24 * time.Hour
	keptUnused  = 5 * day
	entryFormat = "v1 %x %x %20d %20d\n"
)

type request struct {
	ID, BodySize       int64
	Command            string
	ActionID, OutputID []byte
}

type response struct {
	ID, Size      int64
	Err, DiskPath string
	KnownCommands []string
	Miss          bool
	OutputID      []byte
	Time          time.Time
}

func main() {
	writable := os.Getenv("GOCACHE")
	// A snippet's GOCACHE is thrown away, but it can still use what the shell has built.
	layers := []string{os.Args[1], writable, filepath.Join(os.Getenv("HOME"), ".cache/go-build")}
	requests, responses := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	responses.Encode(response{KnownCommands: []string{"get", "put", "close"}})
	for {
		var asked request
		var body []byte
		if requests.Decode(&asked) != nil || asked.BodySize > 0 && requests.Decode(&body) != nil {
			return
		}
		var answer response
		switch asked.Command {
		case "get":
			answer = get(layers, asked.ActionID)
		case "put":
			answer = put(writable, asked, body)
		case "close":
			trim(writable)
		}
		answer.ID = asked.ID
		responses.Encode(answer)
	}
}

func path(cache string, id []byte, kind string) string {
	return fmt.Sprintf("%s/%x/%x-%s", cache, id[:1], id, kind)
}

func get(layers []string, action []byte) response {
	for _, cache := range layers {
		entry, _ := os.ReadFile(path(cache, action, "a"))
		var found response
		var made int64
		_, err := fmt.Sscanf(string(entry), "v1 %x %x %d %d\n", new([]byte), &found.OutputID, &found.Size, &made)
		if err != nil {
			continue
		}
		found.DiskPath, found.Time = path(cache, found.OutputID, "d"), time.Unix(0, made)
		if info, err := os.Stat(found.DiskPath); err == nil && info.Size() == found.Size {
			if now := time.Now(); now.Sub(info.ModTime()) > day {
				os.Chtimes(path(cache, action, "a"), now, now)
				os.Chtimes(found.DiskPath, now, now)
			}
			return found
		}
	}
	return response{Miss: true}
}

func put(cache string, asked request, body []byte) response {
	output := path(cache, asked.OutputID, "d")
	err := replace(output, body)
	if err == nil {
		entry := fmt.Appendf(nil, entryFormat, asked.ActionID, asked.OutputID, len(body), time.Now().UnixNano())
		err = replace(path(cache, asked.ActionID, "a"), entry)
	}
	if err != nil {
		return response{Err: err.Error()}
	}
	return response{DiskPath: output}
}

// Builds in other jails may be reading the file.
func replace(name string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(name), "*-d")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	if _, err := draft.Write(content); err != nil {
		return err
	}
	return os.Rename(draft.Name(), name)
}

// Go leaves this to its GOCACHEPROG: once a day, remove what no build has used lately.
func trim(cache string) {
	stamp, now := filepath.Join(cache, "trim.txt"), time.Now()
	last, err := os.Stat(stamp)
	if err == nil && now.Sub(last.ModTime()) < day {
		return
	}
	os.WriteFile(stamp, fmt.Append(nil, now.Unix()), 0o666)
	if err != nil {
		return // a new cache
	}
	names, _ := filepath.Glob(filepath.Join(cache, "??", "*-[ad]"))
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && now.Sub(info.ModTime()) > keptUnused {
			os.RemoveAll(name)
		}
	}
}
