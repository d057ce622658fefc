// Package transfer moves the bodies of files, large messages and groups in chunks between two nodes, with resume.
// Its packages inbox and outbox move files between queues and folders.
//
// Uploads and Downloads are the two ends of a channel's body traffic. They are state machines that the channel
// drives from one goroutine each, and know nothing of frames or flows.
//
// It is a part of the daemon, not an API for other programs: its constructors take internal types.
package transfer
