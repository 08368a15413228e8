package sqlscan

import "strings"

// IsSqlcExec reports whether sql begins with sqlc's header for a query whose result
// the generated code drops. Other kinds, such as :execrows, do not count.
func IsSqlcExec(sql string) bool {
	_, kind := SqlcHeader(sql)
	return kind == "exec"
}

// SqlcHeader returns the parts of the comment "name: X :kind" that sql begins with,
// if it does. It does not allocate.
func SqlcHeader(sql string) (name, kind string) {
	header, _, _ := strings.Cut(strings.TrimSpace(sql), "\n")
	switch {
	case strings.HasPrefix(header, "--"):
		header = header[2:]
	case strings.HasPrefix(header, "#"):
		header = header[1:]
	case strings.HasPrefix(header, "/*"):
		header, _, _ = strings.Cut(header[2:], "*/")
	default:
		return "", ""
	}
	header, named := strings.CutPrefix(strings.TrimSpace(header), "name:")
	name, kind, found := strings.Cut(header, ":")
	if name = strings.TrimSpace(name); !named || !found || name == "" || strings.ContainsAny(name, " \t") {
		return "", ""
	}
	return name, kind
}
