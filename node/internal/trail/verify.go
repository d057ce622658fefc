package trail

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/pki"
)

// Verify is admin.VerifyAudit. It hashes every record again, and checks that each chain ends at a signed head.
func Verify(ctx context.Context, parts Parts) (admin.AuditVerdict, error) {
	a := parts.Archive
	a.trimming.RLock()
	defer a.trimming.RUnlock()
	if err := a.lock(); err != nil {
		return admin.AuditVerdict{}, err
	}
	u, extent, chains := a.unit, a.extent, maps.Clone(a.chains)
	a.mu.Unlock()

	v := verifier{Parts: parts, reached: map[audit.Source]audit.Head{}}
	v.verdict.Faults, v.verdict.Notes = []admin.AuditFinding{}, []admin.AuditFinding{}
	for source, chain := range chains {
		v.reached[source] = chain.Trimmed
	}
	missing := 0
	for n := extent.First; n < extent.End; n++ {
		block, found, err := readBlock(u, n)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return admin.AuditVerdict{}, err
		}
		if found {
			v.checkBlock(&block)
		} else {
			missing++
		}
	}
	if missing > 0 {
		v.fault(audit.Source{}, "%d of %d blocks of records are missing or damaged", missing, extent.End-extent.First)
	}
	bySource := func(a, b audit.Source) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Unit, b.Unit)) }
	for _, source := range slices.SortedFunc(maps.Keys(v.reached), bySource) {
		v.checkEnd(source, chains[source].Latest)
	}
	v.verdict.Chains = len(v.reached)
	return v.verdict, nil
}

type verifier struct {
	Parts
	reached map[audit.Source]audit.Head
	verdict admin.AuditVerdict
}

func addFinding(to *[]admin.AuditFinding, source audit.Source, text string) {
	if len(*to) < admin.MaxAuditRows {
		*to = append(*to, admin.AuditFinding{Node: source.Node, Unit: source.Unit, Text: text})
	}
}

func (v *verifier) fault(source audit.Source, format string, args ...any) {
	addFinding(&v.verdict.Faults, source, fmt.Sprintf(format, args...))
}

func (v *verifier) note(source audit.Source, format string, args ...any) {
	addFinding(&v.verdict.Notes, source, fmt.Sprintf(format, args...))
}

// span names the records from first up to end.
func span(first, end uint64) string {
	if end <= first+1 {
		return fmt.Sprintf("record %d", first)
	}
	return fmt.Sprintf("records %d to %d", first, end-1)
}

func (v *verifier) checkBlock(block *audit.Block) {
	run := &block.Run
	if block.Before != nil {
		v.checkEnd(block.Source, *block.Before)
		v.explainBreak(block)
	} else {
		v.checkJoin(block.Source, run.From)
	}
	if !run.Intact() {
		v.fault(block.Source, "a record was changed, removed or put out of order, at %s", span(run.From.Next, run.To.Next))
	}
	v.reached[block.Source] = run.To
	v.verdict.Records += int64(len(run.Records))
}

// checkJoin checks that a chain has come exactly to head.
func (v *verifier) checkJoin(source audit.Source, head audit.Head) {
	switch reached := v.reached[source]; {
	case head.Next > reached.Next:
		v.fault(source, "a gap: %s cannot be found in order", span(reached.Next, head.Next))
	case head.Next < reached.Next:
		v.fault(source, "out of order, or not signed for: %s", span(head.Next, reached.Next))
	case head != reached:
		v.fault(source, "a record before number %d was changed", head.Next)
	}
}

// explainBreak reports a block that its node has handed over as not continuing the chain.
func (v *verifier) explainBreak(block *audit.Block) {
	before, from, when := block.Before.Next, block.Run.From.Next, block.Received.UTC().Format(time.RFC3339)
	switch {
	case before == 0:
		v.note(block.Source, "the chain begins at record %d, since the node no longer had the earlier ones on %s", from, when)
	case from == 0:
		v.note(block.Source, "a new chain began on %s, after record %d: the unit was wiped", when, before-1)
	case from <= before:
		v.note(block.Source, "a new chain began on %s, after record %d: the unit was restored to record %d", when, before-1, from-1)
	default:
		v.fault(block.Source, "a gap: the node had lost %s by %s, to audit_max_bytes or to damage", span(before, from), when)
	}
}

// checkEnd checks that a chain has come to a head that its node has signed.
func (v *verifier) checkEnd(source audit.Source, end audit.SignedHead) {
	v.checkJoin(source, end.Head)
	if end.Head == (audit.Head{}) {
		return
	}
	in := binenc.NewReader(end.Proof.Text)
	if s := audit.ReadStatement(&in); s.Source != source || s.To != end.Head {
		v.fault(source, "the head after record %d is not the one that the node stated", end.Next-1)
		return
	}
	if v.Identity == nil || len(end.Proof.Signature) == 0 && source.Node == v.Self {
		v.note(source, "no signature is checked up to record %d, since the node had no certificate", end.Next-1)
		return
	}
	signer, err := v.Identity.Signer(audit.Purpose, end.Proof, whileValid(end))
	switch {
	case errors.Is(err, pki.ErrRevoked):
		v.note(source, "the signature up to record %d proves nothing, since its certificate is revoked", end.Next-1)
	case err != nil:
		v.fault(source, "the signature up to record %d does not hold: %v", end.Next-1, err)
	case signer != source.Node:
		v.fault(source, "the records up to number %d are signed by %s", end.Next-1, signer)
	}
}

// whileValid returns the time at which to judge a head's certificate. A node signs its own records whatever its clock says.
func whileValid(end audit.SignedHead) time.Time {
	cert, err := x509.ParseCertificate(end.Proof.Certificate)
	switch {
	case err != nil:
		return end.At
	case end.At.Before(cert.NotBefore):
		return cert.NotBefore
	case end.At.After(cert.NotAfter):
		return cert.NotAfter
	}
	return end.At
}
