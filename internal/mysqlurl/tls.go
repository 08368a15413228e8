package mysqlurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// A tlsMode is one of the values of MySQL's ssl-mode. Each asks for more than the last.
type tlsMode int

const (
	unstated tlsMode = iota
	disabled
	preferred
	required
	verifyCA
	verifyIdentity
)

// tlsModes gives the meaning of each value of each parameter that sets the mode, both folded.
var tlsModes = map[string]map[string]tlsMode{
	"tls": {"false": disabled, "preferred": preferred, "skipverify": required, "true": verifyIdentity},
	"ssl": {
		"false": disabled, "true": verifyIdentity, "": verifyIdentity, "require": required, "required": required,
		`{"rejectunauthorized":true}`: verifyIdentity, `{"rejectunauthorized":false}`: required,
	},
	"sslmode": {
		"disable": disabled, "disabled": disabled, "none": disabled, "allow": preferred, "prefer": preferred, "preferred": preferred,
		"require": required, "required": required, "trust": required,
		"verifyca": verifyCA, "verifyidentity": verifyIdentity, "verifyfull": verifyIdentity,
	},
	"sslaccept":               {"acceptinvalidcerts": required, "strict": verifyIdentity},
	"usessl":                  {"false": disabled, "true": required},
	"requiressl":              {"false": unstated, "true": required},
	"ssldisabled":             {"false": unstated, "true": disabled},
	"verifyservercertificate": {"false": unstated, "true": verifyCA},
	"sslverifycert":           {"false": unstated, "true": verifyCA},
	"sslverifyidentity":       {"false": unstated, "true": verifyIdentity},
	"sslcheckhostname":        {"false": unstated, "true": verifyIdentity},
	"xtlsinsecureskipverify":  {"false": verifyIdentity, "true": required},
}

// A tlsRequest gathers what the parameters say about TLS. The strictest wins.
type tlsRequest struct {
	mode          tlsMode
	off           bool   // some parameter turns TLS off
	registered    string // a name given to mysql.RegisterTLSConfig
	ca, cert, key string // paths of PEM files
}

// add takes a parameter, by its folded name, and reports whether it is about TLS.
func (r *tlsRequest) add(name, value string) (known bool, err error) {
	switch name {
	case "sslca", "sslrootcert", "xtlsca":
		r.ca = value
		return true, nil
	case "sslcert", "xtlscert":
		r.cert = value
		return true, nil
	case "sslkey", "xtlskey":
		r.key = value
		return true, nil
	}
	values, known := tlsModes[name]
	word := strings.ReplaceAll(fold(value), " ", "")
	switch word {
	case "1", "yes", "on":
		word = "true"
	case "0", "no", "off":
		word = "false"
	}
	mode, valid := values[word]
	switch {
	case valid:
		r.mode, r.off = max(r.mode, mode), r.off || mode == disabled
	case name == "tls":
		r.registered = value
	case known:
		return true, errValue
	}
	return known, nil
}

// apply sets cfg's TLS. It replaces the DSN's tls parameter.
func (r *tlsRequest) apply(cfg *mysql.Config) error {
	if r.ca == "" && r.key == "" { // Prisma's sslcert is the authority's certificate
		r.ca, r.cert = r.cert, ""
	}
	switch {
	case r.ca != "" && r.registered != "" && r.mode == unstated: // golang-migrate's tls=custom
		r.mode = verifyIdentity
	case r.ca != "":
		r.mode = max(r.mode, verifyCA)
	case r.key != "":
		r.mode = max(r.mode, required)
	case r.registered != "":
		return r.applyRegistered(cfg)
	}
	if r.mode <= disabled {
		return nil
	}
	if r.off {
		return errors.New("one parameter turns TLS off and another asks for it")
	}
	var err error
	cfg.AllowFallbackToPlaintext = r.mode == preferred || cfg.AllowFallbackToPlaintext
	cfg.TLS, err = r.config(cfg.Addr)
	return err
}

func (r *tlsRequest) applyRegistered(cfg *mysql.Config) error {
	if r.off || r.mode > required {
		return errors.New(`the parameter "tls" names a configuration, which other TLS parameters cannot change`)
	}
	named := mysql.NewConfig()
	named.Net, named.Addr, named.TLSConfig = "tcp", cfg.Addr, r.registered
	named, err := mysql.ParseDSN(named.FormatDSN())
	if err != nil {
		return errors.New(`the parameter "tls" names no configuration that was given to mysql.RegisterTLSConfig`)
	}
	cfg.TLS = named.TLS
	return nil
}

func (r *tlsRequest) config(addr string) (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: r.mode < verifyIdentity} //nolint:gosec // as the mode asks
	config.ServerName, _, _ = net.SplitHostPort(addr)
	if r.ca != "" && r.ca != "system" {
		pem, err := os.ReadFile(r.ca)
		if err != nil {
			return nil, fmt.Errorf("reading the file in ssl-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("the file in ssl-ca holds no PEM certificate")
		}
	}
	if r.key != "" || r.cert != "" {
		pair, err := tls.LoadX509KeyPair(r.cert, r.key)
		if err != nil {
			return nil, fmt.Errorf("reading the files in ssl-cert and ssl-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if r.mode == verifyCA { // crypto/tls has no setting that checks the chain but not the name
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return config, nil
}
