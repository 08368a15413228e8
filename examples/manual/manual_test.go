// Package manual checks the code and the links in the project's pages.
package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// Each block of Go is added to testdata/scope.go: as the body of a function, unless it declares one.
func TestCodeCompiles(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	source, blocks := read(t, "testdata/scope.go"), 0
	for _, page := range pages {
		text := read(t, page)
		for _, at := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			line := 1 + strings.Count(text[:at[2]], "\n")
			code := fmt.Sprintf("\n//line %s:%d\n%s", page, line, text[at[2]:at[3]])
			if !strings.Contains(code, "\nfunc ") {
				code = "\nfunc _() {" + code + "}\n"
			}
			source += code
			blocks++
		}
	}
	require.Positive(t, blocks)

	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "scope.go", source, 0)
	require.NoError(t, err)
	config := types.Config{
		Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
			compiled, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", path).Output()
			if err != nil {
				return nil, err
			}
			return os.Open(strings.TrimSpace(string(compiled)))
		}),
		Error: func(err error) { assert.Contains(t, err.Error(), "declared and not used") },
	}
	_, _ = config.Check("manual", files, []*ast.File{file}, nil) // config.Error has seen each error
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation, links := regexp.MustCompile(`[^\w -]`), 0
	require.NoError(t, filepath.WalkDir("../..", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		for _, m := range link.FindAllStringSubmatch(read(t, page), -1) {
			links++
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || m[2] == "" {
				continue
			}
			var anchors []string
			for _, h := range heading.FindAllStringSubmatch(read(t, target), -1) {
				anchors = append(anchors, strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(h[1], "")), " ", "-"))
			}
			assert.Contains(t, anchors, m[2], "%s links to %s", page, target)
		}
		return nil
	}))
	assert.Positive(t, links)
}
