package testsupport

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// cacheDir is where the install scripts put servers that the system lacks.
func cacheDir() string {
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "txbound")
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "txbound")
}

// findServer returns the path of an installed server of the kind, or "".
func findServer(kind Kind) string {
	name := "mysqld"
	switch {
	case kind.IsPostgres():
		name = "postgres"
	case kind == MariaDB1011:
		name = "mariadbd"
	}
	for _, path := range findPrograms(name) {
		if kind.accepts(versionOf(path)) {
			return path
		}
	}
	return ""
}

// findPrograms looks beyond PATH because packagers keep servers off it. Links
// are resolved, since a server's helper programs lie beside the real file.
func findPrograms(name string) []string {
	var paths []string
	if path, err := exec.LookPath(name); err == nil {
		paths = append(paths, path)
	}
	for _, dir := range []string{
		filepath.Join(cacheDir(), "*", "bin"),
		"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/sbin", "/usr/libexec",
		"/opt/homebrew/opt/*/bin", "/usr/local/opt/*/bin",
	} {
		matches, _ := filepath.Glob(filepath.Join(dir, name)) // A malformed pattern matches nothing.
		paths = append(paths, matches...)
	}
	for i, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths[i] = resolved
		}
	}
	return paths
}

var versions sync.Map // program path to its --version output

func versionOf(path string) string {
	if known, ok := versions.Load(path); ok {
		return known.(string)
	}
	out, _ := exec.Command(path, "--version").Output() // A program that cannot run has no version.
	version := strings.TrimPrefix(string(out), path)
	versions.Store(path, version)
	return version
}

var versionNumber = regexp.MustCompile(`(?:\(PostgreSQL\)|Ver) (\d+)(?:\.(\d+))?`)

// accepts reports whether a program with this --version output is of kind k.
func (k Kind) accepts(version string) bool {
	match := versionNumber.FindStringSubmatch(version)
	if match == nil {
		return false
	}
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	switch k {
	case Postgres15:
		return major == 15
	case Postgres18:
		return major == 18
	case AnyPostgres:
		return major >= 15
	case MySQL84:
		// MariaDB installs itself as mysqld too.
		return !strings.Contains(version, "MariaDB") && major*100+minor >= 804
	default:
		return major*100+minor >= 1011
	}
}
