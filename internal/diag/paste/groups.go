package paste

import (
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The JSON of AWS's security groups.

func groupRows() []phrase {
	return []phrase{
		{`"ippermissions(egress)?" ?:`, func(r *reader, m match) { r.endRules(); r.section, r.rules = "rules", r.quote }},
		{`"useridgrouppairs" ?: ?\[ ?(\])?`, func(r *reader, m match) {
			if r.section == "rules" && m.groups[1] == "" {
				r.rules = ""
				r.note(facts.GroupHasSelf)
			}
		}},
	}
}

// endRules ends the rules of one direction of a security group.
func (r *reader) endRules() {
	if r.rules != "" && r.Signs[facts.GroupLacksSelf] == "" {
		r.Signs[facts.GroupLacksSelf] = r.rules + " has no rule that names a group"
	}
	r.rules = ""
}

// A ruleList is what has been read of describe-security-group-rules. Unlike describe-security-groups, it mixes the two directions.
type ruleList struct {
	heading      facts.Quote
	depth        int     // of its brackets
	direction    int     // of the rule that is being read
	allTraffic   bool    // that rule is for every protocol
	shown, named [2]bool // whether a direction has a rule, and one that names a group
}

var rulePart = lazy(`[\[\]]|"ReferencedGroupInfo"|"IsEgress" ?: ?\w+|"IpProtocol" ?: ?"-1"`)

func (r *reader) readRuleList(text string) {
	l := &r.ruleList
	if strings.Contains(text, `"SecurityGroupRules"`) {
		*l = ruleList{heading: r.quote}
	}
	if l.heading == "" {
		return
	}
	for _, part := range rulePart().FindAllString(text, -1) {
		switch {
		case part == "[":
			l.depth++
		case part == "]":
			l.depth--
		case strings.HasPrefix(part, `"IsEgress"`):
			l.direction, l.allTraffic = map[bool]int{true: 1}[strings.HasSuffix(part, "true")], false
			l.shown[l.direction] = true
		case strings.HasPrefix(part, `"IpProtocol"`):
			l.allTraffic = true
		case l.allTraffic: // It names a group, and a rule for TCP alone would not cover EFA.
			l.named[l.direction] = true
			if l.named[1-l.direction] {
				r.note(facts.GroupHasSelf)
			}
		}
	}
	if l.depth > 0 {
		return
	}
	// A list of one direction may be the answer to adding a rule, which shows no others.
	if i := slices.Index(l.named[:], false); i >= 0 && l.shown[0] && l.shown[1] && !r.cut && r.Signs[facts.GroupLacksSelf] == "" {
		r.Signs[facts.GroupLacksSelf] = l.heading + " has no " + [...]facts.Quote{"inbound", "outbound"}[i] + " rule for all traffic that names a group"
	}
	l.heading = ""
}
