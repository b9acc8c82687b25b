package key

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
)

const (
	protocol = "yonder"
	// automaticName in a certificate lets a peer with another key name the likely mistake.
	automaticName = "yonder automatic key"
)

// A Key is a certificate that every holder of one secret derives in the same way.
// In a handshake, each end proves that it has the private half.
type Key struct {
	cert      tls.Certificate
	public    ed25519.PublicKey
	proofKey  []byte // proves possession of the key on a connection that is already open
	alpn      string // offered as an application protocol, so that a server with several can choose
	source    string // where the key came from, for errors
	automatic bool   // it is the default key, which the library made
}

func derive(secret []byte, source string, automatic bool) (Key, error) {
	secret, err := canonical(secret, source)
	if err != nil {
		return Key{}, err
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, "yonder identity 1", ed25519.SeedSize)
	if err != nil {
		return Key{}, err
	}
	proofKey, err := hkdf.Key(sha256.New, secret, nil, "yonder possession 1", sha256.Size)
	if err != nil {
		return Key{}, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	k := Key{public: private.Public().(ed25519.PublicKey), proofKey: proofKey, source: source, automatic: automatic}
	k.alpn = fmt.Sprintf("%s/%x", protocol, []byte(k.public[:8]))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: protocol}, NotAfter: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)}
	if automatic {
		template.Subject.CommonName = automaticName
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.public, private)
	k.cert = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	return k, err
}

// A Ring is the keys that a node accepts, the preferred one first.
type Ring []Key

// IDs returns names for the keys. They are safe to print, because every handshake shows them in the clear.
func (r Ring) IDs() (ids []string) {
	for _, k := range r {
		ids = append(ids, strings.TrimPrefix(k.alpn, protocol+"/"))
	}
	return ids
}

// Handshake makes c a TLS 1.3 connection to another holder of one of the keys, and returns that key.
func (r Ring) Handshake(ctx context.Context, c net.Conn, isDialer bool) (*tls.Conn, Key, error) {
	shared := r[0]
	config := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		// There are no names or authorities to check: VerifyConnection checks the key itself.
		InsecureSkipVerify: true,
		VerifyConnection: func(s tls.ConnectionState) (err error) {
			shared, err = r.match(s)
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &shared.cert, nil },
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			i := slices.IndexFunc(r, func(k Key) bool { return slices.Contains(hello.SupportedProtos, k.alpn) })
			return &r[max(i, 0)].cert, nil
		},
	}
	conn := tls.Server(c, config)
	if isDialer {
		for _, k := range r {
			config.NextProtos = append(config.NextProtos, k.alpn)
		}
		conn = tls.Client(c, config)
	}
	err := conn.HandshakeContext(ctx)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		err = errNotYonder
	} else if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Error() == "remote error: tls: bad certificate" {
		err = errs.Errorf(errs.ErrUnauthorized, "the keys differ: the peer has none of %s", strings.Join(r.IDs(), ", "))
	}
	return conn, shared, err
}

var errNotYonder = errors.New("what answers there is not a Yonder node")

// match returns the key of the peer's certificate, or an error that says where each end's key came from.
func (r Ring) match(s tls.ConnectionState) (Key, error) {
	if s.NegotiatedProtocol != protocol || len(s.PeerCertificates) == 0 {
		return Key{}, errNotYonder
	}
	theirs := s.PeerCertificates[0]
	for _, k := range r {
		if k.public.Equal(theirs.PublicKey) {
			return k, nil
		}
	}
	mine := "is from " + r[0].source
	peers := "is another"
	if r[0].automatic {
		mine = "was made automatically in " + r[0].source
	}
	if theirs.Subject.CommonName == automaticName {
		peers = "was made automatically on its host"
	}
	return Key{}, errs.Errorf(errs.ErrUnauthorized,
		"the keys differ: this node's key %s, and the peer's %s; copy one key file to both hosts, or give both the same $YONDER_KEY", mine, peers)
}
