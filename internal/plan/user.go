package plan

// User is a login for applications and operators.
type User struct {
	Name         string
	PasswordHash string   // argon2id or bcrypt, in its usual $-separated form.
	Nodes        []string // Where the login works; for Network.MatchNode.
	Admin        bool
	Allow        []Grant
}

// Action is what a grant permits.
type Action string

// The actions.
const (
	Put Action = "put"
	Get Action = "get"
	Pub Action = "pub"
	Sub Action = "sub"
	// Read has ReadAudit or ReadMetrics as its pattern.
	Read Action = "read"
)

// What a Read grant can name.
const (
	ReadAudit   = "audit"
	ReadMetrics = "metrics"
)

// Grant permits one action on some queues or topics.
type Grant struct {
	Action Action
	// Pattern is for Network.MatchQueue (Put, Get) or a topic pattern (Pub, Sub).
	Pattern string
	// As is a names.Glob that the producer or consumer group must match, if set.
	As string
}
