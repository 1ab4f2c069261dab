#!/bin/busybox sh
# The node has no udev, so its initramfs finds the disk, and gets an address for good.
if [ "$1" = bound ]; then
    ip link set "$interface" mtu "$mtu"
    ip address add "$ip/$mask" dev "$interface"
    ip route add default via "$router"
fi
[ $$ = 1 ] || exit 0

# The shell finds the other applets through /proc.
/bin/busybox mkdir -p /dev /proc /root
/bin/busybox mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
modprobe -a @MODULES@
ip link set eth0 up
udhcpc -i eth0 -f -q -T 1 -A 1 -O mtu -s /init
until root=$(findfs LABEL=root); do sleep 0.2; done
mount -t ext4 -o noatime,nobarrier "$root" /root
exec switch_root /root /lib/systemd/systemd
