package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A harm is a kind of fault.
type harm string

const (
	powerLoss  harm = "power loss"
	kill       harm = "kill"
	stop       harm = "stop"
	freeze     harm = "freeze"
	reload     harm = "reload"
	fillDisk   harm = "full disk"
	readError  harm = "read error"
	fewFiles   harm = "no file descriptors"
	destroy    harm = "destroyed relay"
	backUp     harm = "backup"
	restore    harm = "restored destination"
	cutBoth    harm = "cut"
	cutForward harm = "cut forward"
	cutBack    harm = "cut back"
	loss       harm = "loss"
	delay      harm = "delay"
	reorder    harm = "reorder"

	// These are for a shape with replicas.
	partition  harm = "partition"         // of two replicas
	oneWay     harm = "one-way partition" // a replica's connections to another stand still, and not those back
	mute       harm = "mute replica"      // nothing that it sends reaches another, on any connection
	slowPeers  harm = "slow replicas"
	cutLeader  harm = "leader cut off"
	killLeader harm = "leader killed"
	handOver   harm = "handover"
	blackout   harm = "power loss of all replicas"
	stallDisk  harm = "stalled disk"
	wipe       harm = "wiped replica"
	clone      harm = "cloned replica"
	snapshot   harm = "snapshot"
	rollBack   harm = "rolled-back replica"
	flipBit    harm = "flipped bit"
	truncate   harm = "truncated file"
	skewClock  harm = "skewed clock"
)

// Schedules go round and round one of these, in a new order each time. A tenth of everyHarm is power losses.
var (
	harmsToLinks     = []harm{cutBoth, cutForward, cutBack, loss, delay, reorder}
	harmsToProcesses = []harm{kill, kill, stop, freeze, reload}
	everyHarm        = slices.Concat(harmsToLinks, harmsToLinks, harmsToProcesses, harmsToProcesses,
		[]harm{powerLoss, powerLoss, powerLoss, fillDisk, readError, readError, fewFiles, fewFiles})

	harmsToPeers = []harm{partition, oneWay, mute, slowPeers}
	// harmsToData are for one replica at a time, since no group outlives the loss of a majority's data.
	harmsToData     = []harm{wipe, clone, snapshot, rollBack, flipBit, truncate, skewClock}
	harmsToReplicas = slices.Concat(slices.Repeat(harmsToPeers, 6), harmsToData,
		[]harm{wipe, flipBit, flipBit, truncate, cutLeader, cutLeader, killLeader, killLeader, handOver, handOver, blackout, stallDisk})
)

// replicaSites are the indexes of the replicas among the sites. The first stands where its node would.
var replicaSites = []int{0, 4, 5}

// peerLinks says which replica dials which, by their places in replicaSites.
var peerLinks = [][2]int{{0, 1}, {1, 0}, {0, 2}, {2, 0}, {1, 2}, {2, 1}}

// These nodes can be destroyed, and restored from a backup, in a shape with custody.
const destroyable, restorable = "b", "c"

// onlyTarget has the harms that are for one node, with its index.
var onlyTarget = map[harm]int{destroy: 1, backUp: 2, restore: 2}

// A fault is one harm to one node or link, for a time.
type fault struct {
	harm
	target     int     // among the sites, the links or the peerLinks
	strength   float64 // from 0 to 1
	start, end time.Duration
}

func (f fault) onLink() bool { return slices.Contains(harmsToLinks, f.harm) }

func (f fault) onPeers() bool { return slices.Contains(harmsToPeers, f.harm) }

func (f fault) onData() bool { return slices.Contains(harmsToData, f.harm) }

// needsDisk reports whether the harm needs disks that the test has mounted.
func (h harm) needsDisk() bool {
	return slices.Contains([]harm{powerLoss, fillDisk, readError, blackout, stallDisk}, h)
}

// parts names what a fault occupies. Faults overlap freely, except on the same part.
func (f fault) parts() []string {
	disk, process := fmt.Sprint("disk ", f.target), fmt.Sprint("process ", f.target)
	switch {
	case f.onLink():
		return []string{fmt.Sprint("link ", f.target)}
	case f.harm == fillDisk:
		return []string{disk}
	case f.onPeers():
		return []string{fmt.Sprint("peers ", f.target)}
	case f.harm == cutLeader || f.harm == killLeader || f.harm == handOver:
		return []string{string(f.harm)}
	case f.harm == blackout:
		var all []string
		for _, i := range replicaSites {
			all = append(all, fmt.Sprint("process ", i))
		}
		return all
	case f.harm == readError || f.harm == stallDisk || f.onData():
		return []string{disk, process}
	}
	return []string{process}
}

// schedule spreads count faults over about the given time. It depends on its arguments alone.
func schedule(seed uint64, harms []harm, count int, over time.Duration, nodes, links int) (faults []fault) {
	random := rand.New(rand.NewPCG(seed, uint64(links)))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d) + 1)) }
	deck, freeAt := slices.Clone(harms), map[string]time.Duration{}
	whenFree := func(f fault) (at time.Duration) {
		for _, part := range f.parts() {
			at = max(at, freeAt[part])
		}
		return at
	}
	victim := 0 // of harmsToData, until it has been emptied
	for i := range count {
		if i%len(deck) == 0 {
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f, targets := fault{harm: deck[i%len(deck)], strength: random.Float64()}, nodes
		if f.onLink() {
			targets = links
		} else if f.onPeers() {
			targets = len(peerLinks)
		}
		slot := over / time.Duration(count)
		f.start = time.Duration(i)*slot + upTo(slot)
		for _, f.target = range random.Perm(targets) {
			if whenFree(f) <= f.start {
				break
			}
		}
		if target, fixed := onlyTarget[f.harm]; fixed {
			f.target = target
		} else if f.onData() {
			f.target = replicaSites[victim%len(replicaSites)]
		} else if f.harm == stallDisk || f.harm == handOver {
			f.target = replicaSites[f.target%len(replicaSites)]
		}
		if f.harm == wipe || f.harm == clone {
			victim++
		}
		f.start = max(f.start, whenFree(f))
		// Most are brief. Some outlast the three seconds of silence after which a channel is given up.
		length := upTo(time.Second)
		if f.harm == reload || f.harm == killLeader || f.harm == handOver {
			length = 0
		} else if f.harm == cutLeader { // long enough for another to be elected
			length = time.Second + upTo(2*time.Second)
		} else if f.harm == stallDisk { // some outlast the five seconds after which a leader gives way
			length = upTo(min(8*time.Second, over/2))
		} else if random.IntN(6) == 0 || f.harm == fillDisk {
			length = upTo(min(6*time.Second, over/2))
		}
		f.end = f.start + length
		for _, part := range f.parts() {
			freeAt[part] = f.end + time.Millisecond
		}
		faults = append(faults, f)
	}
	return faults
}

// A step begins or ends a fault.
type step struct {
	fault
	at     time.Duration
	begins bool
}

func timeline(faults []fault) (steps []step) {
	for _, f := range faults {
		steps = append(steps, step{f, f.start, true}, step{f, f.end, false})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}

func TestScheduleFollowsItsSeed(t *testing.T) {
	plan := func(seed uint64) []fault { return schedule(seed, everyHarm, 600, 5*time.Minute, 4, 3) }
	if !slices.Equal(plan(1), plan(1)) || slices.Equal(plan(1), plan(2)) {
		t.Fatal("the schedule must depend on the seed, and on nothing else")
	}
	busy, powerLosses := map[string]bool{}, 0
	for _, s := range timeline(plan(1)) {
		for _, part := range s.parts() {
			if busy[part] == s.begins {
				t.Fatalf("two faults overlap on %s at %s", part, s.at)
			}
			busy[part] = s.begins
		}
		if s.begins && s.harm == powerLoss {
			powerLosses++
		}
	}
	if powerLosses != 60 {
		t.Fatalf("%d of 600 faults are power losses, want 60", powerLosses)
	}
}
