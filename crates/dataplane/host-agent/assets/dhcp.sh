#!/bin/busybox sh
# udhcpc calls this with the lease in the environment. The agent adds METRIC.
# shellcheck disable=SC2154
case $1 in bound | renew) ;; *) exit 0 ;; esac

if ! ip -4 -o address show dev "$interface" | grep -qF " $ip/"; then
    ip -4 address flush dev "$interface"
    ip address add "$ip/$mask" dev "$interface"
    echo "<2>hangar: $interface has the address $ip/$mask" >/dev/kmsg
fi
[ -z "$mtu" ] || ip link set "$interface" mtu "$mtu"
[ -z "$hostname" ] || hostname "$hostname"

# Classless routes, which come in pairs of a network and a gateway, replace the router.
# shellcheck disable=SC2086
set -- ${staticroutes:-${router:+0.0.0.0/0 ${router%% *}}}
while [ $# -ge 2 ]; do
    [ "$2" = 0.0.0.0 ] && via= || via="via $2 onlink"
    ip route replace "$1" $via dev "$interface" metric "$METRIC"
    shift 2
done

add() { grep -qsxF "$1" /etc/resolv.conf || echo "$1" >>/etc/resolv.conf; }
for server in $dns; do add "nameserver $server"; done
[ -z "${search:-$domain}" ] || add "search ${search:-$domain}"
