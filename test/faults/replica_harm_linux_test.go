package faults

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/test/rig"
)

// harmGroup takes a step of one of harmsToReplicas. At the fault's end it returns the harm that was done.
func (r *run) harmGroup(s step) harm {
	g := &r.group
	switch {
	case s.onPeers():
		g.peerFaults = slices.DeleteFunc(g.peerFaults, func(f fault) bool { return f == s.fault })
		if s.begins {
			g.peerFaults = append(g.peerFaults, s.fault)
		}
		g.setProxies()
	case s.harm == cutLeader:
		g.cutOff = nil
		if s.begins {
			g.cutOff = g.leader()
		}
		g.setProxies()
	case s.harm == blackout:
		r.blackOut(s.begins)
	case s.harm == stallDisk && s.begins:
		r.harmSite(r.sites[s.target], s.fault)
	case s.harm == stallDisk:
		r.healSite(r.sites[s.target], s.harm)
	case s.onData() && s.begins:
		r.harmSite(r.sites[s.target], fault{harm: kill})
	case s.onData():
		defer r.restart(r.sites[s.target])
		return r.harmData(r.sites[s.target], s.fault)
	case s.begins: // the others take no time
	case s.harm == handOver:
		to := admin.Successor{Replica: r.sites[s.target].Replica}
		r.producers.Go(func() { _, _ = call(r, r.clients(replicated), time.Second, admin.HandOver, to) }) // it may rightly be refused
	case s.harm == killLeader:
		leader := g.leader()
		if leader.down {
			return spared
		}
		r.noticeFailure(leader)
		r.restart(leader)
	}
	return s.harm
}

// spared is counted for a fault that found its target down already.
const spared harm = "none"

// setProxies makes the links between the replicas what the faults under way say.
func (g *group) setProxies() {
	for i, link := range peerLinks {
		cut := g.sites[link[0]] == g.cutOff || g.sites[link[1]] == g.cutOff
		forward, back, delay := cut, cut, time.Duration(0)
		for _, f := range g.peerFaults {
			same, reverse := peerLinks[f.target] == link, peerLinks[f.target] == [2]int{link[1], link[0]}
			forward = forward || same && f.harm != slowPeers || reverse && f.harm == partition
			back = back || same && f.harm == oneWay || reverse && f.harm == mute || (same || reverse) && f.harm == partition
			if same && f.harm == slowPeers {
				delay = time.Duration(f.strength * float64(200*time.Millisecond))
			}
		}
		g.proxies[i].DropForward.Store(forward)
		g.proxies[i].DropBack.Store(back)
		g.proxies[i].Delay.Store(int64(delay))
	}
}

func (r *run) blackOut(begins bool) {
	if !begins {
		for _, s := range r.group.sites {
			r.restart(s)
		}
		return
	}
	for _, s := range r.group.sites {
		r.noticeFailure(s)
	}
	for _, s := range r.group.sites {
		s.signal(syscall.SIGKILL)
	}
	for _, s := range r.group.sites {
		s.down = true
		s.disks[0].LosePower(s.Node)
	}
}

// harmData harms the folder of a replica that has been killed, and returns the harm. It stays a kill if the group is not
// promised to outlive more.
func (r *run) harmData(s *site, f fault) harm {
	g, kept := &r.group, r.network.Path("snapshot")
	if f.harm == snapshot {
		r.copyFolder(s.data, kept)
		g.snapshotOf = s
		return snapshot
	}
	if !g.canLose(s) || f.harm == rollBack && (g.snapshotOf != s || !r.othersAreLevel(s)) {
		return kill
	}
	id, done := s.state().ID, true
	switch f.harm {
	case wipe:
		r.empty(s.data)
	case clone:
		r.startAsClone(s)
		r.empty(s.data)
	case rollBack:
		r.copyFolder(kept, s.data)
		id = s.state().ID
	case skewClock:
		done = r.skewClock(s)
	default:
		done = r.damageFile(s, f)
	}
	if !done {
		return kill
	}
	r.syncData(s)
	if id != 0 || g.weak != s {
		g.weak, g.weakID = s, id
	}
	return f.harm
}

// othersAreLevel reports whether both other replicas have all that is committed. Only then is a rollback harmless.
func (r *run) othersAreLevel(victim *site) bool {
	rows, err := call(r, r.group.nodes.Without(victim.Node).Clients(), maxHurry, admin.ListReplicas, admin.None{})
	return err == nil && !slices.ContainsFunc(rows, func(row admin.Replica) bool {
		return row.Replica != victim.Replica && (!row.Counts() || row.Behind > 0)
	})
}

// startAsClone starts a replica with the identity of another, which it must refuse. The rest of the other's folder is
// left out, since that replica is writing it.
func (r *run) startAsClone(s *site) {
	other := r.group.sites[(slices.Index(r.group.sites, s)+1)%len(r.group.sites)]
	r.empty(s.data)
	for _, name := range []string{"node.json", "member"} {
		content, err := os.ReadFile(filepath.Join(other.data, name))
		rig.Must(r.t, err)
		rig.Must(r.t, os.WriteFile(filepath.Join(s.data, name), content, 0o600))
	}
	s.Launch()
	r.awaitStart(s)
	if s.Running() || !strings.Contains(s.LatestLog(), "never start from another's copy") {
		r.t.Fatalf("replica %s did not refuse the folder of %s: %s", s.Replica, other.Replica, s.LatestLog())
	}
}

// skewClock is what a replica sees when its machine's clock has jumped ahead while it was down. Processes cannot be given
// wall clocks of their own, so this changes the stored distance from the machine's clock to the group's. It is more than
// the longest lifetime in the traffic.
func (r *run) skewClock(s *site) bool {
	file, err := member.Open(s.memberPath())
	if err == nil {
		rig.Must(r.t, file.Update(func(state *member.State) { state.ClockOffset += 25 * time.Hour }))
	}
	return err == nil
}

// filesByKind returns a replica's files that hold data. Those of one kind differ only in a number or a hash.
func (r *run) filesByKind(s *site) map[string][]string {
	kinds := map[string][]string{}
	rig.Must(r.t, filepath.WalkDir(s.data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		kind := entry.Name()
		if strings.ContainsAny(kind, "0123456789") {
			kind = "*" + filepath.Ext(kind)
		}
		if err == nil && info.Size() > 0 && !slices.Contains([]string{"LOCK", "BALLAST", "spare"}, kind) {
			kind = filepath.Join(filepath.Base(filepath.Dir(path)), kind)
			kinds[kind] = append(kinds[kind], path)
		}
		return err
	}))
	return kinds
}

// maxDamageOffset bounds what damage reads.
const maxDamageOffset = 16 << 20

// damageFile damages one file of a replica. Each kind of file is as likely as another.
func (r *run) damageFile(s *site, f fault) bool {
	random, kinds := rand.New(rand.NewPCG(r.seed, uint64(f.start))), r.filesByKind(s)
	if len(kinds) == 0 {
		return false
	}
	paths := kinds[slices.Sorted(maps.Keys(kinds))[random.IntN(len(kinds))]]
	r.damage(paths[random.IntN(len(paths))], f.harm, random)
	return true
}

// damage flips a bit in the used part of a file, or cuts the file there.
func (r *run) damage(path string, h harm, random *rand.Rand) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	rig.Must(r.t, err)
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxDamageOffset))
	rig.Must(r.t, err)
	at := random.IntN(max(len(bytes.TrimRight(content, "\x00")), 1))
	if *trace {
		r.t.Logf("%s at byte %d of %s", h, at, path)
	}
	if h == truncate {
		err = file.Truncate(int64(at))
	} else {
		_, err = file.WriteAt([]byte{content[at] ^ 1<<random.IntN(8)}, int64(at))
	}
	rig.Must(r.t, err)
}
