#!/bin/sh
# enter.sh TREE DISK [SHARED...] -- COMMAND...
# In new mount and PID namespaces, makes a Debian tree the root and becomes the command. What that writes goes to the
# folder DISK. Of this machine's files it sees only the SHARED paths, and it cannot change the kernel's settings.
set -eu
tree=$1 disk=$2 root=$2/root
shift 2
mkdir -p "$disk/upper" "$disk/work" "$disk/lib" "$root"
mount -t overlay overlay -o "lowerdir=$tree,upperdir=$disk/upper,workdir=$disk/work" "$root"
# Containers have overlays of their own, which cannot lie on this one.
mount --bind "$disk/lib" "$root/var/lib"
mount -t tmpfs none "$root/run"
mount --rbind /dev "$root/dev"
mount --bind /dev/null "$root/dev/kmsg"
mount -t sysfs -o ro none "$root/sys"
mount -t proc none "$root/proc"
mount --bind "$root/proc/sys" "$root/proc/sys"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount -o remount,bind,ro "$root/proc/sys"
while [ "$1" != -- ]; do
  if [ -d "$1" ]; then mkdir -p "$root$1"; else touch "$root$1"; fi
  mount --bind "$1" "$root$1"
  shift
done
shift
cd "$root"
pivot_root . mnt
umount -l mnt
exec "$@"
