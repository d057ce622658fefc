// Package faults tries to break the promises of docs/guarantees.md. Its tests run networks of real processes under
// traffic while a seeded schedule does them harm, record all that clients were told, and check that history.
package faults
