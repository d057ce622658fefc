package queue

import "github.com/postroad-mq/postroad/internal/audit"

// These are the tables of Tx.AuditNotes, under the same rules as those of tables.go. Numbers in keys come from audit.Key.
var (
	// auditHeadTable has the head of the unit's chain, under the empty key.
	auditHeadTable = newTable("head/", codec[audit.Head]{audit.Head.Append, audit.ReadHead})
	// AuditJournalTable has the unit's records until the node has archived them, by the number of the first.
	AuditJournalTable = newTable("journal/", codec[audit.Run]{audit.Run.Append, audit.ReadRun})

	// The rest is the node's archive, in the default unit.

	// AuditExtentTable says which blocks there are, under the empty key.
	AuditExtentTable = newTable("extent/", codec[audit.Extent]{audit.Extent.Append, audit.ReadExtent})
	// AuditBlockTable has the records, by the number of their block.
	AuditBlockTable = newTable("block/", codec[audit.Block]{audit.Block.Append, audit.ReadBlock})
	// AuditChainTable has each chain's signed head, by node/unit.
	AuditChainTable = newTable("chain/", codec[audit.Chain]{audit.Chain.Append, audit.ReadChain})
	// AuditVolumeTable has the full volumes by their first block, and AuditIndexTable their buckets, by that and a byte.
	AuditVolumeTable = newTable("volume/", codec[audit.Volume]{audit.Volume.Append, audit.ReadVolume})
	AuditIndexTable  = newTable("index/", bytesCodec)
	// AuditShippedTable has how far the managing node has this node's chains, by unit.
	AuditShippedTable = newTable("shipped/", codec[audit.Shipped]{audit.Shipped.Append, audit.ReadShipped})
	// RunningTable says whether the node has started and not stopped cleanly since, under the empty key.
	RunningTable = newTable("running/", flagCodec)
)
