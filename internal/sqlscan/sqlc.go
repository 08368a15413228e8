package sqlscan

import "strings"

// IsSqlcExec reports whether sql begins with sqlc's header for a query whose result
// the generated code drops: a comment that reads "name: X :exec". Other kinds, such
// as :execrows, do not count, nor does a header further down. It does not allocate.
func IsSqlcExec(sql string) bool {
	header, _, _ := strings.Cut(strings.TrimSpace(sql), "\n")
	switch {
	case strings.HasPrefix(header, "--"):
		header = header[2:]
	case strings.HasPrefix(header, "#"):
		header = header[1:]
	case strings.HasPrefix(header, "/*"):
		header, _, _ = strings.Cut(header[2:], "*/")
	default:
		return false
	}
	header, named := strings.CutPrefix(strings.TrimSpace(header), "name:")
	name, exec := strings.CutSuffix(header, ":exec")
	name = strings.TrimSpace(name)
	return named && exec && name != "" && !strings.ContainsAny(name, " \t:")
}
