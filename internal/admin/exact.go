package admin

import "github.com/postroad-mq/postroad/internal/message"

// exactArgs are arguments with text that need not be UTF-8. Op.Call sets their twins (see message.Base64), and the
// handler's side puts those back, so that neither the caller nor the operation deals with them.
type exactArgs interface {
	setTwins()
	useTwins()
}

func (s *Selection) setTwins() { s.ExactSelector = s.Exact() }
func (s *Selection) useTwins() { s.Selector = s.Or(s.Selector) }

func (m *MessageID) setTwins() { m.IDBase64 = message.Exact(m.ID) }
func (m *MessageID) useTwins() { m.ID = m.IDBase64.Or(m.ID) }

func (d *Decision) setTwins() { d.IDBase64 = message.Exact(d.ID) }
func (d *Decision) useTwins() { d.ID = d.IDBase64.Or(d.ID) }

func exactNames(id, name string) ExactNames {
	return ExactNames{message.Exact(id), message.Exact(name)}
}

func (s *AuditSearch) setTwins() { s.ExactNames = exactNames(s.ID, s.Name) }
func (s *AuditSearch) useTwins() { s.ID, s.Name = s.IDBase64.Or(s.ID), s.NameBase64.Or(s.Name) }

func (s *TrackSearch) setTwins() { s.ExactNames = exactNames(s.ID, s.Name) }
func (s *TrackSearch) useTwins() { s.ID, s.Name = s.IDBase64.Or(s.ID), s.NameBase64.Or(s.Name) }
