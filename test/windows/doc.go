// Package windows runs the Windows build under Wine, beside Linux nodes. run.sh builds it and starts these tests.
package windows
