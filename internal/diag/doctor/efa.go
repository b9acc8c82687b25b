package doctor

import (
	"cmp"
	"regexp"
	"strings"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// What an instance type's EFA can do, as AWS lists it. What a device says of itself comes first.
const (
	unknownEFA = iota
	sendsOnly
	readsOnly
	readsAndWrites
)

var generations = [...]*regexp.Regexp{
	sendsOnly:      regexp.MustCompile(`^(?:c5n|[mr]5d?n|m5zn|x2iezn|i3en|dl[12]q?|g4dn|g5|inf1|p3dn|vt1)$`),
	readsOnly:      regexp.MustCompile(`^(?:p4de?|c7gn|hpc7g)$`),
	readsAndWrites: regexp.MustCompile(`^(?:p[56].*|trn.*|hpc.*|g[67].*|[cmr][6-9].*)$`),
}

func (c *patient) efaGeneration() int {
	family, _, _ := strings.Cut(c.Settings[facts.Instance].Is, ".")
	for g, types := range generations {
		if types != nil && types.MatchString(family) {
			return g
		}
	}
	return unknownEFA
}

// Only the larger sizes of a family have EFA, and the old families none.
var withoutEFA = regexp.MustCompile(`^(?:t\d\w*|p[23]|g3s?|[cmr][345][ad]?d?)\.|\.(?:micro|small|medium|large|[2]?xlarge)$`).MatchString

// reads says whether the device can, and how that is known.
func (c *patient) reads() facts.Value[bool] {
	for _, h := range c.Hosts {
		for _, d := range h.Devices {
			if d.EFA() && d.Reads.Shown() {
				return d.Reads
			}
		}
	}
	g := c.efaGeneration()
	return facts.Value[bool]{Is: g > sendsOnly, Quote: when(g != unknownEFA, c.Settings[facts.Instance].Quote)}
}

func efaCannotRead(c *patient) verdict {
	efa, reads, refused := c.onEFA(), c.reads(), c.failure(facts.Register, syscall.EOPNOTSUPP)
	cannot := when(!reads.Is, reads.Quote)
	return strongest(
		given(proven, c.sign(facts.EFACannotRead), efa),
		given(proven, when(refused.Read || !refused.Write, refused.Quote), efa, cannot),
		given(likely, when(!reads.Is && (refused.Read || !refused.Write && !c.saw(facts.UsesWrites, facts.UsesGPUMemory)), refused.Quote), efa),
		given(likely, efa, cannot, when(!c.saw(facts.Succeeded, facts.Snapshot), c.sign(facts.UsesReads)), c.sign(facts.Failed)),
		given(noted, when(c.saw(facts.Snapshot), efa), cannot),
	)
}

func efaCannotWrite(c *patient) verdict {
	efa, refused := c.onEFA(), c.failure(facts.Register, syscall.EOPNOTSUPP)
	generation := c.efaGeneration()
	cannot := when(generation == sendsOnly || generation == readsOnly, c.Settings[facts.Instance].Quote)
	return strongest(
		given(proven, c.sign(facts.EFACannotWrite), efa),
		given(proven, when(refused.Write, refused.Quote), efa),
		given(likely, refused.Quote, efa, c.sign(facts.UsesWrites)),
		given(likely, efa, cannot, when(!c.saw(facts.Succeeded, facts.Snapshot), c.sign(facts.UsesWrites)), c.sign(facts.Failed)),
	)
}

func efaHasNoConnections(c *patient) verdict {
	efa := c.onEFA()
	return strongest(
		given(proven, efa, c.failed(facts.CreateQP, syscall.EOPNOTSUPP, syscall.ENOSYS)),
		given(proven, efa, c.failed(facts.CreateQP, unsaid, syscall.EINVAL), c.sign(facts.UsesRC)),
		given(likely, efa, cmp.Or(c.failed(facts.CreateQP, unsaid), c.failed(facts.ResolveAddress))),
	)
}

func forkUnsafe(c *patient) verdict {
	return strongest(given(proven, c.sign(facts.ForkAborted)), given(likely, c.failed(facts.Fork, syscall.ENOMEM), c.onEFA()))
}

func efaPageLimit(c *patient) verdict {
	short, large := when(c.tight() == "", c.failed(facts.Register, syscall.ENOMEM)), when(c.Largest.Is >= 16<<30, c.Largest.Quote)
	unlimited := when(c.limit().Bytes == facts.Unlimited, c.limit().Quote)
	return strongest(given(proven, short, c.onEFA(), large, unlimited), given(likely, short, c.onEFA(), cmp.Or(large, unlimited)))
}

func securityGroup(c *patient) verdict {
	var unanswered facts.Quote
	for _, p := range ports(c.host, func(p *facts.Port) bool { return p.Device.EFA() && p.Sent.Is > 0 && p.Received.Is == 0 }) {
		unanswered = p.Received.Quote
	}
	silent := when(!c.saw(facts.PeerStoppedResponding), c.sign(facts.PeerUnresponsive))
	if c.saw(facts.GroupHasSelf) && !c.saw(facts.GroupLacksSelf) {
		return verdict{}
	}
	return strongest(
		given(suspect, c.sign(facts.GroupLacksSelf), c.onEFA()).explaining(cmp.Or(silent, c.sign(facts.Hangs))),
		given(likely, cmp.Or(silent, unanswered)),
		given(likely, c.onEFA(), when(!c.saw(facts.Succeeded, facts.PeerStoppedResponding), c.sign(facts.GroupMentioned)), c.sign(facts.Hangs)),
	).with("GROUP", c.Settings[facts.Group].Is)
}
