package link

import "testing"

func BenchmarkBulk(b *testing.B) {
	for _, transport := range all {
		b.Run(string(transport), func(b *testing.B) {
			from, to := linked(b, transport)
			go pump(from, 1<<30, MaxPieceBytes)
			const step = 1 << 20
			b.SetBytes(step)
			bytes, pieces := 0, 0
			for goal := step; b.Loop(); goal += step {
				for ; bytes < goal; pieces++ {
					f := <-to.Pieces()
					bytes += len(f.Data)
					f.Release()
				}
			}
			b.ReportMetric(float64(bytes/pieces), "B/piece")
			b.ReportMetric(float64(from.Stats().Stripes), "stripes")
		})
	}
}

// BenchmarkRoundTrip sends one small piece at a time, answered by a control frame.
func BenchmarkRoundTrip(b *testing.B) {
	for _, transport := range all {
		b.Run(string(transport), func(b *testing.B) {
			from, to := linked(b, transport)
			for b.Loop() {
				for from.Room() == 0 {
					<-from.Wake()
				}
				from.SendPiece(pattern[:1100])
				(<-to.Pieces()).Release()
				to.SendControl(pattern[:20])
				(<-from.Control()).Release()
			}
		})
	}
}
