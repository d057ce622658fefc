// Package topiclog keeps a node's publications, and each reader's place in them.
//
// Each entry of `topics` has a Log, and a publication is appended to it once. A Reader has patterns, and a position in
// each log that may hold a match. A plain subscriber reads the log directly. A durable reader (a neighbouring broker,
// a consumer group, an entry of `subscriptions`) has its publications copied to a Target, in the same commit in which
// its position moves. What it has yet to take is its backlog, which stays in the log and so is stored once however
// many readers are waiting.
//
// A Log is made of these parts, each of which uses only those above it:
//
//	storage     the log's queues and settings
//	latest      where each topic's latest publication lies
//	positions   who wants what, how far each has come, and the size of each backlog
//	retention   what is removed, and when a publication is refused
//	pump        copies to the targets
//	superseder  `latest_only`
//
// The state of all of them is guarded by the lock of the log's unit.
package topiclog
