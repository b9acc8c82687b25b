package wire_test

import (
	"encoding/hex"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/golden"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const goldenFinding = `{"id":"i","evidence":"e","fix":"f"}`

func TestEveryFieldOfANoteKeepsItsName(t *testing.T) {
	const refusal = `{"path":"p","id":"i","evidence":"e","fix":"f"}`
	golden.JSON[wire.Note](t, `{"id":1,`+
		`"hello":{"version":2,"node":"000102030405060708090a0b0c0d0e0f","proof":"aGk=",`+
		`"paths":["shm","tcp"],"disabled":["shm"],"encrypt":true,"plaintext":true,`+
		`"loopback":{"kernel":"k","network":"n","dialler":"d","listener":"l"},"timeout_ms":3,"stripes":4},`+
		`"step":{"data":"aGk=","verdict":true,"refusal":`+goldenFinding+`},`+
		`"lookup":{"name":"wal","region":5},"fence":{"session":6,"newest":7,"live":[6]},`+
		`"answer":{"region":8,"size":9,"access":7,"storage":{"medium":"m","domain":"d","method":"p","id":10,"refusal":`+refusal+`},`+
		`"nic_atomics":true,"bounced":true,"ticket":"aGk=","refusal":`+refusal+`,"proofs":["aGk="]},`+
		`"heartbeat":{"lanes":[{"steps":11,"replied":12,"blocked":true}],"poll":true},"credit":13,"room":19,"unused":20,"revoked":14,"widen":true,`+
		`"report":{"tallies":[{"rung":"direct","class":"read","ops":15,"bytes":16,"errors":17}],`+
		`"fallbacks":[{"path":"p","id":"i","evidence":"e","fix":"f","count":18}]},"drain":true,"prove_keys":true,"goodbye":"why"}`)
	golden.JSON[wire.Ranking](t, `{"ns":[1,2],"native":true}`)
}

func TestVerbsMessagesHaveTheirGoldenBytes(t *testing.T) {
	golden.JSON[wire.VerbsOffer](t, `{"endpoints":[{"device":"rxe0","port":1,"type":"roce-v2","address":"192.0.2.1/24",`+
		`"lid":2,"mtu":4096,"gbps":2.5,"numa":-1,"software":true}],"patience_ns":3}`)
	golden.JSON[wire.VerbsVerdict](t, `{"refusal":`+goldenFinding+`,"doubt":`+goldenFinding+`}`)
	golden.JSON[wire.VerbsNote](t, `{"id":1,"answer":true,`+
		`"connect":{"pipe":2,"from":3,"to":4,"mtu":1024,"qp":5,"psn":6,"reads":7,"messages":true,"secret":"aGk="},`+
		`"accept":{"qp":8,"port":9,"reads":10,"pad":18446744073709551615,"pad_key":4294967295,"window":11,"slot":12,"cramped":`+goldenFinding+`},`+
		`"drop":{"pipe":13},"dropped":{"pipe":14,"cause":`+goldenFinding+`},"open":{"region":15,"devices":["rxe0"]},`+
		`"keys":{"region":16,"closed":true,"numa":17,"by_device":{"rxe0":{"address":18,"key":19,"serves":3,`+
		`"refusal":`+goldenFinding+`,"unpinned":`+goldenFinding+`,"durable":true,"cached":`+goldenFinding+`}}},`+
		`"withdraw":{"region":20,"closed":true},"ack":{"pipe":21,"count":22},"retry":true,`+
		`"refusal":`+goldenFinding+`,"give_up":`+goldenFinding+`}`)

	e, b := wire.Envelope{Pipe: 0x0102, Ack: wire.Ack{Pipe: 3, Count: 4}}, make([]byte, wire.EnvelopeSize)
	e.Put(b)
	if hex.EncodeToString(b) != "02010000"+"03000000"+"04000000" || wire.ParseEnvelope(b) != e {
		t.Errorf("an envelope is %x, and comes back as %v", b, wire.ParseEnvelope(b))
	}
}

func TestFabricMessagesHaveTheirGoldenText(t *testing.T) {
	golden.JSON[wire.FabricOffer](t, `{"providers":["efa","tcp"],"spares":["tcp"]}`)
	golden.JSON[wire.FabricPort](t, `{"name":"aGk=","slot":8192,"rails":2,"rma":3,"native":1,"chunks":true,"kernel":"k","refusals":{"2":`+goldenFinding+`}}`)
	golden.JSON[wire.FabricNote](t, `{"id":1,"answer":true,"pipe":2,"connect":["aGk="],"ready":[true,false],"drop":true,"dropped":`+goldenFinding+`,`+
		`"open":3,"withdraw":4,"keys":{"region":5,"serves":3,"places":[{"address":6,"key":18446744073709551615}]},"refusal":`+goldenFinding+`}`)
}

func TestTheProtocolKeepsItsNumbers(t *testing.T) {
	for name, numbers := range map[string][2]string{
		"records": {"\x01\x02\x03", string([]byte{byte(wire.RecordNote), byte(wire.RecordSegment), byte(wire.RecordAside)})},
		"asides":  {"NSB", string([]byte{wire.AsideNote, wire.AsideSegment, wire.AsideBell})},
		"fabric's words": {"\xf0\xf1\xf2\xf3\xf4\xf5\xf6", string([]byte{
			wire.Knock, wire.Welcome, wire.AskRead, wire.AskWrite, wire.Proceed, wire.Done, wire.Declined,
		})},
		"statuses": {"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b", string([]wire.Status{
			wire.OK, wire.Revoked, wire.Bounds, wire.Denied, wire.Misaligned, wire.NotDurable, wire.Storage,
			wire.InboxFull, wire.DeviceFailed, wire.Flushing, wire.TooManyFlushes, wire.GPUFailed,
		})},
	} {
		if want, got := numbers[0], numbers[1]; got != want {
			t.Errorf("%s: got %x, want %x", name, got, want)
		}
	}
	got := [...]int64{wire.TokenSize, wire.FabricPad, wire.PadSize, wire.MessageWindow, wire.MessageCost(1)}
	if want := [...]int64{8, 64, 4096, 4 << 20, 257}; got != want {
		t.Errorf("sizes: got %v, want %v", got, want)
	}
	if o := wire.OutcomeOf(wire.Flushing); hex.EncodeToString(o[:]) != "09"+"00"+"0000"+"01"+"000000" {
		t.Errorf("an outcome is %x", o)
	}
}
