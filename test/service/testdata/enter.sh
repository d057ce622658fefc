#!/bin/sh
# enter.sh ROOT COMMAND runs a shell command in a root folder. Start it in a mount namespace of its own.
set -e
root=$1
if [ ! -d "$root/etc" ]; then
  (cd "$root" && mkdir -p etc/systemd/system run/systemd/system var/lib usr local/bin local/sbin proc dev && mkdir -m 1777 tmp)
  for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done
  echo root:x:0:0::/:/bin/sh >"$root/etc/passwd"
  echo root:x:0: >"$root/etc/group"
  touch "$root/dev/null"
  install -m 755 "$(dirname "$0")/systemctl.sh" "$root/local/sbin/systemctl"
fi
mount --bind -o ro /usr "$root/usr"
mount --bind "$root/local" "$root/usr/local"
mount --bind /dev/null "$root/dev/null"
mount -t proc -o ro proc "$root/proc"
exec chroot "$root" env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin sh -c "$2"
