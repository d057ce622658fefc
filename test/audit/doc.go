// Package audit tests the audit trail, `track` and `expect` through the built binary.
package audit
