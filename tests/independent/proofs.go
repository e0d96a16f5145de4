// Checks a bundle's notes and proofs with Go's sumdb packages: proofs KEY BUNDLE [OLDER_CHECKPOINT...]
package main

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proved struct {
	Version, Index, Size int64
	Head                 string
	Proof                []string
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (p proved) hashes() []tlog.Hash {
	hashes := make([]tlog.Hash, len(p.Proof))
	for n, text := range p.Proof {
		copy(hashes[n][:], must(hex.DecodeString(text)))
	}
	return hashes
}

func main() {
	keys := note.VerifierList(must(note.NewVerifier(os.Args[1])))
	bundle := must(zip.OpenReader(os.Args[2]))
	read := func(name string) []byte { return must(fs.ReadFile(bundle, name)) }
	tree := func(signed []byte) (int64, tlog.Hash) {
		lines := strings.Split(must(note.Open(signed, keys)).Text, "\n")
		return must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
	}
	must(note.Open(read("manifest.sig"), keys))
	size, root := tree(read("checkpoint.txt"))
	var manifest struct {
		Chains []struct {
			Window *string
			Folder string
			Leaves []proved
		}
		Extends []proved
	}
	check(json.Unmarshal(read("manifest.json"), &manifest))

	included := 0
	for _, chain := range manifest.Chains {
		stream := "ledger"
		if chain.Window != nil {
			stream = "w/" + *chain.Window
		}
		var first struct{ Salt string }
		events := strings.Split(string(read(chain.Folder+"/events.tsv")), "\t")[2]
		check(json.NewDecoder(strings.NewReader(events)).Decode(&first))
		id := sha256.Sum256([]byte(first.Salt + "\n" + stream))
		for _, leaf := range chain.Leaves {
			record := tlog.RecordHash([]byte(fmt.Sprintf("%x %d %s", id[:16], leaf.Version, leaf.Head)))
			check(tlog.CheckRecord(leaf.hashes(), size, root, leaf.Index, record))
			included++
		}
	}
	for n, name := range os.Args[3:] {
		oldSize, oldRoot := tree(must(os.ReadFile(name)))
		check(tlog.CheckTree(manifest.Extends[n].hashes(), size, root, oldSize, oldRoot))
	}
	fmt.Printf("%d inclusion proofs, %d consistency proofs\n", included, len(os.Args[3:]))
}
