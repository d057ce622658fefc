package codec

// A Descriptor says what a Described value is. On the wire it is this number, or a name.
type Descriptor uint64

// The descriptors of the standard, and Apache's filters.
const (
	Unknown Descriptor = 0

	IsOpen                  Descriptor = 0x10
	IsBegin                 Descriptor = 0x11
	IsAttach                Descriptor = 0x12
	IsFlow                  Descriptor = 0x13
	IsTransfer              Descriptor = 0x14
	IsDisposition           Descriptor = 0x15
	IsDetach                Descriptor = 0x16
	IsEnd                   Descriptor = 0x17
	IsClose                 Descriptor = 0x18
	IsError                 Descriptor = 0x1d
	IsReceived              Descriptor = 0x23
	IsAccepted              Descriptor = 0x24
	IsRejected              Descriptor = 0x25
	IsReleased              Descriptor = 0x26
	IsModified              Descriptor = 0x27
	IsSource                Descriptor = 0x28
	IsTarget                Descriptor = 0x29
	IsCoordinator           Descriptor = 0x30
	IsDeclare               Descriptor = 0x31
	IsDischarge             Descriptor = 0x32
	IsDeclared              Descriptor = 0x33
	IsTransactionalState    Descriptor = 0x34
	IsSASLMechanisms        Descriptor = 0x40
	IsSASLInit              Descriptor = 0x41
	IsSASLChallenge         Descriptor = 0x42
	IsSASLResponse          Descriptor = 0x43
	IsSASLOutcome           Descriptor = 0x44
	IsHeader                Descriptor = 0x70
	IsDeliveryAnnotations   Descriptor = 0x71
	IsMessageAnnotations    Descriptor = 0x72
	IsProperties            Descriptor = 0x73
	IsApplicationProperties Descriptor = 0x74
	IsData                  Descriptor = 0x75
	IsSequence              Descriptor = 0x76
	IsValue                 Descriptor = 0x77
	IsFooter                Descriptor = 0x78

	IsNoLocalFilter  Descriptor = 0x468c00000003
	IsSelectorFilter Descriptor = 0x468c00000004
)

var descriptorsByName = map[string]Descriptor{
	"amqp:open:list":                  IsOpen,
	"amqp:begin:list":                 IsBegin,
	"amqp:attach:list":                IsAttach,
	"amqp:flow:list":                  IsFlow,
	"amqp:transfer:list":              IsTransfer,
	"amqp:disposition:list":           IsDisposition,
	"amqp:detach:list":                IsDetach,
	"amqp:end:list":                   IsEnd,
	"amqp:close:list":                 IsClose,
	"amqp:error:list":                 IsError,
	"amqp:received:list":              IsReceived,
	"amqp:accepted:list":              IsAccepted,
	"amqp:rejected:list":              IsRejected,
	"amqp:released:list":              IsReleased,
	"amqp:modified:list":              IsModified,
	"amqp:source:list":                IsSource,
	"amqp:target:list":                IsTarget,
	"amqp:coordinator:list":           IsCoordinator,
	"amqp:declare:list":               IsDeclare,
	"amqp:discharge:list":             IsDischarge,
	"amqp:declared:list":              IsDeclared,
	"amqp:transactional-state:list":   IsTransactionalState,
	"amqp:sasl-mechanisms:list":       IsSASLMechanisms,
	"amqp:sasl-init:list":             IsSASLInit,
	"amqp:sasl-challenge:list":        IsSASLChallenge,
	"amqp:sasl-response:list":         IsSASLResponse,
	"amqp:sasl-outcome:list":          IsSASLOutcome,
	"amqp:header:list":                IsHeader,
	"amqp:delivery-annotations:map":   IsDeliveryAnnotations,
	"amqp:message-annotations:map":    IsMessageAnnotations,
	"amqp:properties:list":            IsProperties,
	"amqp:application-properties:map": IsApplicationProperties,
	"amqp:data:binary":                IsData,
	"amqp:amqp-sequence:list":         IsSequence,
	"amqp:amqp-value:*":               IsValue,
	"amqp:footer:map":                 IsFooter,

	"apache.org:no-local-filter:list":   IsNoLocalFilter,
	"apache.org:selector-filter:string": IsSelectorFilter,
}
