package admin

import "github.com/postroad-mq/postroad/internal/message"

// ListTransfers lists the bodies that are on their way to or from a neighbour.
var ListTransfers = Op[None, []Transfer]{Name: "transfer.ls"}

// CancelTransfer removes a message from the node's send queues, however much of it has been sent.
var CancelTransfer = Op[MessageID, Count]{Name: "transfer.cancel", Changes: true}

// MessageID names a message.
type MessageID struct {
	ID       string         `json:"id"`
	IDBase64 message.Base64 `json:"id_base64,omitempty"`
}

// Transfer is a row of `transfer ls`: the body of one file, large message or group, on one channel.
type Transfer struct {
	ID             string  `json:"id"`
	Name           string  `json:"name"`
	Destination    string  `json:"destination"`
	Peer           string  `json:"peer"`
	Direction      string  `json:"direction"` // in or out
	Size           int64   `json:"size"`
	Done           int64   `json:"done"`             // bytes, including those of earlier attempts
	BytesPerSecond float64 `json:"bytes_per_second"` // over the last few seconds
	Waits          string  `json:"waits,omitempty"`  // why it is not moving
	SavedBytes     int64   `json:"saved_bytes"`      // of Done, those that a delta makes needless

	IDBase64   message.Base64 `json:"id_base64,omitempty"`
	NameBase64 message.Base64 `json:"name_base64,omitempty"`
}
