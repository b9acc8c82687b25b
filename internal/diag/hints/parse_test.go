package hints

import (
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func parse(t *testing.T, text string) Hints {
	t.Helper()
	hints, err := Parse(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return hints
}

var spellings = map[string][]string{
	"FI_EP_MSG, FI_RMA, FI_ATOMIC": {
		"rma,atomic,ep=msg", "FI_RMA|FI_ATOMIC FI_EP_MSG", "Rma; ATOMICS; type = fi_ep_msg;", "caps=rma|atomic,ep_msg", "rma + atomic, ep: MSG",
		"\ufeff“rma,\u00a0atomic,\u200b\r\nep=msg,”\r\n", `'rma', 'atomic', ep="msg",`, "[ FI_RMA, FI_ATOMIC ]\rep=msg", "caps=0x14ULL ep=1",
		"struct fi_info *hints = fi_allocinfo();\r\nhints->caps = FI_RMA | // one-sided\r\n\tFI_ATOMIC; /* not\nFI_MSG */ hints->ep_attr->type = FI_EP_MSG;",
		"ctx.hints->caps = FI_TAGGED; ctx.hints->caps = FI_MSG | \\\r\n FI_RMA; ctx.hints->caps |= FI_ATOMIC; ctx.hints->caps &= ~FI_MSG; ep_attr.type=FI_EP_MSG",
	},
	`provider="verbs;ofi_rxm", FI_EP_RDM`: {
		"provider=verbs;ofi_rxm,rdm", "verbs;ofi_rxm rdm", "provider=VERBS;OFI_RXM;ep=rdm", `hints->fabric_attr->prov_name = strdup("verbs;ofi_rxm"); FI_EP_RDM`,
		`hints->fabric_attr->prov_name = (char *) "verbs;ofi_rxm"; hints->domain_attr->name = NULL; rdm`,
	},
	`provider="udp", ofi_rxd, domain="Lo.1"`:                                       {"provider=udp;rxd domain=Lo.1"},
	"FI_LOCAL_MR, FI_MR_BASIC":                                                     {"mr=basic,mode=local_mr", "FI_MR_BASIC,FI_LOCAL_MR"},
	"FI_CONTEXT2, FI_MR_LOCAL, FI_MR_VIRT_ADDR":                                    {"context2,mr=local,virt-addr", "mr=local,mr=virt_addr,FI_CONTEXT2"},
	"FI_THREAD_SAFE, FI_PROGRESS_AUTO":                                             {"progress=auto,threading=safe", "h->domain_attr->progress=FI_PROGRESS_AUTO,safe"},
	"domain_attr->control_progress=FI_PROGRESS_MANUAL":                             {"control_progress=manual"},
	"FI_ORDER_SAS, tx_attr->inject_size=4096, rx_attr->msg_order=FI_ORDER_SAS":     {"sas, inject=4 * (1 << 10), hints->rx_attr->msg_order = FI_ORDER_SAS"},
	"ep_attr->tx_ctx_cnt=FI_SHARED_CONTEXT, ep_attr->rx_ctx_cnt=FI_SHARED_CONTEXT": {"shared contexts", "FI_SHARED_CONTEXT", "stx,srx"},
	"xrc, ep_attr->rx_ctx_cnt=FI_SHARED_CONTEXT":                                   {"xrc"},
	"ofi_rxm, xrc": {"XRC,RXM"},
	"FI_PROTO_RDMA_CM_IB_XRC, FI_VERSION(1,5)": {"api=1.5,FI_PROTO_RDMA_CM_IB_XRC", "FI_VERSION(1, 5) proto=rdma_cm_ib_xrc"},
	"": {"hints->mode = 0;", "ep=unspec"},
}

func TestEverySpellingGivesTheSameHints(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range texts {
			if got := parse(t, text).String(); got != want {
				t.Errorf("%q: got %s, want %s", text, got, want)
			}
		}
	}
}

func TestAComplementOffersEveryOtherBit(t *testing.T) {
	got := parse(t, "hints->mode = ~0; hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);").request(0)
	if got.Mode != 1<<64-1 || got.MRMode != ^3 {
		t.Errorf("got %#x and %#x", got.Mode, got.MRMode)
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"rma,atmoic":                         `"atmoic" is no hint; the nearest is atomic`,
		"FI_MR_VIRT_ADR":                     "the nearest is FI_MR_VIRT_ADDR",
		"ep=rmd":                             `"rmd" is no value of ep_attr->type; the nearest is rdm`,
		"hints->domain_attr->mr_mod = 0":     "the nearest is domain_attr->mr_mode",
		"hints->mode = FI_MR_LOCAL":          "FI_MR_LOCAL belongs in domain_attr->mr_mode, not in mode",
		"raw":                                "could be FI_MR_RAW or FI_ORDER_RAW",
		"ep=msg,rdm":                         "FI_EP_MSG and FI_EP_RDM exclude each other",
		"ep=msg|rdm":                         "takes one value",
		"ep=4294967297":                      "too large",
		"inject=size":                        "takes a number",
		"hints->tx_attr->size = 64 + 1;":     `"1" is no hint`,
		"caps=(rma":                          "ends where a closing ) should follow",
		"provider=":                          "the name of a provider",
		"rma\x1b[2J":                         `at "\x1b[2J"`,
		" ,\n":                               "empty",
		"\xff\xfer\x00":                      "not text in UTF-8",
		"domain=" + strings.Repeat("x", 256): "longer than 255 bytes",
		strings.Repeat("rma,", 4097):         "longer than 16384 bytes",
		"caps=~0 mode=~0 order=~0 mr=~0 rx_attr->caps=~0": "may have 100",
	} {
		_, err := Parse(text)
		assert.ErrorSays(t, err, want)
	}
}
